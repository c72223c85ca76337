"""The exports of NLU platforms: Rasa Markdown and JSON, Snips YAML, Dialogflow ES, LUIS, and `tag`/`patterns` files."""

import json
import zipfile

import pytest

from dualft.data import files, load_data
from dualft.errors import DataError


def get_pairs(data):
    return [(row.text, str(row.frame)) for row in data.rows]


def get_normalized_values(row):
    return [slot.normalized for slot in row.frame.slots]


def get_skipped_text(data):
    return "\n".join(f"{item.origin}: {item.description}" for item in data.skipped)


def test_rasa_markdown_reads_every_section(write_file):
    content = """# Title
<!-- ## intent:old
- removed -->
## intent: fly <!-- note -->
* to [NYC](city) or [LA](city:Los Angeles)
+ from [Rome]{"entity": "city", "role": "from"}
not an item
---
## synonym:New York
- nyc
## regex:zip
- [0-9]{5}
## lookup:city
- Oslo
data/cities.txt
"""
    write_file("data/cities.txt", "Bern\n\nKyiv\n")
    path = write_file("data/nlu.md", content)
    data = load_data(path)
    assert get_pairs(data) == [
        ("to NYC or LA", "[fly; city: NYC; city: LA;]"),
        ("from Rome", "[fly; city@from: Rome;]"),
    ]
    assert get_normalized_values(data.rows[0]) == ["New York", "Los Angeles"]
    assert [row.origin for row in data.rows] == [f"{path}:5", f"{path}:6"]
    assert data.lookups == {"city": ["Oslo", "Bern", "Kyiv"]}
    assert data.regexes == {"zip": ["[0-9]{5}"]}
    assert "nlu.md:7: a line" in get_skipped_text(data)


@pytest.mark.parametrize("filename", ["../private.txt", "other/private.txt", "{root}/private.txt", "missing.txt"])
def test_rasa_lookup_file_outside_project_is_skipped(write_file, tmp_path, filename):
    write_file("private.txt", "secret")
    write_file("other/private.txt", "secret")
    content = f"## intent:greet\n- hi\n## lookup:city\n{filename.format(root=tmp_path)}\n"
    data = load_data(write_file("bot/nlu.md", content))
    assert data.lookups == {}
    assert "nlu.md:4: the lookup 'city'" in get_skipped_text(data)


def test_rasa_project_reads_markdown_and_skips_stories(write_file, tmp_path):
    write_file("domain.yml", "intents:\n- greet\n")
    write_file("data/nlu.md", "## intent:greet\n- hi\n")
    write_file("data/stories.md", "## happy path\n* greet\n  - utter_greet\n")
    assert get_pairs(load_data(tmp_path)) == [("hi", "[greet;]")]


def test_rasa_json_reads_every_section(write_file):
    entities = [
        {"start": 10, "end": 12, "value": "Los Angeles", "entity": "city", "role": "to"},
        {"start": 0, "end": 3, "value": "NYC", "entity": "city"},
    ]
    document = {
        "common_examples": [{"text": "NYC -> to LA", "intent": "fly", "entities": entities}],
        "entity_synonyms": [{"value": "New York", "synonyms": ["nyc"]}],
        "regex_features": [{"name": "zip", "pattern": "[0-9]{5}"}],
        "lookup_tables": [{"name": "city", "elements": ["Oslo"]}, {"name": "city", "elements": "cities.txt"}],
    }
    write_file("cities.txt", "Bern\n")
    data = load_data(write_file("nlu.json", json.dumps({"rasa_nlu_data": document})))
    assert get_pairs(data) == [("NYC -> to LA", "[fly; city: NYC; city@to: LA;]")]
    assert get_normalized_values(data.rows[0]) == ["New York", "Los Angeles"]
    assert data.lookups == {"city": ["Oslo", "Bern"]}
    assert data.regexes == {"zip": ["[0-9]{5}"]}


