"""Variants of the formats that occur in real files, and that a reader could silently misread."""

import pytest

from dualft.data import load_data, make_splits
from dualft.frames import Frame, Row, Schema, Slot

RASA_NLU_YAML = "nlu:\n- intent: faq/hours\n  metadata: {a: b}\n  examples: |\n    - when\n"
FLY_PAIRS = [("to Rome", "[fly; city: Rome;]")]


@pytest.mark.parametrize(
    ("content", "expected_pairs"),
    [
        ("# intent = fly\n\nto O\nRome B-city\n", FLY_PAIRS),
        ("# intent fly\nto O\nRome B-city\n", FLY_PAIRS),
        ("# label: fly\nto O\nRome B-city\n", FLY_PAIRS),
        ("to fly O\nRome _ B-city\n", FLY_PAIRS),
        ("room O book\n# O book\n5 B-n book\n", [("room # 5", "[book; n: 5;]")]),
        ("see\tO\n#1:\tB-n\n", [("see #1:", "[n: #1:;]")]),
        (
            "".join(f"s{index} to O\ns{index} Rome B-city\n\n" for index in range(20)),
            [("to Rome", "[city: Rome;]")] * 20,
        ),
    ],
)
def test_conll_variants_are_parsed(load_pairs, content, expected_pairs):
    assert load_pairs("a.conll", content) == expected_pairs


def test_conll_intent_column_is_detected_in_file_longer_than_head(load_pairs):
    intent = "x" * 200
    content = f"to O {intent}\nRome B-city {intent}\n\n" * 300
    assert set(load_pairs("a.conll", content)) == {("to Rome", f"[{intent}; city: Rome;]")}


def test_conll_conflicting_intents_are_rejected(get_load_error):
    assert "a.conll:7: column 3" in get_load_error("a.conll", "a O x\nb O x\n\n" * 2 + "a O x\nb O y\n")


def test_conll_missing_intent_is_logged(load_pairs, caplog):
    load_pairs("b.conll", "# intent = x\na O\n\nb O\n")
    assert "b.conll:4" in caplog.text


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("a.csv", 'text;frame;;\nto Rome;"[fly; city: Rome]";;check this\n'),
        ("a.csv", "text,frame\n\ufefftext,frame\nto Rome,[fly; city: Rome],\n"),
        ("a.csv", "text,frame,slots\nto Rome,[fly; city: Rome],\n"),
        ("a.jsonl", '{"text": "to Rome", "frame": "[fly; city: Rome]", "slots": [{"name": "city", "value": "Rome"}]}'),
    ],
)
def test_record_variants_are_parsed(load_pairs, filename, content):
    assert load_pairs(filename, content) == FLY_PAIRS


def test_table_with_unquoted_delimiter_is_rejected(get_load_error):
    assert "a.csv:4: the header has 3" in get_load_error("a.csv", "text,intent,note\na,b,\nc,d,\nyes, please,affirm,\n")


def test_table_with_one_word_per_row_is_rejected(get_load_error):
    assert "is one word" in get_load_error("a.tsv", "tokens\ttags\nto\tO\nRome\tB-city\n")


def test_directory_skips_and_logs_files_without_rows(write_file, tmp_path, caplog):
    write_file("trainset.csv", "mr,ref\nname[Moss],Try Moss.\n")
    write_file("testset.csv", '"MR"\n"name[Moss], area[riverside]"\n')
    write_file("evaluations/predictions.jsonl", '{"text": "hi", "intent": "a", "nlu": null}')
    write_file("other.yaml", "kind: Deployment\nname: bot\n")
    assert [row.text for row in load_data(tmp_path).rows] == ["Try Moss."]
    for filename in ("testset.csv", "predictions.jsonl", "other.yaml"):
        assert filename in caplog.text


def test_possibly_accidental_split_in_filename_is_logged(write_file, tmp_path, caplog):
    for filename in ("faq.csv", "blood_test.csv"):
        write_file(filename, "text,intent\nhi,greet\n")
    load_data(tmp_path)
    assert "blood_test.csv (test)" in caplog.text


def test_conll_shared_task_suffixes_denote_splits(write_file, tmp_path):
    for suffix in ("train", "testa", "testb"):
        write_file(f"eng.{suffix}", "-DOCSTART- -X- O O\n\nto TO B-PP O\nRome NNP B-NP B-LOC\n")
    assert list(load_data(tmp_path)) == ["train", "validation", "test"]


@pytest.mark.parametrize(
    ("filename", "content"),
    [("config.yml", "pipeline: []\n"), ("domain/a.yml", "slots:\n  examples:\n    type: text\n")],
)
def test_rasa_project_is_detected_by_config_or_domain(write_file, tmp_path, caplog, filename, content):
    write_file(filename, content)
    write_file("data/faq/nlu.yml", RASA_NLU_YAML + "- intent: later\n---\nversion: '3.1'\n")
    write_file("tests/faq.yml", RASA_NLU_YAML)
    write_file("old/nlu.yml", RASA_NLU_YAML)
    write_file("results/intent_errors.json", '[{"text": "when", "intent": "faq/hours"}]')
    row = Row("when", Frame("faq/hours"))
    assert dict(load_data(tmp_path)) == {"train": [row], "test": [row]}
    assert "old/nlu.yml" in caplog.text
    assert "'later', which has no examples" in caplog.text


def test_rasa_examples_outside_nlu_key_are_rejected(get_load_error):
    assert "a.yml:4: the examples must" in get_load_error("a.yml", RASA_NLU_YAML.replace("nlu", "intents"))


def test_make_splits_keeps_synonyms_of_held_out_rows():
    slots = [Slot("city", f"c{index}", 0, len(f"c{index}"), normalized=f"City {index}") for index in range(60)]
    data = make_splits(load_data([Row(slot.value, Frame("fly", [slot])) for slot in slots]))
    schema = Schema.learn(data["train"], data.synonyms)
    assert len(data["test"]) == 6
    assert all(schema.normalize(Slot("city", slot.value)).normalized == slot.normalized for slot in slots)
