import json

import pytest

from dualft.data import load_data
from dualft.errors import DataError

VALID_JSON_LINE = '{"text": "hi", "intent": "greet"}\n'
VALID_RASA_YAML = "nlu:\n- intent: fly\n  examples: |\n    - fine\n"


@pytest.mark.parametrize(
    ("filename", "content", "line_number", "expected_message"),
    [
        ("a.jsonl", VALID_JSON_LINE + '{"text": "hi"', 2, "not valid JSON"),
        ("a.jsonl", VALID_JSON_LINE + "[1]", 2, "expected an object"),
        ("a.jsonl", VALID_JSON_LINE + '{"text": "hi"}', 2, '"intent"'),
        ("a.jsonl", VALID_JSON_LINE + '{"text": " ", "intent": "a"}', 2, "empty"),
        ("a.jsonl", VALID_JSON_LINE + '{"text": "\\ud83c", "intent": "a"}', 2, "UTF-8"),
        ("a.jsonl", '{"text": "hi", "frame": "[a; b"}', 1, "position 5"),
        ("a.jsonl", '{"text": "hi", "slots": [{"name": "a", "value": "x", "start": 0, "end": 1}]}', 1, "not its value"),
        ("a.jsonl", '{"text": "hi", "intent": "a", "task": "both"}', 1, '"task"'),
        ("a.jsonl", '{"text": "hi", "intent": "a", "split": "later"}', 1, "unknown split"),
        ("a.jsonl", '{"intent": "a", "annot_utt": "at [time : five"}', 1, "bracket"),
        ("a.jsonl", json.dumps({"text": "x" * 10_001, "intent": "a"}), 1, "limit is 10,000"),
        ("a.jsonl", json.dumps({"text": "x", "slots": [{"name": "a"}] * 201}), 1, "limit is 200"),
        ("a.json", '{\n"fly": [,]}', 2, "not valid JSON"),
        ("a.json", '{"fly": [{"data": [{"text": "a"}]},\n{"data": [{}]}]}', 2, '"text"'),
        ("a.json", '[["a()", "b"],\n["a(", "b"]]', 2, "expected act"),
        ("a.csv", "text,intent\nhi,greet\nyes, please,affirm\n", 3, "put quotes"),
        ("a.csv", 'text,intent\n"hi,greet\nbye,leave\n', 2, "must end with one"),
        ("a.csv", "text,intent\nhi,\n", 2, "intent is empty"),
        ("a.csv", "text,intent,Intent\nhi,a,b\n", 1, "two columns"),
        ("a.csv", "hi,greet\n", 1, "no header"),
        ("a.csv", "mr,ref\nname[Moss,Moss\n", 2, "name[value]"),
        ("a.csv", "text,intent\ncafé,a\n".encode("cp1252"), 2, "UTF-8"),
        ("a.csv", "text,intent\nhi,a\n".encode("utf-16"), 1, "UTF-8"),
        ("a.conll", "a O\nb O\nc city\n", 3, "not an IOB tag"),
        ("a.conll", "a O\nb\nc O\n", 2, "expected 2 columns"),
        ("a.conll", "a O\nb O\n\nc O\n\nd O\nlost\n", 6, "add the missing tag or intent"),
        ("a.yml", VALID_RASA_YAML + "    no dash\n", 5, "must start with"),
        ("a.yml", VALID_RASA_YAML + '    - to [Rome]{"entity": "city"\n', 5, "expected (entity)"),
        ("a.yml", VALID_RASA_YAML + "  intent: other\n", 5, "duplicate key 'intent'"),
        ("a.yml", VALID_RASA_YAML + "- intnet: other\n", 5, "expected a named intent"),
        ("a.yml", VALID_RASA_YAML.replace("|", ">") + "    - more\n", 3, "folds these examples"),
        ("a.yml", VALID_RASA_YAML + "\t- x\n", 5, "not valid YAML"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_error_names_file_line_and_cause(get_load_error, filename, content, line_number, expected_message):
    message = get_load_error(filename, content)
    assert f"{filename}:{line_number}: " in message
    assert expected_message in message


def test_error_lists_first_ten_problems(get_load_error):
    message = get_load_error("a.jsonl", VALID_JSON_LINE + "{\n" * 25)
    assert message.startswith("25 problems")
    assert "a.jsonl:2:" in message
    assert "a.jsonl:11:" in message
    assert "a.jsonl:12:" not in message


def test_loading_stops_at_max_error_count(get_load_error):
    assert get_load_error("a.jsonl", "{,\n" * 5000).startswith("stopped after 1000 problems")


def test_file_over_size_limit_is_rejected(tmp_path):
    path = tmp_path / "large.jsonl"
    with path.open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(DataError, match="limit is 1,073,741,824"):
        load_data(path)


def test_empty_source_is_rejected(get_load_error, tmp_path):
    for source in (tmp_path, []):
        with pytest.raises(DataError, match="the dataset is empty"):
            load_data(source)
    assert "a.csv: the dataset is empty" in get_load_error("a.csv", "text,intent\n")


def test_missing_path_is_rejected(tmp_path):
    with pytest.raises(DataError, match="missing: no such file"):
        load_data(tmp_path / "missing")


def test_unsupported_source_type_is_rejected():
    with pytest.raises(DataError, match="source of type int"):
        load_data(3)


def test_undetectable_format_error_suggests_format_flag(get_load_error):
    assert "--format" in get_load_error("a.txt", "Once upon a time.\n")


def test_iob_files_with_mismatched_lengths_are_rejected(write_file, get_load_error):
    write_file("seq.out", "O\nO O\n")
    assert "seq.in has 1, seq.out has 2" in get_load_error("seq.in", "hi\n")
    assert "seq.in:2: 1 words but 2 tags" in get_load_error("seq.in", "hi\nbye\n")


def test_skipped_lines_columns_and_files_are_logged(write_file, tmp_path, caplog):
    write_file("a.csv", "Our rows\ntext,intent,author\nhi,greet,me\n")
    write_file("diary.txt", "Once upon a time.\n")
    assert len(load_data(tmp_path).rows) == 1
    for skipped_item in ("Our rows", "author", "diary.txt"):
        assert skipped_item in caplog.text


def test_slot_value_under_unknown_key_is_rejected():
    with pytest.raises(DataError, match="rows:1: slot 'payee' has the unknown key 'val'"):
        load_data([{"text": "pay Zoe", "slots": [{"name": "payee", "val": "Zoe"}]}])