SNIPS_YAML = """---
type: intent
name: fly
slots:
  - name: to
    entity: city
utterances:
  - from [from:city](NYC) at [time:snips/datetime](6:30)
  - to [to] at [time]
  - "[to] please"
  - with [guest]
---
type: entity
name: city
use_synonyms: yes
values:
  - [New York, NYC]
  - no
---
"""


def test_snips_yaml_fills_slots_from_entities(write_file):
    data = load_data(write_file("dataset.yaml", SNIPS_YAML))
    assert get_pairs(data) == [
        ("from NYC at 6:30", "[fly; from: NYC; time: 6:30;]"),
        ("to New York at 6:30", "[fly; to: New York; time: 6:30;]"),
        ("NYC please", "[fly; to: NYC;]"),
    ]
    assert get_normalized_values(data.rows[0]) == ["New York", None]
    assert data.lookups == {"from": ["New York", "NYC", "no"], "to": ["New York", "NYC", "no"]}
    assert "dataset.yaml:11: an utterance with a slot to fill from 'guest'" in get_skipped_text(data)


def test_snips_yaml_without_synonyms_keeps_spellings_as_values(write_file):
    data = load_data(write_file("dataset.yaml", SNIPS_YAML.replace("use_synonyms: yes", "use_synonyms: False")))
    assert get_normalized_values(data.rows[0]) == [None, None]
    assert data.lookups["to"] == ["New York", "NYC", "no"]


def test_snips_yaml_files_of_a_directory_share_entities(write_file, tmp_path):
    intent_document = "type: intent\nname: fly\nutterances:\n- to [to:city]\n"
    write_file("intents/train.yaml", intent_document)
    write_file("intents/test.yaml", intent_document)
    write_file("entities/city.yaml", "type: entity\nname: city\nvalues: [Oslo, Rome]\n")
    data = load_data(tmp_path)
    assert get_pairs(data) == [("to Oslo", "[fly; to: Oslo;]"), ("to Rome", "[fly; to: Rome;]")]
    assert data.row_splits == ["test", "train"]
    assert not data.skipped


DIALOGFLOW_FILES = {
    "agent.json": {"language": "en", "supportedLanguages": ["pt-br"]},
    "intents/fly_ now.json": {"name": "fly: now", "priority": 500000},
    "intents/fly_ now_usersays_en.json": [
        {
            "data": [
                {"text": "to "},
                {"text": "NYC ", "alias": "to", "meta": "@city"},
                {"text": "1", "meta": "@sys.ignore"},
            ]
        },
        {"data": [{"text": "AB12", "meta": "@code"}]},
        {"data": [{"text": "to @city:to"}], "isTemplate": True},
    ],
    "intents/fly_ now_usersays_pt-br.json": [{"data": [{"text": "voar"}]}],
    "intents/legacy.json": {"name": "greet", "userSays": [{"data": [{"text": "hi"}]}]},
    "intents/off.json": {"name": "off", "priority": -1},
    "intents/off_usersays_en.json": [{"data": [{"text": "disabled"}]}],
    "entities/city.json": {"name": "city"},
    "entities/city_entries_en.json": [{"value": "New York", "synonyms": ["New York", "NYC"]}],
    "entities/code.json": {"name": "code", "isRegexp": True},
    "entities/code_entries_en.json": [{"value": "[A-Z]{2}[0-9]{2}", "synonyms": ["[A-Z]{2}[0-9]{2}"]}],
}


