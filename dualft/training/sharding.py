"""FSDP support: each process trains a shard of every weight, but validation and saving require the whole model."""

import copy
import math

import torch
from accelerate import Accelerator, DistributedType
from torch import Tensor
from transformers import PreTrainedModel

from dualft.errors import OptionError


def get_local_rows(table: Tensor, row_indices: Tensor) -> tuple[Tensor, Tensor]:
    """Return this process's shard of `table`, and the local indices of those of `row_indices` that it holds."""
    mesh = getattr(table, "device_mesh", None)
    if mesh is None:
        return table.data, row_indices
    shard = table.data.to_local()  # type: ignore[attr-defined]
    # FSDP splits the first dimension as `torch.chunk` does, over the last dimension of the mesh.
    shard_dimension = mesh.ndim - 1
    rows_per_shard = math.ceil(len(table) / mesh.size(shard_dimension))
    local_indices = row_indices - mesh.get_local_rank(shard_dimension) * rows_per_shard
    is_local = (local_indices >= 0) & (local_indices < len(shard))
    return shard, local_indices[is_local]


class FsdpModelGatherer:
    """Gathers sharded weights into an unsharded copy of the model, which it keeps in host memory."""

    def __init__(self, model: PreTrainedModel, accelerator: Accelerator) -> None:
        from torch.distributed.fsdp import MixedPrecisionPolicy

        if accelerator.distributed_type != DistributedType.FSDP:
            raise OptionError("fsdp requires several GPUs. On a CPU, launch with recipes/accelerate/ddp.yaml.")
        if not accelerator.is_fsdp2:
            raise OptionError("FSDP version 1 is not supported. Set fsdp_version to 2.")
        # accelerate's policy would round the logits to bfloat16, where GPT-2's move in steps of 0.5. Autocast does not.
        accelerator.state.fsdp_plugin.mixed_precision_policy = MixedPrecisionPolicy()
        self.unsharded_model = copy.deepcopy(model).cpu()

    @torch.no_grad()
    def gather_weights(self, sharded_model: PreTrainedModel) -> PreTrainedModel:
        """Return the unsharded model with the weights of `sharded_model`. All processes must call this together."""
        unsharded_tensors = self.unsharded_model.state_dict()
        for name, tensor in sharded_model.state_dict().items():
            unsharded_tensors[name].copy_(tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor)
        return self.unsharded_model
