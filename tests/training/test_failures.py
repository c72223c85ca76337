"""A run that fails reports its cause, and keeps both the trained weights and the previous model."""

import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from filelock import FileLock
from transformers import TrainerCallback

from dualft import load_model
from dualft.cli.main import main
from dualft.errors import CheckpointError, DataError, DualftError, OptionError
from dualft.training.run_directory import LOCK_FILE
from tests.gru_utils import train_gru_model
from tests.testing_utils import make_causal_trainer, make_toy_rows, train_causal_model
from tests.training.training_utils import have_equal_weights, load_weights

ROWS = make_toy_rows(20)
# An epoch has 4 steps, so the last step is in the middle of the second epoch.
SETTINGS = {"max_steps": 6, "save_steps": 3, "per_device_train_batch_size": 8, "no_tuning": True}


@pytest.fixture(scope="module")
def finished_run(get_base_model, tmp_path_factory):
    return train_causal_model(get_base_model(), tmp_path_factory.mktemp("run"), ROWS, **SETTINGS)


@pytest.fixture
def run_directory(finished_run, tmp_path):
    """A writable copy of `finished_run`."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def train_again(get_base_model, run_directory):
    def train_again(**settings):
        train_causal_model(get_base_model(), run_directory, ROWS, **settings)

    return train_again


@contextmanager
def limit_file_size(byte_count):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_resuming_at_the_last_step_takes_no_step(get_base_model, finished_run, run_directory):
    trainer = make_causal_trainer(get_base_model(), run_directory, ROWS, **SETTINGS)
    assert trainer.train(resume_from_checkpoint=True).global_step == 6
    trainer.save_model()
    assert have_equal_weights(finished_run, run_directory)


@pytest.mark.parametrize("damage_file", [Path.unlink, truncate_file])
@pytest.mark.parametrize("file_name", ["optimizer.pt", "scheduler.pt", "rng_state.pth", "model.safetensors"])
def test_damaged_checkpoint_is_refused_by_file_name(get_base_model, run_directory, damage_file, file_name):
    damage_file(run_directory / "checkpoint-3" / file_name)
    trainer = make_causal_trainer(get_base_model(), run_directory, ROWS, **SETTINGS)
    with pytest.raises(CheckpointError, match=f"checkpoint-3: {file_name} is"):
        trainer.train(run_directory / "checkpoint-3")


def test_resuming_skips_a_damaged_checkpoint(train_again, finished_run, run_directory, caplog):
    truncate_file(run_directory / "checkpoint-6" / "optimizer.pt")
    (run_directory / "model.safetensors").unlink()
    train_again(resume_from_checkpoint=True, **SETTINGS)
    assert have_equal_weights(finished_run, run_directory)
    assert "optimizer.pt is truncated" in caplog.text


def test_resuming_refuses_another_learning_rate(train_again):
    with pytest.raises(CheckpointError, match="differs from this one in learning_rate"):
        train_again(resume_from_checkpoint=True, learning_rate=0.5, **SETTINGS)


@pytest.mark.parametrize(("save_strategy", "size_factor"), [("no", 0.05), ("steps", 0.05), ("steps", 1.5)])
def test_failed_write_keeps_the_previous_model(train_again, finished_run, run_directory, save_strategy, size_factor):
    """The optimizer state is twice as large as the weights, so a factor of 1.5 fails in `torch.save`."""
    byte_count = int(size_factor * (run_directory / "model.safetensors").stat().st_size)
    with pytest.raises(CheckpointError, match=f"cannot save the model in {run_directory}"), limit_file_size(byte_count):
        train_again(max_steps=1, no_tuning=True, overwrite_output_dir=True, save_strategy=save_strategy)
    assert have_equal_weights(finished_run, run_directory)


def test_diverged_run_keeps_the_previous_model(train_again, finished_run, run_directory):
    with pytest.raises(OptionError, match=r"diverged.*learning_rate"):
        train_again(learning_rate=1e30, overwrite_output_dir=True, **SETTINGS)
    assert have_equal_weights(finished_run, run_directory)


@pytest.mark.parametrize("error", [DataError("bad row"), RuntimeError("out of memory")], ids=str)
def test_failed_tuning_saves_the_weights_beside_the_previous_model(
    get_base_model, finished_run, run_directory, monkeypatch, error
):
    def raise_error(*args, **kwargs):
        raise error

    monkeypatch.setattr("dualft.training.post_training.tune_inference_settings", raise_error)
    trainer = make_causal_trainer(get_base_model(), run_directory, ROWS, max_steps=2, overwrite_output_dir=True)
    untuned_directory = run_directory / "untuned-1"
    with pytest.raises(DualftError, match=f"tuning failed: {error}.*{untuned_directory}"):
        trainer.train()
    assert have_equal_weights(finished_run, run_directory)
    trained_weights = trainer.model.state_dict()
    assert all(weight.equal(trained_weights[name]) for name, weight in load_weights(untuned_directory).items())
    assert load_model(untuned_directory).nlu is not None


def test_further_training_that_cannot_be_tuned_is_refused_before_the_first_step(finished_run, tmp_path):
    trainer = make_causal_trainer(finished_run, tmp_path, [{"text": "Thanks!", "intent": "thanks"}], max_steps=1)
    with pytest.raises(DataError, match="--no_tuning"):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.parametrize("command", ["train", "gru", "marginals"])
def test_locked_output_directory_is_refused_before_the_data_is_read(command, tmp_path, capsys):
    with FileLock(tmp_path / LOCK_FILE):
        assert main([command, "--data", str(tmp_path / "absent.jsonl"), "--output_dir", str(tmp_path)]) == 2
    assert "another run is using output_dir" in capsys.readouterr().err


def test_lock_is_held_during_training_and_removed_afterwards(tmp_path):
    class LockProbe(TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            with pytest.raises(TimeoutError):
                FileLock(tmp_path / LOCK_FILE, blocking=False).acquire()

    train_gru_model(tmp_path, ROWS, max_steps=1, no_tuning=True, callbacks=[LockProbe()])
    assert not (tmp_path / LOCK_FILE).exists()
