"""Weights of checkpoint format 1 load under the current module names, and no weight is ever skipped."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel

import dualft.models.discriminators
import dualft.models.encoder_tagger
import dualft.models.gru
import dualft.models.marginals  # noqa: F401
from dualft.errors import CheckpointError

CHECKPOINTS_DIRECTORY = Path(__file__).parents[1] / "regression" / "format_1"
MODEL_NAMES = [
    "gru_tagger",
    "gru_multilabel",
    "causal_tagger/parts/tagger",
    "marginals/rnn",
    "marginals/masked",
    "cooperative/parts/relevance",
    "cooperative/parts/repetition",
    "cooperative/parts/style",
]


def get_sorted_contents(weights):
    return sorted(tensor.numpy().tobytes() for tensor in weights.values())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_auto_model_loads_every_format_1_weight_and_saves_it_under_its_current_key(tmp_path, name):
    stored_weights = load_file(CHECKPOINTS_DIRECTORY / name / "model.safetensors")
    model = AutoModel.from_pretrained(CHECKPOINTS_DIRECTORY / name)
    assert model.state_dict().keys() != stored_weights.keys()
    assert get_sorted_contents(model.state_dict()) == get_sorted_contents(stored_weights)

    model.save_pretrained(tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(AutoModel.from_pretrained(tmp_path).state_dict(), model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_load_state_dict_accepts_format_1_keys_as_resuming_requires(name):
    expected = AutoModel.from_pretrained(CHECKPOINTS_DIRECTORY / name)
    model = type(expected)(expected.config)
    # This is the call with which Trainer resumes from a step checkpoint.
    result = model.load_state_dict(load_file(CHECKPOINTS_DIRECTORY / name / "model.safetensors"), False)
    assert (result.missing_keys, result.unexpected_keys) == ([], [])
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_auto_model_rejects_a_missing_weight(tmp_path):
    directory = shutil.copytree(CHECKPOINTS_DIRECTORY / "gru_tagger", tmp_path / "model")
    weights = load_file(directory / "model.safetensors")
    del weights["nlg.goes_on.bias"]
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    with pytest.raises(CheckpointError, match=r"no weights for nlg\.continuation_head\.bias"):
        AutoModel.from_pretrained(directory)
