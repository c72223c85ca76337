import json
import tracemalloc

import pytest

from dualft.data import bounded_yaml
from dualft.data.unpaired import UnpairedData
from dualft.errors import DataError

SURROGATE = "\ud83c"
REPEAT_COUNT = 500_000
# For each file: its prefix, the text that is repeated, and its suffix.
OVERSIZED_FILES = {
    "words.txt": ("", "a ", ""),
    "cells.txt": ("", "a,", ""),
    "line.conll": ("a O\n\n", "a O ", ""),
    "block.conll": ("", "a O\n", ""),
    "frame.jsonl": ('{"text": "a", "frame": "[', "a:;", ']"}'),
    "tags.jsonl": ('{"text": "a", "slots": "', "O ", '"}'),
    "inline.jsonl": ('{"annot_utt": "', "[a:b]", '"}'),
    "act.json": ('[["a(', "b;", ')", "c"]]'),
    "example.yml": ("nlu:\n- intent: a\n  examples: |\n    - ", "[a](b)", ""),
}


@pytest.mark.parametrize("filename", OVERSIZED_FILES)
def test_oversized_row_is_rejected_in_bounded_memory(get_load_error, filename):
    prefix, repeated_text, suffix = OVERSIZED_FILES[filename]
    content = prefix + repeated_text * REPEAT_COUNT + suffix
    tracemalloc.start()
    try:
        assert filename in get_load_error(filename, content)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * len(content) + 10_000_000


def test_yaml_node_count_is_limited(get_load_error, monkeypatch):
    monkeypatch.setattr(bounded_yaml, "MAX_NODES", 100)
    assert "nlu.yml:1: not valid YAML: more than 100 nodes" in get_load_error("nlu.yml", f"nlu: [{'a, ' * 100}]")


@pytest.mark.parametrize("field", ["intent", "name", "value", "role", "group", "normalized"])
def test_lone_surrogate_in_label_is_rejected(get_load_error, field):
    record = {"text": "hi", "intent": "greet", "slots": [{"name": "a", "value": "b"}]}
    target = record if field == "intent" else record["slots"][0]
    target[field] = SURROGATE
    message = get_load_error("rows.jsonl", json.dumps(record))
    assert "rows.jsonl:1:" in message
    assert f"{field} " in message
    assert "lone surrogate" in message


@pytest.mark.parametrize(("value", "synonym"), [(SURROGATE, "a"), ("a", SURROGATE)], ids=["value", "synonym"])
def test_lone_surrogate_in_synonym_is_rejected(get_load_error, value, synonym):
    intents = {"greet": {"utterances": [{"data": [{"text": "hi"}]}]}}
    entities = {"city": {"data": [{"value": value, "synonyms": [synonym]}]}}
    assert "lone surrogate" in get_load_error("snips.json", json.dumps({"intents": intents, "entities": entities}))
    rasa_text = f"nlu:\n- synonym: {value}\n  examples: |\n    - {synonym}\n"
    assert "not valid YAML" in get_load_error("nlu.yml", rasa_text.encode(errors="surrogatepass"))


def test_lone_surrogate_in_unpaired_frame_is_rejected(write_file):
    path = write_file("frames.txt", f"[{SURROGATE}]".encode(errors="surrogatepass"))
    with pytest.raises(DataError, match=r"frames\.txt:1: the intent is not valid UTF-8"):
        UnpairedData.from_files(frame_files=[path])


@pytest.mark.parametrize("depth", [2_000, 200_000])
@pytest.mark.parametrize(
    ("filename", "template"),
    [
        ("rows.jsonl", '{"text": "a", "intent": "b", "task": NESTED}'),
        ("rows.jsonl", '{"text": "a", "intent": "b", "split": NESTED}'),
        ("rows.json", '[{"text": "a", "intent": NESTED}]'),
        ("snips.json", '{"fly": [{"data": [{"text": "a", "entity": NESTED}]}]}'),
        ("snips.json", '{"fly": [{"data": [{"text": "a"}]}], "other": NESTED}'),
    ],
)
def test_deeply_nested_json_is_rejected(get_load_error, filename, template, depth):
    message = get_load_error(filename, template.replace("NESTED", '{"a":' * depth + "1" + "}" * depth))
    assert f"{filename}:1: " in message
    assert len(message) < 1000