def write_zip(path, documents, prefix=""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, document in documents.items():
            archive.writestr(prefix + name, json.dumps(document))
    return path


@pytest.mark.parametrize("container", ["directory", "parent directory", "zip", "zip of directory"])
def test_dialogflow_reads_all_languages_and_entity_types(write_file, tmp_path, caplog, container):
    if container.startswith("zip"):
        source = write_zip(tmp_path / "agent.zip", DIALOGFLOW_FILES, "" if container == "zip" else "bot/")
    else:
        for name, document in DIALOGFLOW_FILES.items():
            write_file(f"bot/{name}", json.dumps(document))
        source = tmp_path / "bot" if container == "directory" else tmp_path
    existing_paths = set(tmp_path.rglob("*"))
    data = load_data(source)
    assert get_pairs(data) == [
        ("to NYC 1", r"[fly\: now; to: NYC;]"),
        ("AB12", r"[fly\: now; code: AB12;]"),
        ("voar", r"[fly\: now;]"),
        ("hi", "[greet;]"),
    ]
    assert get_normalized_values(data.rows[0]) == ["New York"]
    assert data.lookups == {"to": ["New York", "NYC"]}
    assert data.regexes == {"code": ["[A-Z]{2}[0-9]{2}"]}
    assert "en (2), pt-br (1)" in caplog.text
    assert "a template phrase" in get_skipped_text(data)
    assert "off.json: an intent whose priority is Ignore" in get_skipped_text(data)
    assert set(tmp_path.rglob("*")) == existing_paths


def test_dialogflow_phrases_without_definition_are_rejected(tmp_path):
    path = write_zip(tmp_path / "agent.zip", {"intents/a_usersays_en.json": [{"data": [{"text": "hi"}]}]})
    with pytest.raises(DataError, match=r"a_usersays_en.json: its definition, a.json, is missing"):
        load_data(path)


def test_zip_archive_is_limited_by_uncompressed_size(tmp_path, monkeypatch):
    path = write_zip(tmp_path / "agent.zip", {"intents/a.json": {"name": "a" * 50_000}})
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10_000)
    assert path.stat().st_size < 10_000
    with pytest.raises(DataError, match="50,012 bytes uncompressed; the limit is 10,000"):
        load_data(path)


def create_luis_label(name, start, last, **fields):
    return {"entity": name, "startPos": start, "endPos": last, **fields}


def format_luis_app(text, labels, **sections):
    utterances = [{"text": text, "intent": "order", "entities": labels}]
    return json.dumps({"luis_schema_version": "7.0.0", "utterances": utterances, **sections})


DRINK_LABELS = [
    create_luis_label("drink", 9, 15, children=[create_luis_label("kind", 9, 11)]),
    create_luis_label("drink", 0, 6, children=[create_luis_label("kind", 0, 2)]),
]
DRINKS_FRAME = "[order; kind#1: big; kind#2: hot;]"


@pytest.mark.parametrize(
    ("text", "labels", "sections", "expected_frame"),
    [
        ("to Rome", [create_luis_label("city", 3, 6, role="to")], {}, "[order; city@to: Rome;]"),
        ("to Rome", [create_luis_label("city::to", 3, 6)], {}, "[order; city@to: Rome;]"),
        ("🍕去北京吧", [create_luis_label("city", 3, 4)], {}, "[order; city: 北京;]"),
        (
            "big tea",
            [create_luis_label("drink", 0, 6), create_luis_label("size", 0, 2)],
            {"composites": [{"name": "drink", "children": ["size"]}]},
            "[order; size: big;]",
        ),
        ("big tea, hot tea", DRINK_LABELS, {}, DRINKS_FRAME),
        ("big tea, hot tea", [create_luis_label("cart", 0, 15, children=DRINK_LABELS)], {}, DRINKS_FRAME),
        (
            "to Rome",
            [create_luis_label("to", 0, 6, children=[create_luis_label("city", 3, 6)])],
            {"entities": [{"name": name, "children": [{"name": "city"}]} for name in ("from", "to")]},
            "[order; city@to: Rome;]",
        ),
    ],
)
def test_luis_labels_become_slots(load_pairs, text, labels, sections, expected_frame):
    assert load_pairs("app.json", format_luis_app(text, labels, **sections)) == [(text, expected_frame)]


