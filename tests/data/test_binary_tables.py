"""XLSX workbooks and Parquet files."""

import datetime

import pytest

from dualft.data import files, load_data
from dualft.errors import DataError

xlsxwriter = pytest.importorskip("xlsxwriter")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def write_workbook(path, rows_by_sheet):
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, cells in enumerate(rows):
                sheet.write_row(row_index, 0, cells)
            if name == "hidden":
                sheet.hide()
    return path


def get_pairs(data):
    return [(row.text, str(row.frame)) for row in data.rows]


def test_xlsx_reads_each_sheet_with_a_header(tmp_path):
    rows_by_sheet = {
        "Notes": [["Labelled in May"]],
        "Orders": [[], [None, "Our data"], [], [None, "Utterance", "Intent"], [None, "a tea", "order"]],
        "Test": [["intent", "text"], ["greet", "hi"]],
        "hidden": [["text", "intent"], ["old", "removed"]],
        "Empty": [],
    }
    path = write_workbook(tmp_path / "rows.xlsx", rows_by_sheet)
    data = load_data(path)
    assert get_pairs(data) == [("a tea", "[order;]"), ("hi", "[greet;]")]
    assert data.row_splits == ["train", "test"]
    assert data.rows[0].origin == f"{path}[Orders]:5"
    assert {item.origin for item in data.skipped} == {f"{path}[Notes]", f"{path}[hidden]"}


def test_xlsx_converts_typed_and_merged_cells_to_text(tmp_path):
    path = tmp_path / "rows.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["text", 90210, 0.1 + 0.2, True, 1234567890123456])
        sheet.write_datetime(5, 0, datetime.time(6, 30), workbook.add_format({"num_format": "h:mm"}))
        sheet.write_datetime(6, 0, datetime.date(2031, 5, 4), workbook.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.write_column(0, 1, ["intent", 7])
        sheet.merge_range(2, 1, 8, 1, "inform")
    expected_texts = ["0.3", "TRUE", "1234567890123456", "06:30", "2031-05-04"]
    assert get_pairs(load_data(path)) == [("90210", "[7;]"), *((text, "[inform;]") for text in expected_texts)]


def test_xlsx_without_header_requires_column_options(tmp_path):
    path = write_workbook(tmp_path / "rows.xlsx", {"Sheet1": [[None, "greet", "hi"], [None, "order", "a tea"]]})
    with pytest.raises(DataError, match=r"rows.xlsx\[Sheet1\]:1: no header"):
        load_data(path)
    assert get_pairs(load_data(path, text_column=2, intent_column=1)) == [("hi", "[greet;]"), ("a tea", "[order;]")]


def test_parquet_decodes_class_labels(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        "tokens": datasets.List(datasets.Value("string")),
        "ner_tags": datasets.List(datasets.ClassLabel(names=["O", "B-city"])),
        "label": datasets.ClassLabel(names=["greet", "fly"]),
    }
    columns = {"tokens": [["to", "Rome"]], "ner_tags": [[0, 1]], "label": [1]}
    path = tmp_path / "test-00000-of-00001.parquet"
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(path)
    data = load_data(tmp_path)
    assert get_pairs(data) == [("to Rome", "[fly; city: Rome;]")]
    assert data.row_splits == ["test"]


def test_parquet_null_label_is_rejected(tmp_path):
    parquet.write_table(pyarrow.table({"text": ["hi", "bye"], "intent": ["greet", None]}), tmp_path / "a.parquet")
    with pytest.raises(DataError, match=r"a.parquet:2: the intent is empty"):
        load_data(tmp_path / "a.parquet")


@pytest.mark.parametrize("filename", ["rows.xlsx", "dictionary.parquet", "plain.parquet"])
def test_table_is_limited_by_uncompressed_size(tmp_path, monkeypatch, filename):
    path = tmp_path / filename
    texts = ["a tea " * 50] * 1000
    if path.suffix == ".xlsx":
        write_workbook(path, {"Sheet1": [["text", "intent"], *([text, "order"] for text in texts)]})
    else:
        table = pyarrow.table({"text": texts, "intent": ["order"] * len(texts)})
        parquet.write_table(table, path, use_dictionary=path.stem == "dictionary")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 50_000)
    assert path.stat().st_size < 50_000
    with pytest.raises(DataError, match="bytes uncompressed; the limit is 50,000"):
        load_data(path)


@pytest.mark.parametrize(
    ("filename", "content", "expected_message"),
    [
        ("a.xlsx", b"text,intent\nhi,greet\n", "not a readable .xlsx file"),
        ("a.xlsx", b"PK\x05\x06" + bytes(18), "not a readable workbook"),
        ("a.parquet", b"text,intent\nhi,greet\n", "not a readable Parquet file"),
    ],
)
def test_corrupt_table_is_rejected(get_load_error, filename, content, expected_message):
    assert expected_message in get_load_error(filename, content)


def test_unrelated_binary_files_in_directory_are_skipped(write_file, tmp_path):
    write_file("rows.csv", "text,intent\nhi,greet\n")
    write_file("backup.zip", b"truncated")
    with xlsxwriter.Workbook(tmp_path / "prices.xlsx") as workbook:
        workbook.add_worksheet().write_row(0, 0, ["product", "price"])
    parquet.write_table(pyarrow.table({"score": [0.5]}), tmp_path / "scores.parquet")
    data = load_data(tmp_path)
    assert len(data.rows) == 1
    assert [item.origin for item in data.skipped] == [
        str(tmp_path / filename) for filename in ("backup.zip", "prices.xlsx", "scores.parquet")
    ]


def test_nested_arrays_of_dataframe_are_read(tmp_path):
    pandas = pytest.importorskip("pandas")
    spans = [{"start": 0, "end": 4, "labels": ["from"]}, {"start": 8, "end": 12, "labels": ["to"]}]
    parquet.write_table(pyarrow.table({"text": ["Oslo to Rome"], "label": [spans]}), tmp_path / "a.parquet")
    (row,) = load_data(pandas.read_parquet(tmp_path / "a.parquet")).rows
    assert str(row.frame) == "[from: Oslo; to: Rome;]"


def test_spans_in_unknown_column_are_rejected_in_every_table(tmp_path):
    pytest.importorskip("pandas")
    spans = [{"start": 0, "end": 4, "label": "from"}, {"start": 8, "end": 12, "label": "to"}]
    table = pyarrow.table({"text": ["Oslo to Rome"], "intent": ["fly"], "gold": [spans]})
    parquet.write_table(table, tmp_path / "a.parquet")
    table.to_pandas().to_csv(tmp_path / "a.csv")
    for source in (tmp_path / "a.parquet", table.to_pandas(), tmp_path / "a.csv"):
        with pytest.raises(DataError, match="'gold' appears to contain slots"):
            load_data(source)
