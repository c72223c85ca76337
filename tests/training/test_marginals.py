"""Training of marginal models, in Python and through the recipe."""

import json
import runpy
import sys

import pytest
import torch
from transformers import AutoModel

from dualft import DualTrainingArguments, load_data
from dualft.cli.main import main
from dualft.data import make_splits
from dualft.errors import DataError, OptionError
from dualft.models.marginals import MARGINAL_CLASSES
from dualft.training.marginal_arguments import MarginalTrainingArguments
from dualft.training.marginals import compute_mean_log_probability, train_marginal
from tests.distributed_utils import REPOSITORY_ROOT
from tests.marginal_utils import train_tiny_marginal
from tests.testing_utils import make_toy_rows, write_rows

RECIPE_PATH = REPOSITORY_ROOT / "recipes" / "train_marginals.py"
ROWS = load_data(make_toy_rows(10)).rows


@pytest.fixture
def flags(tmp_path):
    data_path = write_rows(tmp_path / "rows.jsonl", make_toy_rows(300))
    return ["--data", str(data_path), "--max_steps", "1", "--output_dir", str(tmp_path / "out")]


def list_names(directory):
    return {path.name for path in directory.iterdir()}


@pytest.mark.slow
def test_recipe_saves_every_type_and_nothing_else(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(RECIPE_PATH), *flags])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(RECIPE_PATH), run_name="__main__")
    [summary_line] = capsys.readouterr().out.splitlines()
    summary = json.loads(summary_line)
    splits = make_splits(load_data(tmp_path / "rows.jsonl"))
    assert summary["rows"] == len(splits["train"]) < 300
    assert list_names(tmp_path) == {"out", "rows.jsonl"}
    assert list_names(tmp_path / "out") == set(summary["marginals"]) == set(MARGINAL_CLASSES)
    for name, result in summary["marginals"].items():
        model = AutoModel.from_pretrained(tmp_path / "out" / name)
        expected_score = compute_mean_log_probability(model, splits["validation"])
        assert result["validation_log_probability"] == pytest.approx(expected_score, abs=1e-2)


def test_command_trains_nothing_if_a_marginal_would_be_overwritten(flags, tmp_path, capsys):
    (tmp_path / "run.yaml").write_text("kind: [independent]\nuse_all_rows: true\n")
    assert main(["marginals", *flags, "--config", str(tmp_path / "run.yaml")]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 300
    command = ["marginals", *flags, "--kind", "text_counts", "independent"]
    assert main(command) == 2
    assert "--overwrite_output_dir" in capsys.readouterr().err
    assert list_names(tmp_path / "out") == {"independent"}
    assert main([*command, "--overwrite_output_dir"]) == 0


@pytest.mark.parametrize(
    ("invalid_flags", "expected_message"),
    [
        (["--kind", "lstm"], "--kind"),
        (["--push_to_hub"], "pushes privately"),
        (["--save_strategy", "epoch"], "save_strategy"),
        (["--resume_from_checkpoint"], "resume_from_checkpoint"),
        (["--num_train_epochs", "0"], "num_train_epochs"),
        (["--data", "./absent.jsonl"], "absent.jsonl"),
        (["--output_dir", __file__], "is a file"),
    ],
)
def test_command_reports_invalid_flags_in_one_line(invalid_flags, expected_message, flags, tmp_path, capsys):
    assert main(["marginals", *flags, *invalid_flags]) == 2
    [error_line] = capsys.readouterr().err.splitlines()
    assert expected_message in error_line
    assert not (tmp_path / "out").exists()


def test_train_marginal_refuses_invalid_arguments():
    with pytest.raises(OptionError, match="not 'lstm'"):
        train_marginal("lstm", ROWS)
    with pytest.raises(OptionError, match="MarginalTrainingArguments"):
        train_marginal("rnn", ROWS, [], DualTrainingArguments())
    with pytest.raises(DataError, match="no rows"):
        train_marginal("rnn", [])


def test_train_marginal_keeps_the_weights_with_the_best_validation_loss():
    training_rows = ROWS[:2]
    validation_rows = ROWS[3:]
    best_model = train_tiny_marginal("rnn", training_rows, validation_rows, max_steps=30)
    last_model = train_tiny_marginal("rnn", training_rows, max_steps=30)
    best_score = compute_mean_log_probability(best_model, validation_rows)
    assert best_score > compute_mean_log_probability(last_model, validation_rows) + 1


@pytest.mark.parametrize("model_type", ["rnn", "made", "masked"])
def test_train_marginal_is_reproducible_and_removes_autocast(model_type, tmp_path):
    model = train_tiny_marginal(model_type, ROWS, max_steps=2, bf16=True)
    train_tiny_marginal(model_type, ROWS, max_steps=2, bf16=True).save_pretrained(tmp_path)
    loaded_model = AutoModel.from_pretrained(tmp_path)
    targets = model.get_targets(ROWS)
    torch.testing.assert_close(model.log_probabilities(targets), loaded_model.log_probabilities(targets))


@pytest.mark.parametrize(("row_count", "expected_epochs"), [(5000, 10), (96, 150)])
def test_resolve_defaults_uses_the_thesis_settings_with_more_epochs_for_few_rows(row_count, expected_epochs):
    args = MarginalTrainingArguments(seed=7).resolve_defaults(row_count, 3e-4, has_validation=True)
    assert (args.seed, args.learning_rate, args.num_train_epochs) == (7, 3e-4, expected_epochs)
