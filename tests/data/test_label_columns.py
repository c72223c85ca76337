"""Columns whose name does not determine their meaning, and the options that select a column."""

import csv
import io
import json
import random

import pytest

from dualft.cli.main import main
from dualft.data import load_data
from dualft.errors import DataError

SLOT_PAIRS = [("fly to Oslo now", "[city: Oslo;]")]
FRAME_PAIRS = [("fly to Oslo now", "[fly; city: Oslo;]")]


def format_csv(*rows, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows(rows)
    return stream.getvalue()


def load_text_and_intents(source, **options):
    return [(row.text, row.frame.intent) for row in load_data(source, **options).rows]


@pytest.mark.parametrize("column_name", ["label", "labels", "entities", "slots", "annotations"])
@pytest.mark.parametrize(
    "spans",
    [
        [[7, 11, "city"]],
        [[6, 12, "city"]],
        [{"start": 7, "end": 11, "text": "Oslo", "labels": ["city"]}],
        [{"start_offset": 7, "end_offset": 11, "label": "city"}],
        [{"start": 7, "end": 11, "entity": "city", "value": "OSL"}],
        [{"entity": "city", "value": "Oslo"}],
    ],
)
def test_span_list_is_read_as_slots(load_pairs, column_name, spans):
    text = "fly to Oslo now"
    assert load_pairs("a.jsonl", json.dumps({"text": text, column_name: spans})) == SLOT_PAIRS
    assert load_pairs("b.jsonl", json.dumps({"text": text, "intent": "fly", column_name: spans})) == FRAME_PAIRS
    for cell in (json.dumps(spans), repr(spans)):
        assert load_pairs("a.csv", format_csv(["text", column_name], [text, cell])) == SLOT_PAIRS


@pytest.mark.parametrize("column_name", ["label", "tags", "slots", "ner_tags"])
@pytest.mark.parametrize(
    "cell", ["O O B-city O", "O,O,B-city,O", "['O', 'O', 'B-city', 'O']", "['O' 'O' 'B-city' 'O']"]
)
def test_tag_sequence_is_read_as_slots(load_pairs, column_name, cell):
    assert load_pairs("a.csv", format_csv(["text", column_name], ["fly to Oslo now", cell])) == SLOT_PAIRS


@pytest.mark.parametrize(
    "record",
    [
        {"text": "fly to [Oslo](city) now", "intent": "fly"},
        {"text": 'fly to [Oslo]{"entity": "city"} now', "intent": "fly"},
        {"text": "fly to [city : Oslo] now", "intent": "fly"},
        {"text": "fly to Oslo now", "intent": "fly", "slots": [{"name": "city", "text": "Oslo"}]},
        {"text": "fly to Oslo now", "intent": "fly", "slots": {"city": "Oslo"}},
        {"text": "fly to Oslo now", "cats": {"fly": 1.0, "ride": 0.0}, "label": [[7, 11, "city"]]},
        {"tokens": ["fly", "to", "Oslo", "now"], "tags": ["O", "O", "B-city", "O"], "label": ["fly"]},
    ],
)
def test_record_has_same_frame_in_json_and_pandas_csv(load_pairs, record):
    assert load_pairs("a.jsonl", json.dumps(record)) == FRAME_PAIRS
    assert load_pairs("a.csv", format_csv(record, record.values())) == FRAME_PAIRS


@pytest.mark.parametrize("seed", range(5))
def test_offsets_in_table_count_leading_whitespace(write_file, seed):
    rng = random.Random(seed)
    table_rows = [["text", "label"]]
    expected_values = []
    for _ in range(20):
        prefix = " " * rng.randrange(3) + rng.choice(["", "to ", 'a, "b" ', "né "])
        value = rng.choice(["Oslo", "San José"])
        table_rows.append([f"{prefix}{value}, ok ", [[len(prefix), len(prefix) + len(value), "city"]]])
        expected_values.append(value)
    rows = load_data(write_file("a.csv", format_csv(*table_rows))).rows
    assert [row.text[slice(*row.frame.slots[0].span)] for row in rows] == expected_values


def test_offsets_in_table_exclude_padding(load_pairs):
    content = format_csv(["text", "label"], ["  fly to Oslo now", [[7, 11, "city"]]])
    assert load_pairs("a.csv", content) == SLOT_PAIRS


@pytest.mark.parametrize("intent", ["e-mail", "U-turn", "O", "B-side"])
def test_intent_with_form_of_tag_is_intent(load_pairs, intent):
    assert load_pairs("a.csv", f"text,label\nsend it,{intent}\n") == [("send it", f"[{intent};]")]


def test_brackets_in_plain_text_are_kept(load_pairs):
    for text in ("see [this](https://example.org)", "he said [sic] (twice)"):
        assert load_pairs("a.csv", f"text,intent\n{text},note\n") == [(text, "[note;]")]
    record = {"text": "type [a](b)", "intent": "note", "slots": []}
    assert load_pairs("a.jsonl", json.dumps(record)) == [("type [a](b)", "[note;]")]


def test_blank_label_means_no_slots_only_in_column_of_spans(load_pairs, get_load_error):
    content = format_csv(["text", "label"], ["hi", ""], ["fly to Oslo now", [[7, 11, "city"]]], ["bye", []])
    assert load_pairs("a.csv", content) == [("hi", "[]"), *SLOT_PAIRS, ("bye", "[]")]
    assert "a.csv:2: the intent is empty" in get_load_error("a.csv", "text,label\nhi,\nbye,leave\n")


@pytest.mark.parametrize("column_name", ["intent", "label"])
@pytest.mark.parametrize("value", ["NaN", "null", "[]"])
def test_missing_intent_is_rejected(get_load_error, column_name, value):
    content = f'{{"text": "hi", "{column_name}": "greet"}}\n{{"text": "bye", "{column_name}": {value}}}'
    assert "a.jsonl:2: the intent is empty" in get_load_error("a.jsonl", content)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"gold": [[7, 11, "city"]]}, "'gold' appears to contain slots"),
        ({"bio": "O O B-city O"}, "'bio' appears to contain slots"),
        ({"slot_name": "city"}, "'slot_name' appears to contain slots"),
        ({"marked": "fly to [city : Oslo] now"}, "'marked' has an annotated text"),
        ({"entities": [[7, 11, "city"]], "slots": [{"name": "fare"}]}, "remove one of the fields"),
        ({"entities": "city"}, "must be a list"),
        ({"entities": [[7, 99, "city"]]}, "7:99 is not within"),
        ({"entities": [{"start": 0, "end": 3, "text": "Oslo", "label": "city"}]}, "correct its offsets"),
    ],
)
def test_unreadable_slot_field_is_rejected(get_load_error, fields, expected_message):
    record = {"text": "fly to Oslo now", "intent": "fly", **fields}
    assert expected_message in get_load_error("a.jsonl", json.dumps(record))


