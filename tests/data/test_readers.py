import json

import pytest

from dualft.data import load_data

EXPECTED_PAIRS = [("fly to São Paulo", "[fly; to: São Paulo;]"), ("no thanks", "[deny;]")]
# Each sample encodes `EXPECTED_PAIRS`.
FORMAT_SAMPLES = {
    "native": '{"text": "fly to São Paulo", "intent": "fly", "slots": [{"name": "to", "value": "São Paulo", '
    '"start": 7, "end": 16}]}\n{"text": "no thanks", "intent": "deny"}\n',
    "native frame": '{"text": "fly to São Paulo", "frame": "[fly; to: são paulo]"}\n\n'
    '{"text": "no thanks", "frame": "[deny]"}',
    "json list": '[\n{"text": "fly to São Paulo", "intent": "fly", "slots": [{"name": "to", "value": "São Paulo"}]},\n'
    '{"text": "no thanks", "intent": "deny"}]',
    "csv": "text,frame\nfly to São Paulo,[fly; to: São Paulo;]\nno thanks,[deny;]\n",
    "csv with tags": "id,intent,text,slots\n1,fly,fly to São Paulo,O O B-to I-to\n2,deny,no thanks,O O\n",
    "spreadsheet": 'Our data;;\n;;\n Text ;Author;FRAME;\nfly to São Paulo;me;"[fly; to: São Paulo;]";\n;;;\n\n'
    " no thanks ;you;[deny];\n",
    "tsv": "frame\tutterance\n[fly; to: São Paulo;]\tfly to São Paulo\n[deny;]\tno thanks\n",
    "conll comment": "# intent = fly\nfly\tO\nto\tO\nSão\tB-to\nPaulo\tI-to\n\n\n# intent: deny\nno\tO\nthanks\tO",
    "conll column": "1 fly V fly O\n2 to P fly O\n3 São N fly B-to\n4 Paulo N fly I-to\n\n1 no D deny O\n"
    "2 thanks N deny O\n",
    "conll last line": "fly O\nto O\nSão B-to\nPaulo I-to\nfly\n\nno O\nthanks O\ndeny\n",
    "conll first line": "fly\nO\tfly\nO\tto\nB-to\tSão\nI-to\tPaulo\n\ndeny\nO\tno\nO\tthanks\n",
    "rasa": "nlu:\n- intent: fly\n  examples: |\n    - fly to [São Paulo](to)\n- intent: deny\n  examples:\n"
    "  - text: |\n      no thanks\n    metadata: {mood: cold}\n",
    "snips": '{"fly": [{"data": [{"text": "fly to"}, {"text": " São Paulo ", "entity": "to"}]}],\n'
    '"deny": [{"data": [{"text": "no thanks"}]}]}',
    "snips-nlu": '{"language": "en", "entities": {}, "intents": {"fly": {"utterances": [{"data": [{"text": "fly to "},'
    '{"text": "São Paulo", "entity": "city", "slot_name": "to"}]}]}, "deny": {"utterances": [{"data": '
    '[{"text": "no thanks"}]}]}}}',
    "massive": '{"intent": "fly", "utt": "fly to São Paulo", "annot_utt": "fly to [to : São Paulo]"}\n'
    '{"intent": "deny", "utt": "no thanks", "annot_utt": "no thanks"}\n',
    "slurp": '{"intent": "fly", "sentence_annotation": "fly to [to : São Paulo]", "tokens": [{"surface": "fly"}]}\n'
    '{"intent": "deny", "sentence": "no thanks", "sentence_annotation": "no thanks", "entities": []}\n',
    "viggo": "mr,ref\nfly(to[São Paulo]),fly to São Paulo\ndeny(),no thanks\n",
    "rnnlg": '###\n# banner\n[["fly(to=\'São Paulo\')", "fly to São Paulo", "x"],\n["deny()", "no thank -s", "x"]]',
}
FILE_ENCODERS = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines around": lambda text: f"\n{text}\n\n".encode(),
}


@pytest.mark.parametrize("encoding", FILE_ENCODERS)
@pytest.mark.parametrize("sample", FORMAT_SAMPLES)
def test_format_is_detected_from_content(write_file, sample, encoding):
    content = FILE_ENCODERS[encoding](FORMAT_SAMPLES[sample])
    rows = load_data(write_file("rows", content)).rows
    assert [(row.text, str(row.frame)) for row in rows] == EXPECTED_PAIRS
    assert rows[0].frame.slots[0].span == (7, 16)


@pytest.mark.parametrize(
    ("sample", "line_numbers"),
    [("native frame", [1, 3]), ("json list", [2, 3]), ("spreadsheet", [4, 7]), ("rasa", [4, 8]), ("rnnlg", [3, 4])],
)
def test_row_origin_has_line_number(write_file, sample, line_numbers):
    path = write_file("rows", FORMAT_SAMPLES[sample])
    assert [row.origin for row in load_data(path).rows] == [f"{path}:{line_number}" for line_number in line_numbers]


