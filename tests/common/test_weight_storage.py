"""Deferred loading of the causal LM, and storage of weights as float16."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, pipeline

from dualft import DualTrainer, DualTrainingArguments
from dualft.checkpoint import DualModel, deferred_network
from dualft.errors import CheckpointError
from tests.testing_utils import make_toy_rows


@pytest.fixture
def checkpoint_dir(get_checkpoint):
    return get_checkpoint("causal")


@pytest.fixture
def directory(checkpoint_dir, tmp_path):
    return shutil.copytree(checkpoint_dir, tmp_path / "model")


@pytest.fixture
def load_calls(monkeypatch):
    """Return a list that gains an item whenever the weights of a deferred network are read."""
    calls = []
    load_network = deferred_network.load_network_from_tensors

    def record_call(architecture, tensors):
        calls.append(architecture.name_or_path)
        return load_network(architecture, tensors)

    monkeypatch.setattr(deferred_network, "load_network_from_tensors", record_call)
    return calls


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def get_stored_dtypes(directory):
    return {tensor.dtype for tensor in load_file(directory / "model.safetensors").values()}


def save_zeroed_model(source_directory, output_directory):
    model = DualModel.from_pretrained(source_directory)
    for parameter in model.network.parameters():
        torch.nn.init.zeros_(parameter)
    model.save_pretrained(output_directory, overwrite_output_dir=True)


def train_model(base_model, output_directory, **settings):
    args = DualTrainingArguments(output_dir=str(output_directory), max_steps=2, no_tuning=True, **settings)
    trainer = DualTrainer(base_model, args, train_dataset=make_toy_rows(20))
    trainer.train()
    trainer.save_model()
    return trainer


def test_weights_are_read_once_and_only_when_required(checkpoint_dir, load_calls):
    nlu = pipeline("dual-nlu", model=checkpoint_dir, dtype=torch.float32)
    model = nlu.dual_model.to("cpu")
    assert "GPT2LMHeadModel" in repr(model)
    assert load_calls == []
    with ThreadPoolExecutor(4) as executor:
        networks = list(executor.map(lambda _: model.network, range(4)))
    assert load_calls == [checkpoint_dir]
    assert all(network is nlu.model for network in (*networks, replace(model).network))
    assert_equal_weights(nlu.model, AutoModelForCausalLM.from_pretrained(checkpoint_dir))


def test_cascade_reads_the_weights_at_its_first_verification(get_checkpoint, load_calls):
    directory = get_checkpoint("tagged")
    load_calls.clear()
    nlu = pipeline("dual-nlu", model=directory)
    assert nlu("Fly from Rome to Oslo.")["frame"] == "[flight; from: Rome; to: Oslo;]"
    assert load_calls == []
    nlu("Fly from Rome to Oslo.", rerank=True)
    assert load_calls == [directory]


def test_warm_up_reads_the_weights(checkpoint_dir, load_calls):
    DualModel.from_pretrained(checkpoint_dir).warm_up()
    assert load_calls == [checkpoint_dir]


def test_device_applies_to_weights_that_are_read_later(checkpoint_dir):
    model = DualModel.from_pretrained(checkpoint_dir).to("meta")
    assert model.device.type == "meta"
    assert model.network.device.type == "meta"


def test_truncated_weights_fail_at_load(directory):
    path = directory / "model.safetensors"
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(CheckpointError, match="cannot load"):
        DualModel.from_pretrained(directory)


def test_replacing_or_deleting_the_checkpoint_does_not_affect_a_loaded_model(checkpoint_dir, directory):
    expected = AutoModelForCausalLM.from_pretrained(checkpoint_dir)
    models = [DualModel.from_pretrained(directory) for _ in range(2)]
    save_zeroed_model(directory, directory)
    assert_equal_weights(models[0].network, expected)
    shutil.rmtree(directory)
    assert_equal_weights(pickle.loads(pickle.dumps(models[1])).network, expected)


def test_overwriting_the_weights_in_place_raises_checkpoint_error(directory, tmp_path):
    nlu = pipeline("dual-nlu", model=directory)
    save_zeroed_model(directory, tmp_path / "other")
    shutil.copyfile(tmp_path / "other" / "model.safetensors", directory / "model.safetensors")
    with pytest.raises(CheckpointError, match="overwritten after the model was loaded"):
        nlu("Fly to Oslo.")


@pytest.mark.parametrize(("save_float32", "expected_dtype"), [(False, torch.float16), (True, torch.float32)])
def test_saved_weights_equal_the_trained_ones(get_base_model, encoder_dir, tmp_path, save_float32, expected_dtype):
    trainer = train_model(get_base_model(), tmp_path, tagger=encoder_dir, save_float32=save_float32, save_steps=2)
    assert get_stored_dtypes(tmp_path) == {expected_dtype}
    assert get_stored_dtypes(tmp_path / "checkpoint-2") == {torch.float32}
    (tagger_directory,) = tmp_path.glob("parts/*tagger")
    assert expected_dtype in get_stored_dtypes(tagger_directory)
    assert "lm_head.weight" not in load_file(tmp_path / "model.safetensors")

    model = DualModel.from_pretrained(tmp_path)
    assert_equal_weights(model.tagger, trainer.dual_model.tagger)
    assert_equal_weights(model.network, trainer.model)
    assert_equal_weights(AutoModelForCausalLM.from_pretrained(tmp_path), trainer.model)
    model.save_pretrained(tmp_path, overwrite_output_dir=True)
    assert get_stored_dtypes(tmp_path) == {expected_dtype}


def test_merged_lora_weights_are_rounded_and_the_adapter_is_not(get_base_model, tmp_path):
    trainer = train_model(get_base_model("llama"), tmp_path, lora=True)
    assert get_stored_dtypes(tmp_path) == {torch.float16}
    adapter_tensors = load_file(tmp_path / "adapter" / "adapter_model.safetensors")
    assert {tensor.dtype for tensor in adapter_tensors.values()} == {torch.float32}
    expected = trainer.model.merge_and_unload().half().float()
    assert_equal_weights(DualModel.from_pretrained(tmp_path).network, expected)


def test_weights_beyond_the_range_of_float16_are_saved_as_float32(get_base_model, tmp_path):
    network = AutoModelForCausalLM.from_pretrained(get_base_model())
    with torch.no_grad():
        network.transformer.wpe.weight[-1, 0] = 1e5
    trainer = train_model(network, tmp_path)
    assert get_stored_dtypes(tmp_path) == {torch.float32}
    assert_equal_weights(DualModel.from_pretrained(tmp_path).network, trainer.model)
