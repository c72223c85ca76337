"""A run that cannot fit in memory is refused from the model's configuration alone."""

import shlex
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config

from dualft import DualTrainingArguments, load_data
from dualft.cli.main import main
from dualft.errors import OptionError
from dualft.training.memory_estimation import check_memory
from tests.distributed_utils import REPOSITORY_ROOT
from tests.testing_utils import make_toy_rows, write_rows

GPT2_SIZES = {
    "small": {"n_layer": 12, "n_embd": 768, "n_head": 12},
    "medium": {"n_layer": 24, "n_embd": 1024, "n_head": 16},
    "large": {"n_layer": 36, "n_embd": 1280, "n_head": 20},
    "xl": {"n_layer": 48, "n_embd": 1600, "n_head": 25},
}
# The model directory has no weights, so a run that passes the memory check fails with this message.
PASSED_CHECK_MESSAGE = "cannot load the model"


@pytest.fixture
def get_training_error(tmp_path, capsys, monkeypatch):
    """Return a function that gives the error of `dualft train` for a GPT-2 size on a machine with so many GB."""

    def get_training_error(size, gigabytes, *flags, data="demo"):
        GPT2Config(**GPT2_SIZES[size]).save_pretrained(tmp_path)
        memory = SimpleNamespace(total=gigabytes * 1e9, available=gigabytes * 1e9)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        monkeypatch.setattr("dualft.training.memory_estimation._CGROUP_LIMIT_FILES", [tmp_path / "limit"])
        common_flags = [f"--model={tmp_path}", f"--data={data}", "--use_cpu", f"--output_dir={tmp_path / 'out'}"]
        assert main(["train", *common_flags, *flags]) == 2
        return capsys.readouterr().err.splitlines()[-1]

    return get_training_error


@pytest.mark.parametrize(("size", "gigabytes"), [("xl", 16), ("large", 12), ("medium", 5), ("small", 2.5)])
def test_suggested_flags_pass_the_memory_check(get_training_error, size, gigabytes):
    message = get_training_error(size, gigabytes)
    assert f"GB of memory, and has {gigabytes:.1f} GB" in message
    suggested_flags = shlex.split(message.partition("Pass ")[2].partition(". ")[0])
    assert PASSED_CHECK_MESSAGE in get_training_error(size, gigabytes, *suggested_flags)
    assert PASSED_CHECK_MESSAGE in get_training_error(size, gigabytes, "--memory_limit=100")


def test_container_limit_overrides_physical_memory(get_training_error, tmp_path):
    (tmp_path / "limit").write_text("8000000000\n")
    assert "and has 8.0 GB. Choose a smaller --model" in get_training_error("xl", 64)


@pytest.mark.parametrize("size", GPT2_SIZES)
@pytest.mark.parametrize("bf16", ["true", "false"])
def test_size_recipes_fit_in_16_gb(get_training_error, size, bf16, tmp_path):
    recipe_path = REPOSITORY_ROOT / "recipes" / "sizes" / f"{size}-co.yaml"
    rows_as_long_as_atis = [{"text": f"{number} " + "word " * 12, "intent": "a"} for number in range(200)]
    data_path = write_rows(tmp_path / "rows.jsonl", rows_as_long_as_atis)
    message = get_training_error(size, 16, "--config", str(recipe_path), f"--bf16={bf16}", data=data_path)
    assert PASSED_CHECK_MESSAGE in message


def test_frozen_and_half_precision_weights_require_less_memory(tmp_path):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(GPT2Config(n_layer=4, n_embd=512, n_head=4, vocab_size=500))
    model.to_empty(device="cpu")
    rows = load_data(make_toy_rows(2)).rows
    args = DualTrainingArguments(str(tmp_path), memory_limit=0.85, per_device_train_batch_size=16, bf16=False)
    with pytest.raises(OptionError, match="GB of memory"):
        check_memory(model, rows, args)
    check_memory(model.bfloat16(), rows, args)
    model.float().transformer.h.requires_grad_(False)
    check_memory(model, rows, args)