@pytest.mark.parametrize(
    ("header", "expected_message"),
    [
        ("question,message,intent", "'question', 'message' could be the text; select one with --text_column"),
        ("ref,body,category", "'ref', 'body' could be the text"),
        ("text,label,category", "'label', 'category' could be the intent; select one with --intent_column"),
    ],
)
def test_ambiguous_columns_are_rejected_until_selected(write_file, get_load_error, header, expected_message):
    names = header.split(",")
    assert expected_message in get_load_error("a.jsonl", json.dumps(dict.fromkeys(names, "x")))
    assert expected_message in get_load_error("a.csv", f"{header}\na,b,c\n")
    path = write_file("a.csv", f"{header}\na,b,c\n")
    assert load_text_and_intents(path, text_column=names[1], intent_column=names[2]) == [("b", "c")]


@pytest.mark.parametrize(
    "content", ["ref,message,category\nT-1,hi,greet", "question,intent\nhi,greet", "id,ref,intent\n1,hi,greet"]
)
def test_text_column_is_detected(load_pairs, content):
    assert load_pairs("a.csv", content) == [("hi", "[greet;]")]


def test_slurp_intent_is_scenario_and_action(load_pairs):
    record = {"sentence_annotation": "any news", "intent": "query", "scenario": "news", "action": "query"}
    assert load_pairs("a.jsonl", json.dumps(record)) == [("any news", "[news_query;]")]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", [None, ["nr", "utterance", "kind"], ["0", "1", "2"]])
