"""Runs are reproducible, resume exactly, and never replace a model without consent."""

import functools
import multiprocessing
import shutil
from pathlib import Path

import pytest
from transformers import pipeline

from dualft.errors import CheckpointError
from tests.gru_utils import train_gru_model
from tests.testing_utils import make_causal_trainer, make_toy_rows, train_causal_model
from tests.training.training_utils import KillAtStep, SimulatedKill, have_equal_weights

ROWS = make_toy_rows(40)
SAVE_STEPS = 3
SETTINGS = {"num_train_epochs": 4, "save_steps": SAVE_STEPS, "dropout": 0.1, "no_tuning": True}
ONE_STEP_SETTINGS = {"max_steps": 1, "no_tuning": True}


@pytest.fixture
def train_model(get_base_model):
    def train_model(output_directory, rows=ROWS, **settings):
        return train_causal_model(get_base_model(), output_directory, rows, **settings)

    return train_model


@pytest.fixture(scope="module")
def get_uninterrupted_run(get_base_model, tmp_path_factory):
    @functools.cache
    def get_uninterrupted_run(lora):
        return train_causal_model(get_base_model(), tmp_path_factory.mktemp("run"), ROWS, lora=lora, **SETTINGS)

    return get_uninterrupted_run


def test_another_seed_gives_other_weights(train_model, get_uninterrupted_run, tmp_path):
    assert not have_equal_weights(get_uninterrupted_run(False), train_model(tmp_path, seed=1, **SETTINGS))


@pytest.mark.parametrize(("step", "lora"), [(7, False), (13, False), (10, True)])
def test_resumed_run_equals_uninterrupted_run(train_model, get_uninterrupted_run, tmp_path, step, lora):
    with pytest.raises(SimulatedKill):
        train_model(tmp_path, callbacks=[KillAtStep(step)], lora=lora, **SETTINGS)
    incomplete_checkpoint = tmp_path / f"checkpoint-{(step // SAVE_STEPS + 1) * SAVE_STEPS}"
    incomplete_checkpoint.mkdir()
    (incomplete_checkpoint / "trainer_state.json").write_text('{"global_st')
    train_model(tmp_path, lora=lora, resume_from_checkpoint=True, **SETTINGS)
    assert have_equal_weights(get_uninterrupted_run(lora), tmp_path)


def test_unfinished_run_is_neither_replaced_nor_resumed_with_other_settings(train_model, tmp_path):
    with pytest.raises(SimulatedKill):
        train_model(tmp_path, callbacks=[KillAtStep(4)], **SETTINGS)
    with pytest.raises(CheckpointError, match="unfinished run"):
        train_model(tmp_path)
    with pytest.raises(CheckpointError, match=r"differs from this one in data\."):
        train_model(tmp_path, ROWS[::-1], resume_from_checkpoint=True)
    with pytest.raises(CheckpointError, match="in seed, lora"):
        train_model(tmp_path, resume_from_checkpoint=True, seed=1, lora=True)
    with pytest.raises(CheckpointError, match="would delete"):
        train_causal_model(str(tmp_path / "checkpoint-3"), tmp_path, ROWS, overwrite_output_dir=True)
    assert pipeline("dual-nlu", model=tmp_path / "checkpoint-3")("Fly to Oslo.")["intent"]


def test_resume_requires_a_checkpoint(train_model, tmp_path):
    with pytest.raises(CheckpointError, match="no complete checkpoint"):
        train_model(tmp_path, resume_from_checkpoint=True)


def test_step_checkpoints_are_kept_only_if_configured(train_model, tmp_path):
    train_model(tmp_path / "default", max_steps=4, no_tuning=True)
    train_model(tmp_path / "configured", max_steps=4, no_tuning=True, save_steps=2)
    checkpoints = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/checkpoint-*"))
    assert checkpoints == ["configured/checkpoint-2", "configured/checkpoint-4"]