def test_iob_directories_load_with_and_without_intents(write_file, tmp_path):
    for split in ("train", "dev"):
        write_file(f"{split}/seq.in", "fly  to São Paulo \nno thanks\n")
        write_file(f"{split}/seq.out", "O O B-to I-to\r\nO O")
    write_file("train/label", "fly\ndeny\n\n")
    data = load_data(tmp_path)
    assert [(row.text, str(row.frame)) for row in data["train"]] == EXPECTED_PAIRS
    assert [str(row.frame) for row in data["validation"]] == ["[to: São Paulo;]", "[]"]


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("# text = Hi, Zoë!\nHi\tO\n,\tO\nZoë\tB-x\n!\tO\n", "Hi, Zoë!"),
        ("播放\tO\nAbba\tB-x\nGold\tI-x\n吧\tO\n。\tO\n", "播放Abba Gold吧。"),
        ("# text = 明天 会 冷 吗\n1\t明天\tB-x\n2\t\tO\n3\t会\tO\n4\t冷\tO\n5\t吗\tO\n", "明天会冷吗"),
        ("내일\tB-x\n날씨\tO\n", "내일 날씨"),
        ("-DOCSTART- -X- O O\n\n# a remark\nroom NN B-NP O\n# SYM I-NP O\n5 CD I-NP B-x\n", "room # 5"),
    ],
)
def test_conll_restores_original_spacing(write_file, content, expected_text):
    (row,) = load_data(write_file("rows.conll", content)).rows
    assert row.text == expected_text
    assert row.frame.intent is None
    assert [slot.name for slot in row.frame.slots] == ["x"]


def test_inline_spans_are_remapped_to_unannotated_text(load_pairs):
    record = {"intent": "alarm", "utt": "明天6:30叫我", "annot_utt": "[date : 明天] [time : 6:30] 叫我"}
    assert load_pairs("rows.jsonl", json.dumps(record)) == [("明天6:30叫我", "[alarm; date: 明天; time: 6:30;]")]


def test_rasa_reads_annotations_and_synonyms(write_file):
    content = """
nlu:
- intent: no
  examples: |
    - yes
    - 06:42 [sic] 🎉
    - [NYC](city) or [LA](city:Los Angeles)
    - [two]{"entity": "count", "role": "adult", "group": 1, "value": 2}
    - [iphone][{"entity": "device"}, {"entity": "brand", "value": "apple"}]
- synonym: New York
  examples: |
    - nyc
    - the big apple
- regex: zip
  examples: |
    - [0-9]{5}
"""
    data = load_data(write_file("nlu.yml", content))
    parsed_rows = []
    for row in data.rows:
        normalized_values = [slot.normalized for slot in row.frame.slots]
        parsed_rows.append((row.text, str(row.frame), normalized_values))
    assert parsed_rows == [
        ("yes", "[no;]", []),
        ("06:42 [sic] 🎉", "[no;]", []),
        ("NYC or LA", "[no; city: NYC; city: LA;]", ["New York", "Los Angeles"]),
        ("two", "[no; count@adult#1: two;]", ["2"]),
        ("iphone", "[no; device: iphone; brand: iphone;]", ["apple", "apple"]),
    ]
    assert data.synonyms == {
        "nyc": "New York",
        "the big apple": "New York",
        "LA": "Los Angeles",
        "two": "2",
        "iphone": "apple",
    }


def test_rasa_project_reads_only_domain_and_data_directory(write_file, tmp_path, caplog):
    write_file("domain.yml", "entities:\n- time\n- city:\n    roles: [to]\n")
    write_file("data/book_test.yml", FORMAT_SAMPLES["rasa"])
    write_file("data/stories.yml", "stories:\n- story: one\n  steps:\n  - intent: fly\n")
    write_file("results/errors.json", '[{"text": "fly", "intent": "fly"}]')
    data = load_data(tmp_path)
    assert len(data.rows) == 2
    assert not data.has_splits
    assert list(data.declared_slots) == ["time", "city"]
    assert "speaks as the customer" in caplog.text


def test_snips_joins_raw_surrogate_pair_and_reads_synonyms(write_file):
    entities = '{"city": {"data": [{"value": "New York", "synonyms": ["NYC"]}], "use_synonyms": true}}'
    chunks = '[{"text": "\ud83c\udf55 in "}, {"text": "NYC", "entity": "city", "slot_name": "at"}]'
    content = f'{{"entities": {entities}, "intents": {{"eat": {{"utterances": [{{"data": {chunks}}}]}}}}}}'
    (row,) = load_data(write_file("set.json", content.encode(errors="surrogatepass"))).rows
    assert row.text == "🍕 in NYC"
    assert row.frame.slots[0].span == (5, 8)
    assert row.frame.slots[0].normalized == "New York"


def test_list_values_expand_to_repeated_slots_but_dates_do_not(load_pairs):
    content = (
        'mr,ref\n"tell(name[Go: A [B] (C)], kinds[card, dice], due[May 4, 2031], price[])",'
        '"Go: A [B] (C) has dice and card play, due May 4, 2031."'
    )
    expected_frame = r"[tell; name: Go: A \[B\] (C); kinds: card; kinds: dice; due: May 4, 2031; price:;]"
    _, frame = load_pairs("rows.csv", content)[0]
    assert frame == expected_frame


def test_rnnlg_parses_quoted_values_and_attaches_suffixes(load_pairs):
    content = json.dumps([["?ask(name='o'neil; sons';area;kids=dont_care)", "o'neil; sons feed -s cheap -ly", "x"]])
    assert load_pairs("rows.json", content) == [
        ("o'neil; sons feeds cheaply", r"[?ask; name: o'neil\; sons; area:; kids: dont_care;]")
    ]
