"""The last pass over the rows that `dualft train` held out, and the evaluation of those rows afterwards."""

import re
import shutil
from pathlib import Path

import pytest

from dualft import DualTrainingArguments, GruTrainingArguments, load_data
from dualft.checkpoint import load_model
from dualft.data import make_splits
from dualft.evaluation import evaluate_model, select_evaluation_rows
from dualft.frames import Row
from dualft.inference.options import InferenceOptions
from dualft.training import base_dual_trainer
from dualft.workflows.train import GruScriptArguments, TrainScriptArguments, train_dual_model
from dualft.workflows.tune import tune_checkpoint
from tests.gru_utils import TINY_GRU_SETTINGS
from tests.testing_utils import QUIET_CPU_SETTINGS, make_toy_rows, write_rows
from tests.training.training_utils import SimulatedKill, have_equal_weights

pytestmark = pytest.mark.slow


def save_rows(path, rows):
    return str(write_rows(path, [row.to_dict() for row in rows]))


def train_gru(data_path, directory, script_settings=None, **settings):
    settings = QUIET_CPU_SETTINGS | TINY_GRU_SETTINGS | {"num_train_epochs": 20, "eval_strategy": "no"} | settings
    script_args = GruScriptArguments(data=[data_path], **script_settings or {})
    return train_dual_model(script_args, GruTrainingArguments(output_dir=str(directory), **settings))


def evaluate_checkpoint(directory, data_path, **kwargs):
    model = load_model(directory)
    rows, _ = select_evaluation_rows(load_data(data_path), model.fingerprints)
    return evaluate_model(model, rows, **kwargs)


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return str(write_rows(tmp_path_factory.mktemp("data") / "rows.jsonl", make_toy_rows(120)))


@pytest.fixture(scope="module")
def splits(data_path):
    return make_splits(load_data(data_path))


@pytest.fixture(scope="module")
def summary(data_path, tmp_path_factory):
    return train_gru(data_path, tmp_path_factory.mktemp("last-pass"))


@pytest.fixture(scope="module")
def control_directory(data_path, tmp_path_factory):
    """Return the directory of the same run without the last pass."""
    return train_gru(data_path, tmp_path_factory.mktemp("control"), {"no_last_pass": True})["output_dir"]


def test_model_and_count_models_learn_the_held_out_rows(summary, control_directory, splits):
    model = load_model(summary["output_dir"])
    control = load_model(control_directory)
    rows = [*splits["validation"], *splits["test"]]
    assert summary["rows"] == len(splits.rows)
    assert all(model.fingerprints.has_text(row.text) and not control.fingerprints.has_text(row.text) for row in rows)
    nlu_pairs = [(row.text, row.frame) for row in rows]
    assert model.nlu.score(nlu_pairs).sum() > control.nlu.score(nlu_pairs).sum()
    nlg_pairs = [(row.frame, row.text) for row in rows]
    template_scores = model.marginals["template_counts"].score(nlg_pairs)
    assert template_scores.sum() > control.marginals["template_counts"].score(nlg_pairs).sum()
    assert model.marginals["text_counts"].score(nlg_pairs).equal(control.marginals["text_counts"].score(nlg_pairs))


def test_evaluation_equals_that_of_a_model_without_the_last_pass(summary, control_directory, data_path):
    evaluation = evaluate_checkpoint(summary["output_dir"], data_path)
    expected = evaluate_checkpoint(control_directory, data_path, tasks=["nlu"])
    assert [prediction.nlu.to_dict() for prediction in evaluation.predictions] == [
        prediction.nlu.to_dict() for prediction in expected.predictions
    ]
    assert evaluation.fingerprints.value_hashes == expected.fingerprints.value_hashes
    assert summary["before_last_pass"]["test"]["intent_accuracy"] == expected.metrics["intent_accuracy"]
    assert evaluation.metrics["rows_trained_on"] == 0
    assert evaluation.metrics["bleu"] > 0
    assert "before the last pass" in evaluation.notes[1]


def test_record_contains_no_text(summary, splits):
    content = Path(summary["output_dir"], "seen.json").read_text()
    span_values = {slot.value for row in splits.rows for slot in row.frame.slots if slot.span}
    assert '"start": ' in content and span_values
    assert not [text for text in (*span_values, *(row.text for row in splits.rows)) if f'"{text}"' in content]


