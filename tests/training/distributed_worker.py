"""One rank of `test_distributed.py`. It runs several recipes, since starting a process costs more than they do.

Usage: distributed_worker.py EVENT_DIRECTORY RUNS, where RUNS is a JSON list of [recipe, flag, ...]. Each rank records
whether it trained a sharded model, and whether it saved one, as empty files in EVENT_DIRECTORY.

accelerate enables FSDP only on GPUs. torch's FSDP also runs on a CPU, so this script makes accelerate use it, except
in a run with the flag `--expect_fsdp_refusal`, which must exit with status 2.
"""

import json
import os
import runpy
import sys
from pathlib import Path

from accelerate import DistributedType, PartialState
from accelerate.state import AcceleratorState
from torch.distributed.tensor import DTensor
from transformers import PreTrainedTokenizerBase

from dualft import DualTrainer

REFUSAL_FLAG = "--expect_fsdp_refusal"
event_directory = Path(sys.argv[1])
runs = json.loads(sys.argv[2])
original_state_init = AcceleratorState.__init__
original_save_pretrained = PreTrainedTokenizerBase.save_pretrained
original_training_step = DualTrainer.training_step


def record_event(name):
    (event_directory / f"{os.environ['RANK']} {name}").touch()


def init_state_with_fsdp(self, *args, fsdp_plugin=None, **kwargs):
    original_state_init(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin:
        self.distributed_type = DistributedType.FSDP
        self.fsdp_plugin = fsdp_plugin
        PartialState._shared_state["distributed_type"] = DistributedType.FSDP


def record_save_pretrained(self, *args, **kwargs):
    record_event("saved")
    return original_save_pretrained(self, *args, **kwargs)


def record_training_step(self, model, *args, **kwargs):
    is_sharded = any(isinstance(parameter, DTensor) for parameter in model.parameters())
    record_event("sharded" if is_sharded else "unsharded")
    return original_training_step(self, model, *args, **kwargs)


def run_recipe(arguments):
    sys.argv = arguments
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as exit_request:
        return exit_request.code
    return 0


PreTrainedTokenizerBase.save_pretrained = record_save_pretrained
DualTrainer.training_step = record_training_step
for run in runs:
    expects_refusal = REFUSAL_FLAG in run
    AcceleratorState.__init__ = original_state_init if expects_refusal else init_state_with_fsdp
    status = run_recipe([argument for argument in run if argument != REFUSAL_FLAG])
    assert status == (2 if expects_refusal else 0), run
