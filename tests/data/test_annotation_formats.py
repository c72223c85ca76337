"""The exports of annotation tools: doccano, Label Studio and spaCy."""

import json

import pytest

from dualft.data import load_data

TEA_PAIRS = [("a green tea", "[order; kind: green;]")]
KIND_REGION = {"start": 2, "end": 7, "text": "green", "labels": ["kind"]}


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def get_pairs(data):
    return [(row.text, str(row.frame)) for row in data.rows]


def test_doccano_skips_examples_without_intent(write_file):
    content = format_json_lines(
        {"id": 1, "data": "not yet", "label": [], "Comments": [], "source": "chat"},
        {"id": 2, "data": "hi, tea", "label": ["order", "greet"], "Comments": ["check"], "source": "chat"},
    )
    path = write_file("all.jsonl", content)
    data = load_data(path)
    assert get_pairs(data) == [("hi, tea", "[greet#order;]")]
    assert (f"{path}:1", "an example without an intent") in data.skipped


def test_doccano_relation_export_keeps_spans_and_negative_examples(write_file):
    entity = {"id": 7, "label": "kind", "start_offset": 2, "end_offset": 8}
    content = format_json_lines(
        {"id": 1, "text": "hello", "entities": [], "relations": []},
        {"id": 2, "text": "a green tea", "entities": [entity], "relations": [{"from_id": 7, "to_id": 7, "type": "x"}]},
    )
    data = load_data(write_file("all.jsonl", content))
    assert get_pairs(data) == [("hello", "[]"), ("a green tea", "[kind: green;]")]
    assert [item.description for item in data.skipped] == ["the field 'relations'"]


@pytest.mark.parametrize("span", [(4, 9), (6, 11)], ids=["code points", "UTF-16"])
def test_offsets_after_emoji_are_read_in_either_unit(load_pairs, span):
    text = "🍵🍵, green tea"
    region = {**KIND_REGION, "start": span[0], "end": span[1]}
    documents = [
        {"id": 1, "text": text, "label": [[*span, "kind"]]},
        [[text, {"entities": [[*span, "kind"]]}]],
        [create_task([create_annotation(label=region)], text=text)],
    ]
    for document in documents:
        assert load_pairs("rows.json", json.dumps(document)) == [(text, "[kind: green;]")]


def create_annotation(flags=None, **values_by_control):
    results = [{"from_name": control, "value": value} for control, value in values_by_control.items()]
    return {"result": results, **(flags or {})}


def create_task(annotations, **data):
    return {"id": 1, "data": data or {"text": "a green tea"}, "annotations": annotations}


def create_tea_annotation(intent, flags=None):
    return create_annotation(flags, label=KIND_REGION, action={"choices": [intent]})


@pytest.mark.parametrize(
    ("annotations", "expected_intents"),
    [
        ([create_tea_annotation("a", {"was_cancelled": True}), create_tea_annotation("b")], ["b"]),
        ([create_tea_annotation("a", {"last_action": "rejected"}), create_tea_annotation("b")], ["b"]),
        ([create_tea_annotation("a", {"ground_truth": True}), create_tea_annotation("b")], ["a"]),
        ([create_tea_annotation("a"), create_tea_annotation("a"), create_tea_annotation("b")], ["a", "b"]),
        ([create_annotation(topic={"taxonomy": [["drink", "tea"]]})], ["drink/tea"]),
    ],
)
def test_label_studio_selects_annotations(write_file, annotations, expected_intents):
    rows = load_data(write_file("tasks.json", json.dumps([create_task(annotations)]))).rows
    assert [row.frame.intent for row in rows] == expected_intents


def test_label_studio_does_not_read_predictions(write_file):
    tasks = [
        {"data": {"text": "guess"}, "predictions": [create_annotation(action={"choices": ["guess"]})]},
        create_task([create_tea_annotation("order")]),
    ]
    data = load_data(write_file("tasks.json", json.dumps(tasks)))
    assert get_pairs(data) == TEA_PAIRS
    assert "predictions are not read" in data.skipped[0].description


