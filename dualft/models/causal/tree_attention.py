"""Attention over a prefix tree, registered with transformers' `AttentionInterface` for backend-compatible models.

The model receives the nodes of the tree as one row, so its linear layers process no padding. Dense attention would be
quadratic in the length of that row. Instead, the nodes are divided into blocks, and every block attends only to the
nodes that are visible to at least one of its members.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from dualft._compat import get_attention_implementation, supports_sdpa

_IMPLEMENTATION_PREFIX = "dualft_tree_"
_MIN_CACHE_CAPACITY = 256


class TreeCache:
    """The keys and the values of the processed nodes, as two buffers `[capacity, heads, head_dim]` for every layer.

    The buffers are reused across searches, because the page faults of new memory would take a tenth of a search.
    """

    def __init__(self) -> None:
        self._buffers: dict[int, Tensor] = {}
        self._cached_length = 0
        self._next_buffer_index = 0

    def start_forward_pass(self, cached_length: int) -> None:
        """Prepare for a forward pass whose input is the nodes from index `cached_length` on."""
        self._cached_length = cached_length
        self._next_buffer_index = 0

    def update(self, new_states: Tensor) -> Tensor:
        """Append `new_states` to the next buffer and return it. Buffers are identified by the order of the calls."""
        start = self._cached_length
        end = start + new_states.shape[0]
        buffer = self._buffers.get(self._next_buffer_index)
        if buffer is None or buffer.shape[0] < end:
            larger_buffer = new_states.new_empty(max(2 * end, _MIN_CACHE_CAPACITY), *new_states.shape[1:])
            if buffer is not None:
                larger_buffer[:start] = buffer[:start]
            buffer = larger_buffer
            self._buffers[self._next_buffer_index] = buffer
        buffer[start:end] = new_states
        self._next_buffer_index += 1
        return buffer


def _split_into_blocks(states: Tensor, block_count: int) -> Tensor:
    """Reshape `[blocks * nodes, heads, head_dim]` to `[blocks, heads, nodes, head_dim]`."""
    return states.view(block_count, -1, *states.shape[1:]).transpose(1, 2)


def _tree_attention_forward(
    kernel_name: str,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    tree_blocks: Sequence[Sequence[Tensor]] = (),
    tree_cache: TreeCache | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Attend within the `tree_blocks` of `PrefixTree.build_model_inputs`. Without them, call the kernel unchanged."""
    if kernel_name == "sdpa":
        attention_forward = sdpa_attention_forward
    else:
        attention_forward = sys.modules[type(module).__module__].eager_attention_forward
    if not tree_blocks:
        return attention_forward(module, query, key, value, attention_mask, **kwargs)

    # [1, heads, nodes, head_dim] -> [nodes, heads, head_dim]
    queries = query.transpose(1, 2).squeeze(0)
    keys = key.transpose(1, 2).squeeze(0)
    values = value.transpose(1, 2).squeeze(0)
    if tree_cache is not None:
        keys = tree_cache.update(keys)
        values = tree_cache.update(values)

    chunk_sizes = [mask.shape[0] * mask.shape[2] for _, mask in tree_blocks]
    chunk_outputs = []
    for chunk_queries, (key_indices, mask) in zip(queries.split_with_sizes(chunk_sizes), tree_blocks, strict=True):
        block_count = mask.shape[0]
        block_queries = _split_into_blocks(chunk_queries, block_count)
        block_keys = _split_into_blocks(keys.index_select(0, key_indices), block_count)
        block_values = _split_into_blocks(values.index_select(0, key_indices), block_count)
        block_outputs, _ = attention_forward(module, block_queries, block_keys, block_values, mask, **kwargs)
        chunk_outputs.append(block_outputs.flatten(0, 1))
    output = torch.cat(chunk_outputs) if len(chunk_outputs) > 1 else chunk_outputs[0]
    return output[None], None


def enable_tree_attention(model: PreTrainedModel, eager: bool = False) -> PreTrainedModel:
    """Switch `model` to tree attention in place, and return it. It still accepts ordinary inputs."""
    config = model.config.get_text_config()
    # SDPA ignores the soft cap on attention logits, so a model that applies the cap must stay eager.
    is_eager = get_attention_implementation(config).endswith("eager")
    applies_softcap = is_eager and bool(getattr(config, "attn_logit_softcapping", None))
    kernel_name = "eager" if eager or applies_softcap or not supports_sdpa(model) else "sdpa"
    model.set_attn_implementation(_IMPLEMENTATION_PREFIX + kernel_name)
    return model


def uses_tree_attention(model: PreTrainedModel) -> bool:
    """Return whether `enable_tree_attention` was applied to `model`."""
    return get_attention_implementation(model.config).startswith(_IMPLEMENTATION_PREFIX)


def _register_tree_attention() -> None:
    for kernel_name in ("sdpa", "eager"):
        implementation_name = _IMPLEMENTATION_PREFIX + kernel_name
        AttentionInterface.register(implementation_name, partial(_tree_attention_forward, kernel_name))
        AttentionMaskInterface.register(implementation_name, AttentionMaskInterface()[kernel_name])


_register_tree_attention()