def test_luis_reads_lists_and_regexes_and_reports_patterns(write_file):
    content = format_luis_app(
        "to nyc",
        [create_luis_label("to", 3, 5)],
        entities=[{"name": "to", "features": [{"modelName": "cities", "isRequired": False}]}],
        closedLists=[{"name": "cities", "subLists": [{"canonicalForm": "New York", "list": ["nyc"]}]}],
        regex_entities=[{"name": "code", "regexPattern": "[a-z]{2}[0-9]+"}],
        regex_features=[{"name": "off", "pattern": "x", "activated": False}],
        prebuiltEntities=[{"name": "datetimeV2"}],
        patterns=[{"pattern": "to {to}", "intent": "order"}],
    )
    data = load_data(write_file("app.json", content))
    assert get_normalized_values(data.rows[0]) == ["New York"]
    assert data.lookups == {"to": ["New York", "nyc"]}
    assert data.regexes == {"code": ["[a-z]{2}[0-9]+"]}
    assert list(data.declared_slots) == ["datetimeV2"]
    assert '"patterns"' in get_skipped_text(data)


def test_luis_batch_test_file_has_inclusive_offsets(load_pairs):
    utterances = [{"text": "to Rome", "intent": "fly", "entities": [create_luis_label("city", 3, 6)]}]
    assert load_pairs("batch.json", json.dumps(utterances)) == [("to Rome", "[fly; city: Rome;]")]


def test_patterns_file_skips_empty_intents_and_responses(write_file):
    intents = [
        {"tag": "greet", "patterns": ["Hi", " Hello "], "responses": ["Hi there"]},
        {"tag": "noanswer", "patterns": [""], "responses": ["Sorry"]},
    ]
    for document in ({"intents": intents}, intents):
        data = load_data(write_file("intents.json", json.dumps(document)))
        assert get_pairs(data) == [("Hi", "[greet;]"), ("Hello", "[greet;]")]
        assert [item.description for item in data.skipped] == ["an intent without patterns", "the responses"]


@pytest.mark.parametrize(
    ("filename", "content", "expected_message"),
    [
        ("a.md", "## intent:a\n- hi\n## intent b\n- bye\n", "a.md:3: expected ## intent:NAME"),
        ("a.md", "## intnet:a\n- hi\n## intent:b\n- bye\n", "a.md:1: expected ## intent:NAME"),
        ("a.md", "## intent:a\n- hi\n<!-- open\n- bye\n", "a.md:3: the comment has no closing"),
        ("a.json", '{"rasa_nlu_data": []}', '"rasa_nlu_data" must be an object'),
        ("a.json", '{"rasa_nlu_data": {"common_examples": [\n3]}}', "a.json:2: an example must be an object"),
        ("a.yaml", "type: intent\nname: a\nutterances:\n- to [city](Rome\n", "a.yaml:4: a bracket"),
        ("a.yaml", "type: intent\nname: a\nutterances:\n- note: this\n", "a.yaml:4: an utterance must be a string"),
        ("a.json", format_luis_app("hi", [create_luis_label("x", 0, 2)]), "the span 0:3 is not within"),
        ("a.json", format_luis_app("hi", [{"entity": "x"}]), '"startPos" and "endPos"'),
        ("a.json", '{"intents": [{"tag": "a", "patterns": "hi"}]}', '"patterns" must be a list'),
        ("a.zip", "not an archive", "not a readable .zip file"),
    ],
)
def test_invalid_export_is_rejected(get_load_error, filename, content, expected_message):
    assert expected_message in get_load_error(filename, content)


def test_snips_entity_values_are_lookups(write_file):
    utterance = {"data": [{"text": "to "}, {"text": "OSL", "entity": "city", "slot_name": "to"}]}
    entity = {"data": [{"value": "Oslo", "synonyms": ["OSL"]}, {"value": "Bergen", "synonyms": []}]}
    document = {"intents": {"fly": {"utterances": [utterance]}}, "entities": {"city": entity}}
    data = load_data(write_file("a.json", json.dumps(document)))
    assert data.lookups == {"to": ["Oslo", "OSL", "Bergen"]}
    assert data.rows[0].frame.slots[0].normalized == "Oslo"
