"""Writers of rows in every format that `load_data` reads, for the loading benchmark and the round-trip tests.

They follow each format's specification and share no code with the readers. Slots must be disjoint spans in order.
"""

import csv
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass


def group_by_intent(rows):
    rows_by_intent = defaultdict(list)
    for row in rows:
        rows_by_intent[row.frame.intent].append(row)
    return rows_by_intent


def iter_chunks(row):
    """Yield `(text, slot_name)` for each segment of the utterance. `slot_name` is None between slots."""
    offset = 0
    for slot in row.frame.slots:
        if slot.start > offset:
            yield row.text[offset : slot.start], None
        yield slot.value, slot.name
        offset = slot.end
    if offset < len(row.text):
        yield row.text[offset:], None


def format_markup(row, template):
    """Return the utterance with each slot replaced by `template`, which has the fields `name` and `value`."""
    return "".join(template.format(name=name, value=text) if name else text for text, name in iter_chunks(row))


def format_chunks(row, get_slot_fields):
    """Return the chunk objects of Snips and Dialogflow."""
    return [{"text": text, **get_slot_fields(name)} if name else {"text": text} for text, name in iter_chunks(row)]


def iter_tagged_words(row):
    """Yield `(word, IOB tag)` pairs."""
    for text, name in iter_chunks(row):
        for index, word in enumerate(text.split()):
            prefix = "I" if index else "B"
            yield word, f"{prefix}-{name}" if name else "O"


def get_spans(row):
    return [(slot.start, slot.end, slot.name) for slot in row.frame.slots]


def get_utf16_spans(row):
    def count_code_units(end):
        return len(row.text[:end].encode("utf-16-le")) // 2

    return [(count_code_units(start), count_code_units(end), name) for start, end, name in get_spans(row)]


def get_native_slots(row):
    return [{"name": slot.name, "value": slot.value, "start": slot.start, "end": slot.end} for slot in row.frame.slots]


def format_json(document):
    return json.dumps(document, ensure_ascii=False)


def write_lines(path, lines):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def write_json_document(path, document):
    write_lines(path, [format_json(document)])


def write_table(path, header, cell_rows, delimiter=","):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(header)
        writer.writerows(cell_rows)


def get_native_record(row):
    return {"text": row.text, "intent": row.frame.intent, "slots": get_native_slots(row)}


def write_jsonl(rows, path):
    write_lines(path, (format_json(get_native_record(row)) for row in rows))


def write_json_array(rows, path):
    write_json_document(path, [get_native_record(row) for row in rows])


def write_csv(rows, path):
    write_table(path, ["text", "frame"], ([row.text, str(row.frame)] for row in rows))


def get_table_cells(row):
    return [row.text, row.frame.intent, format_json(get_native_slots(row))]


def write_tsv(rows, path):
    write_table(path, ["text", "intent", "slots"], map(get_table_cells, rows), delimiter="\t")


def write_inline(rows, path):
    records = (
        {"intent": row.frame.intent, "utt": row.text, "annot_utt": format_markup(row, "[{name} : {value}]")}
        for row in rows
    )
    write_lines(path, map(format_json, records))


def format_bracketed_slots(row):
    return ", ".join(f"{slot.name}[{slot.value}]" for slot in row.frame.slots)


def write_e2e(rows, path):
    write_table(path, ["mr", "ref"], ([format_bracketed_slots(row), row.text] for row in rows))


def write_viggo(rows, path):
    write_table(path, ["mr", "ref"], ([f"{row.frame.intent}({format_bracketed_slots(row)})", row.text] for row in rows))


def write_rnnlg(rows, path):
    items = []
    for row in rows:
        arguments = ";".join(f"{slot.name}='{slot.value}'" for slot in row.frame.slots)
        items.append([f"{row.frame.intent}({arguments})", row.text, row.text])
    write_json_document(path, items)


def format_tags(row):
    return " ".join(tag for _, tag in iter_tagged_words(row))


def write_iob(rows, path):
    path.mkdir()
    write_lines(path / "seq.in", (row.text for row in rows))
    write_lines(path / "seq.out", map(format_tags, rows))
    write_lines(path / "label", (row.frame.intent for row in rows))


def write_conll(rows, path):
    lines = []
    for row in rows:
        lines.append(f"# intent = {row.frame.intent}")
        lines.extend(f"{word}\t{tag}" for word, tag in iter_tagged_words(row))
        lines.append("")
    write_lines(path, lines)


