"""Storage of float32 weights as float16, which has three more mantissa bits than bfloat16.

Saving never changes a weight. Training rounds the weights in memory before it tunes and evaluates the model, and a
save uses float16 where that is lossless. The config still declares float32, which is the dtype that loading restores.
"""

import torch
from torch import Tensor, nn


@torch.no_grad()
def round_to_float16(model: nn.Module) -> None:
    """Round the float32 parameters of `model` in place, unless one of them exceeds the range of float16."""
    parameters = [parameter for parameter in model.parameters() if parameter.dtype == torch.float32]
    shards = [parameter.to_local() if hasattr(parameter, "to_local") else parameter for parameter in parameters]
    if all(shard.half().isfinite().all() for shard in shards):
        for shard in shards:
            shard.copy_(shard.half())


@torch.no_grad()
def build_compact_state_dict(model: nn.Module) -> dict[str, Tensor] | None:
    """Return the state dict in float16, or None if a parameter would change. Other buffers keep their dtype."""
    if not all(_is_exact_in_float16(parameter) for parameter in model.parameters()):
        return None
    state_dict = model.state_dict(keep_vars=True)
    # Tied weights must remain one tensor, so that `save_pretrained` writes them once.
    compact_tensors = {
        tensor: tensor.half() if _is_exact_in_float16(tensor) else tensor for tensor in set(state_dict.values())
    }
    return {key: compact_tensors[tensor] for key, tensor in state_dict.items()}


def _is_exact_in_float16(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float32 and not tensor.is_meta and torch.equal(tensor.half().float(), tensor)