def test_label_studio_requires_options_for_ambiguous_fields(write_file, get_load_error):
    annotation = create_annotation(label=KIND_REGION, mood={"choices": ["calm"]}, goal={"choices": ["order"]})
    content = json.dumps([create_task([annotation], body="a green tea", channel="chat")])
    assert "--text_column; found 'body', 'channel'" in get_load_error("tasks.json", content)
    assert "--intent_column; found 'mood', 'goal'" in get_load_error("tasks.json", content.replace("body", "text"))
    data = load_data(write_file("tasks.json", content), text_column="body", intent_column="goal")
    assert get_pairs(data) == TEA_PAIRS


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "a green tea", "category": "imported", "id": 1, "sentiment": "order", "ner": [KIND_REGION]},
        {"id": 1, "text": "a green tea", "sentiment": {"choices": ["order"]}, "ner": [KIND_REGION]},
    ],
)
def test_label_studio_min_separates_data_from_controls(load_pairs, fields):
    metadata = {"annotator": 1, "annotation_id": 3, "created_at": "2024-01-30T02:40:43Z", "lead_time": 8.6}
    skipped_record = {"text": "skipped", "id": 2, **metadata}
    assert load_pairs("tasks.json", json.dumps([{**fields, **metadata}, skipped_record])) == TEA_PAIRS


@pytest.mark.parametrize("sort_keys", [False, True])
def test_label_studio_min_does_not_take_a_choice_as_the_text(load_pairs, get_load_error, sort_keys):
    record = {"text": "a green tea", "id": 1, "goal": "order", "ner": [KIND_REGION], "annotator": 1, "annotation_id": 1}
    assert load_pairs("tasks.json", json.dumps([record], sort_keys=sort_keys)) == TEA_PAIRS
    content = json.dumps([{**record, "text": None}], sort_keys=sort_keys)
    assert "--text_column; found 'goal'" in get_load_error("tasks.json", content)


TEA_EXAMPLE = ["a green tea", {"entities": [[2, 7, "kind"]], "cats": {"order": True, "greet": 0.0}}]


@pytest.mark.parametrize(
    ("filename", "content", "row_count"),
    [
        ("a.json", json.dumps([TEA_EXAMPLE, TEA_EXAMPLE]), 2),
        ("a.json", json.dumps({"classes": ["kind"], "annotations": [None, TEA_EXAMPLE, ["\r", {"entities": []}]]}), 1),
        ("a.jsonl", format_json_lines(TEA_EXAMPLE, TEA_EXAMPLE), 2),
        ("a.jsonl", format_json_lines(TEA_EXAMPLE), 1),
    ],
)
def test_spacy_pairs_are_read_from_each_container(load_pairs, filename, content, row_count):
    assert load_pairs(filename, content) == TEA_PAIRS * row_count


@pytest.mark.parametrize(
    ("records", "expected_message"),
    [
        ([TEA_EXAMPLE, ["hi"]], "a.jsonl:2: expected [text, "),
        ([TEA_EXAMPLE, ["hi", {"cats": {"greet": "yes"}}]], "a.jsonl:2: the score of the category 'greet'"),
        ([TEA_EXAMPLE, ["hi", {"cats": {"greet": float("nan")}}]], "must be a number from 0 to 1, not 'nan'"),
        ([create_task([create_annotation(animal={"choices": ["cat"]})], image="a.png")], "found 'image'"),
        ([{"id": 1, "text": "hi", "entities": []}, {"id": 2, "text": "hi", "intent": "a"}], "pass --format jsonl"),
        ([create_task([create_annotation(label={**KIND_REGION, "start": 0})])], "correct its offsets"),
    ],
)
def test_invalid_annotation_is_rejected(get_load_error, records, expected_message):
    assert expected_message in get_load_error("a.jsonl", format_json_lines(*records))
