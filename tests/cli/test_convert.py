"""`dualft convert`."""

import json
import subprocess
import sys

import pytest

from dualft.data import load_data, make_splits


@pytest.fixture
def convert_data(run_command):
    def convert_data(*arguments):
        result = run_command("convert", *arguments)
        assert result.status == 0
        return result.records

    return convert_data


def test_convert_output_reloads_to_the_same_rows(convert_data, tmp_path):
    csv_path = tmp_path / "rows.csv"
    csv_path.write_text("text,frame\ncheap at Moss,[name: moss; price: cheap]\ndear,[price: high]\n")
    rows = convert_data(csv_path)
    assert rows[0]["slots"] == [
        {"name": "name", "value": "Moss", "start": 9, "end": 13},
        {"name": "price", "value": "cheap", "start": None, "end": None},
    ]
    jsonl_path = tmp_path / "rows.jsonl"
    jsonl_path.write_text(json.dumps(rows[0]))
    assert convert_data(jsonl_path) == rows[:1]


def test_convert_splits_unsplit_data_as_training_does(convert_data, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("text,intent\n" + "".join(f"row {index},a\n" for index in range(100)))
    expected_rows = make_splits(load_data(path))["test"]
    assert convert_data(path, "--split", "test") == [row.to_dict() for row in expected_rows]


def test_convert_with_keep_splits_preserves_splits(convert_data):
    assert load_data(convert_data("demo", "--keep_splits")) == load_data("demo")


def test_convert_prints_one_error_and_no_rows_for_invalid_data(tmp_path, run_command):
    path = tmp_path / "rows.csv"
    path.write_text("text,intent\nhi,greet\n,greet\n")
    assert run_command("convert", path) == (2, "", f"dualft convert: error: {path}:3: the utterance is empty\n")


def test_data_commands_do_not_import_large_libraries():
    script = (
        "import sys; from dualft.cli.main import main; main(['convert', 'demo']); main(['inspect', 'demo']);"
        "assert not {'torch', 'transformers', 'datasets', 'pooch', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