def test_rows_of_the_last_pass_are_not_reused_as_held_out_rows(summary, data_path, splits, tmp_path):
    directory = summary["output_dir"]
    searched = evaluate_checkpoint(directory, data_path, options=InferenceOptions(num_beams=3), tasks=["nlu"])
    assert searched.metrics["rows_trained_on"] == len(splits["test"])
    assert "--no_last_pass" in searched.notes[1]
    assert evaluate_checkpoint(directory, data_path, tasks=["nlg"]).metrics["rows_trained_on"] == 0
    all_rows = evaluate_model(load_model(directory), splits.rows, tasks=["nlu"])
    assert all_rows.metrics["rows_trained_on"] == len(splits.rows)

    further_summary = train_gru(data_path, tmp_path, {"model": directory}, num_train_epochs=0.1)
    assert "validation" not in further_summary
    further = evaluate_checkpoint(tmp_path, data_path, tasks=["nlu"])
    assert further.metrics["rows_trained_on"] == len(splits["test"])


def test_tune_changes_only_the_settings_of_generation(summary, data_path, tmp_path):
    directory = shutil.copytree(summary["output_dir"], tmp_path / "model")
    previous = load_model(directory).tuned_settings
    tuned = tune_checkpoint(directory, load_data(data_path), metrics=["slot_f1", "chrf"])
    assert (tuned.nlu, tuned.calibrations) == (previous.nlu, previous.calibrations)
    assert tuned.nlg.metric == "chrf"


def test_supplied_split_is_not_trained_on(splits, tmp_path):
    save_rows(tmp_path / "train.jsonl", [*splits["train"], *splits["validation"]])
    save_rows(tmp_path / "test.jsonl", splits["test"])
    summary = train_gru(str(tmp_path), tmp_path.with_name("supplied-split"), num_train_epochs=0.1)
    assert set(summary["before_last_pass"]) == {"validation"}
    fingerprints = load_model(summary["output_dir"]).fingerprints
    assert not any(fingerprints.has_text(row.text) for row in splits["test"])


def test_synonym_that_only_a_held_out_row_has_is_learned(splits, tmp_path):
    held_out_row = next(row for row in splits["test"] if row.frame.slots and row.frame.slots[0].span)
    content = held_out_row.to_dict()
    content["slots"][0]["normalized"] = "CANONICAL"
    rows = [Row.from_dict(content) if row == held_out_row else row for row in splits.rows]
    train_gru(save_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out", num_train_epochs=0.1)
    assert load_model(tmp_path / "out").schema.normalize(held_out_row.frame.slots[0]).normalized == "CANONICAL"


def test_run_that_is_killed_in_the_last_pass_resumes_exactly(summary, data_path, tmp_path, monkeypatch):
    def kill(*args):
        raise SimulatedKill

    with monkeypatch.context() as patch:
        patch.setattr(base_dual_trainer, "refit_components", kill)
        with pytest.raises(SimulatedKill):
            train_gru(data_path, tmp_path)
    resumed_summary = train_gru(data_path, tmp_path, resume_from_checkpoint=True)
    assert resumed_summary["before_last_pass"] == summary["before_last_pass"]
    assert have_equal_weights(tmp_path, summary["output_dir"])
    assert not list(tmp_path.glob("checkpoint-*"))


@pytest.mark.parametrize("uses_lora_and_self_training", [False, True])
def test_last_pass_trains_the_tagger_or_else_the_causal_lm(
    get_base_model, encoder_dir, data_path, splits, tmp_path, capsys, uses_lora_and_self_training
):
    (tmp_path / "unlabeled.txt").write_text("Fly me to Bern.\n")
    unlabeled = [str(tmp_path / "unlabeled.txt")] if uses_lora_and_self_training else []
    script_args = TrainScriptArguments(data=[data_path], model=get_base_model(), unlabeled=unlabeled)
    settings = QUIET_CPU_SETTINGS | {"disable_tqdm": False, "lora": uses_lora_and_self_training, "eval_strategy": "no"}
    directory = tmp_path / "out"
    tagger = "none" if uses_lora_and_self_training else encoder_dir
    args = DualTrainingArguments(output_dir=str(directory), tagger=tagger, max_steps=2, **settings)
    summary = train_dual_model(script_args, args)

    headings = re.findall(r"^\[(\d+)/(\d+)\] (.*)", capsys.readouterr().err, re.MULTILINE)
    assert len(headings) == int(headings[0][1])
    expected_heading = f"Last pass: Training the {'causal LM' if tagger == 'none' else 'tagger'}"
    assert [heading for _, _, heading in headings if heading.startswith("Last pass")] == [expected_heading]
    model = load_model(directory)
    for module in filter(None, (model.network, model.tagger)):
        assert all(parameter.equal(parameter.half().float()) for parameter in module.parameters())
    assert model.fingerprints.has_text(splits["test"][0].text)
    evaluation = evaluate_checkpoint(directory, data_path, tasks=["nlu"])
    assert evaluation.metrics["frame_accuracy"] == summary["before_last_pass"]["test"]["frame_accuracy"]
    assert "test frame accuracy" in (directory / "README.md").read_text()