def test_column_indices_select_columns(write_file, delimiter, header):
    table_rows = [["1", "hi, there, you", "2"], ["2", "bye", "3"]]
    path = write_file("a.txt", format_csv(*filter(None, [header]), *table_rows, delimiter=delimiter))
    assert load_text_and_intents(path, text_column=1, intent_column="2") == [("hi, there, you", "2"), ("bye", "3")]


def test_unknown_header_is_not_read_as_row(write_file):
    path = write_file("a.csv", "Frage,Absicht\n" + "hallo,gruss\n" * 10)
    with pytest.raises(DataError, match=r"a\.csv:1: the first row may be a header"):
        load_data(path, text_column=0, intent_column=1)
    assert len(load_data(path, text_column="frage", intent_column="Absicht").rows) == 10


def test_column_indices_do_not_apply_to_json_objects(write_file):
    sources = [write_file("a.csv", "greet,hi\n"), write_file("b.jsonl", '{"text": "bye", "intent": "leave"}')]
    assert load_text_and_intents(sources, text_column=1, intent_column=0) == [("hi", "greet"), ("bye", "leave")]


def test_column_names_apply_to_json_objects(write_file):
    path = write_file("a.json", '[{"body": "hi", "topic": "greet"}]')
    assert load_text_and_intents(path, text_column="body", intent_column="topic") == [("hi", "greet")]


def test_invalid_column_options_are_rejected(write_file):
    path = write_file("a.csv", "text,intent\nhi,greet\n")
    with pytest.raises(DataError, match="text_column is 'mesage', but no table"):
        load_data(path, text_column="mesage")
    with pytest.raises(DataError, match="both 0"):
        load_data(path, text_column=0, intent_column=0)


def test_convert_accepts_column_options(write_file, capsys):
    path = write_file("a.csv", "greet,hi\n")
    assert main(["convert", str(path), "--text_column", "1", "--intent_column", "0"]) == 0
    assert json.loads(capsys.readouterr().out) == {"text": "hi", "intent": "greet", "slots": []}


@pytest.mark.parametrize("texts", [['"Up" is on', "hi"], ['"unclosed', 'size 5"'], ['say "hi"', "ok"]])
def test_quotation_marks_in_unquoted_tsv_are_text(load_pairs, texts):
    content = "text\tintent\n" + "".join(f"{text}\tplay\n" for text in texts)
    assert load_pairs("a.tsv", content) == [(text, "[play;]") for text in texts]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("sentence,word,tag\n1,to,O\n1,Oslo,B-city\n", "each row is one word"),
        ("text,label\nto Oslo,O B-city\nbye,leave\n", "has an intent here, but slots at"),
        ("text,label\nto Oslo,O city\n", "'city' is not an IOB tag"),
        ('text,label\nto Oslo,"[0, 1]"\n', "could be intents, tags or a multi-hot vector"),
        ("text,tags\nhi there,greet\n", "select the intents with --intent_column"),
        ("text,intent,annotation\nto Oslo,fly,{'city': 'Oslo'}\n", "'annotation' appears to contain slots"),
    ],
)
def test_label_column_with_unclear_meaning_is_rejected(get_load_error, content, expected_message):
    assert expected_message in get_load_error("a.csv", content)


def test_brackets_in_label_or_unrelated_field_are_text(write_file):
    path = write_file("a.csv", "text,label,answer\nhow much,[2] price,see [our list](prices)\n")
    assert load_text_and_intents(path) == [("how much", "[2] price")]


@pytest.mark.parametrize(
    "content",
    [
        "utterance,question,intent\nhi,Who?,greet",
        "text,label,class\nhi,greet,a",
        "text,intent,note\nhi,greet,Type O",
        "mr,ref,message\ngreet(),hi,checked",
        "human_reference,intent,source\nhi,greet,web",
    ],
)
def test_generic_name_does_not_displace_specific_name(load_pairs, content):
    assert load_pairs("a.csv", content) == [("hi", "[greet;]")]


