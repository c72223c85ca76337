import json
import random

import pytest

from dualft.data import load_data

TEXTS = ["plain", 'a "quoted" ], {', "back\\slash: [", "line\u2028separator", "two\nlines"]


@pytest.mark.parametrize("seed", range(10))
def test_list_items_keep_values_and_line_numbers(write_file, seed):
    rng = random.Random(seed)
    content = "["
    expected = []
    for index in range(20):
        text = rng.choice(TEXTS)
        if index > 0:
            content += ","
        content += rng.choice(["", " ", "\n", "\n\n\t"])
        line_number = content.count("\n") + 1
        expected.append((text, line_number))
        record = {"text": text, "intent": "greet", "slots": []}
        content += json.dumps(record, indent=rng.choice([None, 2]), ensure_ascii=False)
    rows = load_data(write_file("rows.json", content + "\n]")).rows
    assert [(row.text, int(row.origin.rpartition(":")[2])) for row in rows] == expected


def test_duplicate_intent_key_is_rejected(get_load_error):
    member = '"fly": [{"data": [{"text": "to Oslo"}]}]'
    assert "snips.json:2: duplicate key 'fly'" in get_load_error("snips.json", f"{{{member},\n{member}}}")