def write_rasa_yaml(rows, path):
    lines = ["nlu:"]
    for intent, intent_rows in group_by_intent(rows).items():
        lines.extend([f"- intent: {intent}", "  examples: |"])
        lines.extend(f"    - {format_markup(row, '[{value}]({name})')}" for row in intent_rows)
    write_lines(path, lines)


def write_rasa_markdown(rows, path):
    lines = []
    for intent, intent_rows in group_by_intent(rows).items():
        lines.append(f"## intent:{intent}")
        lines.extend(f"- {format_markup(row, '[{value}]({name})')}" for row in intent_rows)
    write_lines(path, lines)


def write_rasa_json(rows, path):
    examples = []
    for row in rows:
        entities = [
            {"start": slot.start, "end": slot.end, "value": slot.value, "entity": slot.name} for slot in row.frame.slots
        ]
        examples.append({"text": row.text, "intent": row.frame.intent, "entities": entities})
    write_json_document(path, {"rasa_nlu_data": {"common_examples": examples}})


def write_snips_json(rows, path):
    document = {}
    for intent, intent_rows in group_by_intent(rows).items():
        document[intent] = [{"data": format_chunks(row, lambda name: {"entity": name})} for row in intent_rows]
    write_json_document(path, document)


def write_snips_yaml(rows, path):
    lines = []
    for intent, intent_rows in group_by_intent(rows).items():
        lines.extend(["---", "type: intent", f"name: {intent}", "utterances:"])
        # A JSON string is a YAML scalar.
        lines.extend(f"  - {format_json(format_markup(row, '[{name}]({value})'))}" for row in intent_rows)
    write_lines(path, lines)


def iter_dialogflow_files(rows):
    """Yield `(relative path, JSON document)` for each file of an agent."""

    def get_slot_fields(name):
        return {"alias": name, "meta": "@sys.any"}

    yield "agent.json", {"language": "en"}
    for index, (intent, intent_rows) in enumerate(group_by_intent(rows).items()):
        yield f"intents/{index}.json", {"name": intent}
        phrases = [{"data": format_chunks(row, get_slot_fields), "isTemplate": False} for row in intent_rows]
        yield f"intents/{index}_usersays_en.json", phrases


def write_dialogflow_directory(rows, path):
    (path / "intents").mkdir(parents=True)
    for relative_path, document in iter_dialogflow_files(rows):
        write_json_document(path / relative_path, document)


def write_dialogflow_zip(rows, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for relative_path, document in iter_dialogflow_files(rows):
            archive.writestr(relative_path, format_json(document))


def write_luis(rows, path):
    utterances = []
    for row in rows:
        entities = [{"entity": name, "startPos": start, "endPos": end - 1} for start, end, name in get_utf16_spans(row)]
        utterances.append({"text": row.text, "intent": row.frame.intent, "entities": entities})
    write_json_document(path, {"luis_schema_version": "7.0.0", "utterances": utterances})


def write_doccano_records(rows, path, get_labels):
    records = ({"id": index, "text": row.text, **get_labels(row), "Comments": []} for index, row in enumerate(rows, 1))
    write_lines(path, map(format_json, records))


def write_doccano(rows, path):
    write_doccano_records(rows, path, lambda row: {"cats": [row.frame.intent], "entities": get_utf16_spans(row)})


def write_doccano_spans(rows, path):
    write_doccano_records(rows, path, lambda row: {"label": get_utf16_spans(row)})


def write_doccano_categories(rows, path):
    write_doccano_records(rows, path, lambda row: {"label": [row.frame.intent]})


def get_label_studio_regions(row, spans):
    return [
        {"start": start, "end": end, "text": slot.value, "labels": [name]}
        for slot, (start, end, name) in zip(row.frame.slots, spans, strict=True)
    ]


def write_label_studio(rows, path):
    tasks = []
    for index, row in enumerate(rows, 1):
        regions = get_label_studio_regions(row, get_spans(row))
        results = [{"from_name": "label", "type": "labels", "value": region} for region in regions]
        results.append({"from_name": "intent", "type": "choices", "value": {"choices": [row.frame.intent]}})
        annotation = {"result": results, "was_cancelled": False}
        tasks.append({"id": index, "annotations": [annotation], "data": {"text": row.text}})
    write_json_document(path, tasks)


def write_label_studio_min(rows, path):
    """Write JSON-MIN with UTF-16 offsets, as older versions do."""
    records = []
    for index, row in enumerate(rows, 1):
        labels = {"intent": row.frame.intent}
        if row.frame.slots:
            labels["label"] = get_label_studio_regions(row, get_utf16_spans(row))
        records.append({"text": row.text, "id": index, **labels, "annotator": 1, "annotation_id": index})
    write_json_document(path, records)


def write_spacy(rows, path):
    examples = [[row.text, {"entities": get_spans(row), "cats": {row.frame.intent: 1.0, "other": 0.0}}] for row in rows]
    write_json_document(path, examples)


def write_patterns(rows, path):
    intents = []
    for intent, intent_rows in group_by_intent(rows).items():
        intents.append({"tag": intent, "patterns": [row.text for row in intent_rows], "responses": ["OK"]})
    write_json_document(path, {"intents": intents})


def write_xlsx(rows, path):
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"strings_to_formulas": False, "strings_to_urls": False}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["text", "intent", "slots"])
        for row_index, row in enumerate(rows, 1):
            sheet.write_row(row_index, 0, get_table_cells(row))


