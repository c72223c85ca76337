"""`dualft distill`."""

import json

import pytest
from transformers import pipeline

from dualft.cli.main import main
from tests.gru_utils import TINY_GRU_SETTINGS
from tests.testing_utils import compute_frame_accuracy, make_toy_rows, write_rows

STUDENT_FLAGS = ["--tasks=nlu", *(f"--{name}={value}" for name, value in TINY_GRU_SETTINGS.items())]


@pytest.mark.slow
def test_student_learns_intents_that_only_the_teacher_labeled(checkpoint_dir, tmp_path, capsys):
    data_path = write_rows(tmp_path / "rows.jsonl", [row for row in make_toy_rows(40) if row["intent"] == "flight"])
    log_path = tmp_path / "log.txt"
    log_path.write_text("\n".join(row["text"] for row in make_toy_rows(600, seed=2)))
    flags = [f"--data={data_path}", f"--unlabeled={log_path}", "--count=5", f"--output_dir={tmp_path / 'out'}"]
    assert main(["distill", checkpoint_dir, *STUDENT_FLAGS, *flags, "--max_steps=150"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["rows"] > 100
    assert "Generated 5 rows" in output.err

    student = pipeline("dual-nlu", model=tmp_path / "out")
    assert student.model.config.model_type == "dualft_gru"
    test_rows = [row for row in make_toy_rows(100, seed=1) if row["intent"] in ("weather", "pizza")]
    assert compute_frame_accuracy(student, test_rows) > 0.9


def test_distill_generates_no_rows_by_default(checkpoint_dir, tmp_path, capsys):
    data_path = write_rows(tmp_path / "rows.jsonl", make_toy_rows(30))
    flags = [f"--data={data_path}", f"--output_dir={tmp_path / 'out'}", "--use_all_rows", "--no_tuning"]
    assert main(["distill", checkpoint_dir, *STUDENT_FLAGS, *flags, "--max_steps=1"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["rows"] == 30
    assert "The teacher adds no rows" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "demo"], "MODEL is required"),
        (["teacher"], "--data is required"),
        (["teacher", "--folds", "2"], "--folds"),
        (["teacher", "--data", "demo", "--values", "city=cities.txt"], "--count is 0"),
    ],
)
def test_distill_rejects_invalid_arguments(tmp_path, capsys, arguments, message):
    assert main(["distill", *arguments, "--output_dir", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