def test_reference_beside_generic_text_column_is_ambiguous(get_load_error):
    assert "'ref', 'message' could be the text" in get_load_error("a.csv", "ref,message,frame\nT-1,hi,[greet]")


@pytest.mark.parametrize("intent", ["Type O", "e-mail u-turn"])
def test_intent_with_one_word_per_utterance_word_is_intent(load_pairs, intent):
    assert load_pairs("a.csv", f"text,intent\nsend it,{intent}\n") == [("send it", f"[{intent};]")]


def test_index_expression_is_not_markup(load_pairs):
    assert load_pairs("a.csv", "text,intent\ncall hooks[i](x),run\n") == [("call hooks[i](x)", "[run;]")]


@pytest.mark.parametrize("cell", ["nan", "#N/A", "<NA>"])
def test_printed_missing_value_is_not_intent(get_load_error, cell):
    assert "a.csv:3: the intent is empty" in get_load_error("a.csv", f"text,label\nhi,greet\nbye,{cell}\n")


@pytest.mark.parametrize(
    "slot_fields",
    [{"slots": [{"name": "city", "value": "Oslo"}]}, {"frame": "[fly; city: Oslo]"}, {"ner_tags": "O O B-city O"}],
)
def test_entities_beside_other_slots_must_be_redundant(load_pairs, get_load_error, slot_fields):
    record = {"text": "fly to Oslo now", "intent": "fly", **slot_fields}
    for entities in ([[7, 11, "LOC"]], ["LOC: Oslo"], []):
        assert load_pairs("a.jsonl", json.dumps({**record, "entities": entities})) == FRAME_PAIRS
    assert "has 'time: now', which" in get_load_error("a.jsonl", json.dumps({**record, "entities": [[12, 15, "time"]]}))


@pytest.mark.parametrize(
    "fields",
    [
        {"ner_tags": "O O B-city O", "slot_tags": "O O O B-time"},
        {"entities": [[7, 11, "city"]], "spans": [[12, 15, "time"]]},
    ],
)
def test_second_column_of_slots_is_rejected(get_load_error, fields):
    assert "so does another field" in get_load_error("a.jsonl", json.dumps({"text": "fly to Oslo now", **fields}))


def test_record_with_id_is_not_always_doccano(load_pairs, get_load_error):
    record = {"id": 1, "text": "fly to Oslo now"}
    tagged_line = json.dumps({**record, "labels": ["O", "O", "B-city", "O"]})
    assert load_pairs("a.jsonl", tagged_line) == SLOT_PAIRS
    assert "multi-hot vector" in get_load_error("a.jsonl", json.dumps({**record, "labels": [1, 0, 0]}))
    assert "a.jsonl:2: " in get_load_error("a.jsonl", json.dumps({**record, "labels": []}) + "\n" + tagged_line)


def test_choices_of_label_studio_table_are_not_dropped(write_file, get_load_error):
    spans = json.dumps([{"start": 7, "end": 11, "text": "Oslo", "labels": ["city"]}])
    content = format_csv(
        ["annotation_id", "annotator", "id", "label", "sentiment", "text"],
        [1, 1, 1, spans, "fly", "fly to Oslo now"],
        [2, 1, 2, "", json.dumps({"choices": ["thank", "leave"]}), "thanks, bye"],
    )
    assert "'sentiment' may be the intent" in get_load_error("a.csv", content)
    rows = load_data(write_file("a.csv", content), intent_column="sentiment").rows
    assert [str(row.frame) for row in rows] == ["[fly; city: Oslo;]", "[leave#thank;]"]


@pytest.mark.parametrize(
    "fields",
    [
        {"_task_hash": 1, "answer": "accept", "accept": ["fly"], "spans": [{"start": 7, "end": 11, "label": "city"}]},
        {"cats": {"fly": 0.9, "ride": 0.1}, "ents": [{"start": 7, "end": 11, "label": "city"}]},
    ],
    ids=["prodigy", "spacy_doc"],
)
def test_indented_export_has_intent_and_slots(load_pairs, fields):
    assert load_pairs("a.jsonl", json.dumps({"text": "fly to Oslo now", **fields}, indent=2)) == FRAME_PAIRS