def write_parquet(rows, path):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([get_native_record(row) for row in rows]), path)


def open_dataframe(path):
    import pandas

    return pandas.read_parquet(path)


def open_dataset(path):
    import datasets
    import pyarrow.parquet

    return datasets.Dataset(pyarrow.parquet.read_table(path))


@dataclass(frozen=True)
class FormatWriter:
    """A writer, and what its format can represent.

    Attributes:
        filename: The name of the file or directory to write.
        write: The function `write(rows, path)`.
        has_intents: Whether the format stores intents.
        has_slots: Whether the format stores slots.
        requires_slots: Whether every row must have a slot.
        allows_any_text: Whether an utterance may contain brackets, repeated words and words without spaces between.
        open_source: The function that converts the written path to a source of `load_data`.
    """

    filename: str
    write: Callable
    has_intents: bool = True
    has_slots: bool = True
    requires_slots: bool = False
    allows_any_text: bool = True
    open_source: Callable = str


WRITERS = {
    "jsonl": FormatWriter("rows.jsonl", write_jsonl),
    "json_array": FormatWriter("rows.json", write_json_array),
    "csv": FormatWriter("rows.csv", write_csv, allows_any_text=False),
    "tsv": FormatWriter("rows.tsv", write_tsv),
    "inline": FormatWriter("rows.jsonl", write_inline, allows_any_text=False),
    "e2e": FormatWriter("rows.csv", write_e2e, has_intents=False, requires_slots=True, allows_any_text=False),
    "viggo": FormatWriter("rows.csv", write_viggo, allows_any_text=False),
    "rnnlg": FormatWriter("rows.json", write_rnnlg, allows_any_text=False),
    "iob": FormatWriter("rows", write_iob, allows_any_text=False),
    "conll": FormatWriter("rows.conll", write_conll, allows_any_text=False),
    "rasa": FormatWriter("nlu.yml", write_rasa_yaml, allows_any_text=False),
    "rasa_markdown": FormatWriter("nlu.md", write_rasa_markdown, allows_any_text=False),
    "rasa_json": FormatWriter("nlu.json", write_rasa_json),
    "snips": FormatWriter("rows.json", write_snips_json),
    "snips_yaml": FormatWriter("rows.yaml", write_snips_yaml, allows_any_text=False),
    "dialogflow": FormatWriter("agent", write_dialogflow_directory),
    "dialogflow_zip": FormatWriter("agent.zip", write_dialogflow_zip),
    "luis": FormatWriter("app.json", write_luis),
    "doccano": FormatWriter("all.jsonl", write_doccano),
    "doccano_spans": FormatWriter("all.jsonl", write_doccano_spans, has_intents=False),
    "doccano_categories": FormatWriter("all.jsonl", write_doccano_categories, has_slots=False),
    "label_studio": FormatWriter("tasks.json", write_label_studio),
    "label_studio_min": FormatWriter("tasks.json", write_label_studio_min),
    "spacy": FormatWriter("rows.json", write_spacy),
    "patterns": FormatWriter("intents.json", write_patterns, has_slots=False),
    "xlsx": FormatWriter("rows.xlsx", write_xlsx),
    "parquet": FormatWriter("rows.parquet", write_parquet),
    "dataframe": FormatWriter("rows.parquet", write_parquet, open_source=open_dataframe),
    "dataset": FormatWriter("rows.parquet", write_parquet, open_source=open_dataset),
}
