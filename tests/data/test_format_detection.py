"""Detection of a file's format and layout, and the message for an unknown format."""

import json

import pytest

from dualft.data import load_data
from dualft.errors import DataError


@pytest.mark.parametrize(
    ("filename", "content", "expected_description"),
    [
        ("a.json", '{"notes": "an e-mail O", "n": 1}', "a JSON object with the keys 'notes', 'n'"),
        ("a.txt", '{"notes": "send O e-mail"}', "a JSON object with the keys 'notes'"),
        ("a.json", '[{"body": "hi"}]', "a JSON array of objects with the keys 'body'"),
        ("a.jsonl", '{"body": "hi"}\n{"body": "bye"}', "JSON Lines of objects with the keys 'body'"),
        ("a.yml", "colors: [red]", "YAML with the keys 'colors'"),
        ("a.txt", "send e-mail\nmake U-turn", "text that starts with 'send e-mail'"),
        ("a.md", "text | intent\n--- | ---\nhi | greet", "text that starts with"),
        ("a.csv", "body,topic\nhi,greet", "the first row has 'body', 'topic'"),
        ("a.xls", b"\xd0\xcf\x11\xe0\0\0", "a binary .xls file"),
    ],
)
def test_unknown_format_error_describes_content_and_shows_csv(get_load_error, filename, content, expected_description):
    message = get_load_error(filename, content)
    assert expected_description in message
    assert "text,intent\n" in message


@pytest.mark.parametrize("content", ["[1,]", "[1 2]", '{"a" 1}', '{"a": 1,}', "{1: 2}", "[1] 2", '{"a": [1', "[,1]"])
def test_invalid_json_is_rejected(get_load_error, content):
    with pytest.raises(json.JSONDecodeError):
        json.loads(content)
    assert "a.json:1: not valid JSON" in get_load_error("a.json", content)


@pytest.mark.parametrize("filename", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_and_single_object_are_read(load_pairs, filename, indent):
    record = {"text": "hi", "intent": "greet"}
    assert load_pairs(filename, json.dumps([record], indent=indent)) == [("hi", "[greet;]")]
    assert load_pairs("b.json", json.dumps(record, indent=indent)) == [("hi", "[greet;]")]


def test_document_whose_first_line_ends_an_object_is_not_json_lines(load_pairs):
    assert load_pairs("a.json", '{"greet": [{"data": [{"text": "hi"}]}\n]}') == [("hi", "[greet;]")]


def test_labeled_json_without_text_is_not_skipped_in_directory(write_file, tmp_path):
    write_file("a.csv", "text,intent\nhi,greet\n")
    write_file("b.json", '[{"body": "bye", "intent": "leave"}]')
    with pytest.raises(DataError, match=r"b\.json.*'body', 'intent'"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- O\nto -X- _ O\nSan -X- _ B-city\nde -X- _ I-city\nJosé -X- _ I-city\n",
        "to O\nSan B-city\nde M-city\nJosé E-city\n",
        "to TO B-PP O\nSan NNP B-NP B-city\nde NNP I-NP I-city\nJosé NNP I-NP I-city\n",
    ],
)
def test_conll_dialects_have_same_frame(load_pairs, content):
    assert load_pairs("a.conll", content) == [("to San de José", "[city: San de José;]")]


def test_conll_with_two_columns_of_slots_is_rejected(get_load_error):
    assert "columns 2 and 3 both contain IOB tags" in get_load_error("a.conll", "to O O\nOslo B-city B-target\n")


def test_snips_sample_is_skipped_next_to_full_file(write_file, tmp_path):
    utterances = [{"data": [{"text": text}]} for text in ("hi", "hello")]
    sample_path = write_file("Greet/train_Greet.json", json.dumps({"Greet": utterances[:1]}))
    write_file("Greet/train_Greet_full.json", json.dumps({"Greet": utterances}))
    data = load_data(tmp_path)
    assert [row.text for row in data.rows] == ["hi", "hello"]
    assert [item.origin for item in data.skipped] == [str(sample_path)]


def test_snips_synonyms_apply_to_slots_of_their_entity(write_file):
    chunks = [
        {"text": "LA", "entity": "city", "slot_name": "to"},
        {"text": " "},
        {"text": "la", "entity": "note", "slot_name": "pitch"},
    ]
    entities = {"city": {"data": [{"value": "Los Angeles", "synonyms": ["la", "Lalaland"]}]}, "note": {"data": []}}
    document = {"intents": {"sing": {"utterances": [{"data": chunks}]}}, "entities": entities}
    data = load_data([load_data(write_file("a.json", json.dumps(document)))])
    assert [slot.normalized for slot in data.rows[0].frame.slots] == ["Los Angeles", None]
    schema = data.learn_schema(data.rows)
    assert schema.slots["to"].synonyms["lalaland"] == "Los Angeles"
    assert not schema.synonyms
    assert not schema.slots["pitch"].synonyms


def test_rnnlg_suffixes_follow_english_spelling(load_pairs):
    content = json.dumps([["inform()", "child -s like policy -s and lunch -s on day -s , happy -ly"]])
    assert load_pairs("a.json", content) == [("children like policies and lunches on days , happily", "[inform;]")]