def test_model_is_replaced_only_on_request_and_then_completely(train_model, get_base_model, tmp_path):
    train_model(tmp_path, lora=True, **ONE_STEP_SETTINGS)
    (tmp_path / "notes.txt").write_text("user file")
    with pytest.raises(CheckpointError, match="already holds a model"):
        train_model(tmp_path, **ONE_STEP_SETTINGS)
    with pytest.raises(CheckpointError, match="already holds a model"):
        make_causal_trainer(get_base_model(), tmp_path / "other", ROWS).save_model(tmp_path)
    train_model(tmp_path, overwrite_output_dir=True, **ONE_STEP_SETTINGS)
    assert not (tmp_path / "adapter").exists()
    assert (tmp_path / "notes.txt").read_text() == "user file"


def test_user_readme_is_not_replaced(train_model, tmp_path):
    (tmp_path / "README.md").write_text("user file")
    with pytest.raises(CheckpointError, match=r"already holds README\.md"):
        train_model(tmp_path, **ONE_STEP_SETTINGS)


@pytest.mark.parametrize(
    ("path_method", "successful_call_count", "expected_intent"),
    [("write_text", 1, "flight"), ("replace", 0, "new"), ("replace", 3, "new")],
)
def test_interrupted_save_leaves_the_old_or_the_new_model(
    get_base_model, checkpoint_dir, tmp_path, monkeypatch, path_method, successful_call_count, expected_intent
):
    directory = shutil.copytree(checkpoint_dir, tmp_path / "model")
    rows = [{"text": "Hello.", "intent": "new"}]
    trainer = make_causal_trainer(get_base_model(), directory, rows, overwrite_output_dir=True)
    original_method = getattr(Path, path_method)
    calls = []

    def call_or_kill(*args, **kwargs):
        calls.append(args)
        if len(calls) > successful_call_count:
            raise SimulatedKill
        return original_method(*args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(Path, path_method, call_or_kill)
        trainer.save_model()
    assert pipeline("dual-nlu", model=directory)("Fly to Oslo.")["intent"] == expected_intent


def test_user_directory_named_like_a_checkpoint_is_kept(train_model, get_base_model, tmp_path):
    trainer = make_causal_trainer(get_base_model(), tmp_path, ROWS, max_steps=2, no_tuning=True)
    trainer.train()
    trainer.save_model(tmp_path / "checkpoint-1")
    with pytest.raises(CheckpointError, match="would delete"):
        train_model(tmp_path, overwrite_output_dir=True)
    assert (tmp_path / "checkpoint-1" / "model.safetensors").exists()


@pytest.mark.slow
def test_persistent_forkserver_workers_do_not_change_the_weights(train_model, tmp_path):
    """Dropout is off, because torch draws a seed for each new worker, which shifts the random state."""
    multiprocessing.set_forkserver_preload(["dualft.training"])  # Otherwise, every worker imports torch again.
    settings = {"num_train_epochs": 2, "no_tuning": True}
    worker_settings = {
        "dataloader_num_workers": 1,
        "dataloader_persistent_workers": True,
        "dataloader_multiprocessing_context": "forkserver",
    }
    train_functions = {"causal": train_model, "gru": functools.partial(train_gru_model, word_dropout=0)}
    for family, train_function in train_functions.items():
        without_workers = train_function(tmp_path / family, ROWS, **settings)
        with_workers = train_function(tmp_path / f"{family}-workers", ROWS, **settings | worker_settings)
        assert have_equal_weights(without_workers, with_workers), family


@pytest.mark.parametrize(
    "settings", [{}, {"save_total_limit": 2}, {"save_steps": 4}, {"eval_strategy": "epoch"}], ids=str
)
def test_validation_scores_describe_the_loaded_best_model(get_base_model, tmp_path, settings):
    """The highest loss counts as best, so that the best model is the first and not the last."""
    selection = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = make_causal_trainer(
        get_base_model(),
        tmp_path,
        ROWS,
        ROWS[:10],
        num_train_epochs=3,
        no_tuning=True,
        save_float32=True,
        **selection | settings,
    )
    trainer.train()
    losses = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    trainer.evaluate(ROWS[:3])
    assert trainer.validation_scores["loss"] == losses[0] > losses[1]
