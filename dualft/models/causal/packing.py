"""Packing of many sequences into one row with almost no padding, as a prefix tree that stores shared prefixes once."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualft.generation import TokenIds
from dualft.models.causal.tokenization_causal import TokenizedExample

IGNORE_INDEX = -100
DEFAULT_KEYS_PER_CHUNK = 4096
# Gathering one key for a block costs as much as attending to that key from this many nodes.
_KEY_GATHER_COST = 12
# The upper bound on the length of a target when the size of a search tree is estimated.
_MAX_ESTIMATED_TARGET_LENGTH = 48
_MAX_UNROUNDED_LENGTH = 16
_ROOT = -1


class PrefixTree:
    """A trie of tokens. Its nodes are numbered in insertion order, which is their order in the model's input.

    A node attends only to itself and its ancestors, and its position id is its depth.
    """

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._depths: list[int] = []
        # Bit `j` of entry `i` is set if node `i` attends to node `j`.
        self._visibility_bitsets: list[int] = []
        self._child_by_parent_and_token: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._tokens)

    def find_longest_prefix(self, sequence: TokenIds) -> list[int]:
        """Return the nodes of the longest prefix of `sequence` that is in the tree."""
        path = []
        parent = _ROOT
        for token in sequence:
            node = self._child_by_parent_and_token.get((parent, token))
            if node is None:
                break
            path.append(node)
            parent = node
        return path

    def insert(self, sequence: TokenIds, min_last_node: int = 0) -> list[int]:
        """Insert `sequence` and return its nodes. The last is duplicated if its index is below `min_last_node`."""
        path = self.find_longest_prefix(sequence)
        if len(path) == len(sequence) and path[-1] < min_last_node:
            path.pop()
        parent = path[-1] if path else _ROOT
        visible_nodes = self._visibility_bitsets[parent] if path else 0
        for token in sequence[len(path) :]:
            node = len(self._tokens)
            visible_nodes |= 1 << node
            self._child_by_parent_and_token.setdefault((parent, token), node)
            self._visibility_bitsets.append(visible_nodes)
            self._tokens.append(token)
            self._depths.append(len(path))
            path.append(node)
            parent = node
        return path

    def build_model_inputs(
        self, first_node: int, dtype: torch.dtype, keys_per_chunk: int = DEFAULT_KEYS_PER_CHUNK
    ) -> dict[str, Any]:
        """Build the inputs of a model with tree attention for the nodes from `first_node` on.

        The nodes are padded by repeating the last, and divided into blocks of equal size. The blocks are grouped into
        chunks of about `keys_per_chunk` keys. `tree_blocks` has a pair for every chunk: the indices `[blocks * keys]`
        of the nodes that its blocks attend to, and an additive mask `[blocks, 1, block_size, keys]`.
        """
        node_count = len(self) - first_node
        padding_length = round_up_length(node_count) - node_count
        tokens = self._tokens[first_node:] + self._tokens[-1:] * padding_length
        depths = self._depths[first_node:] + self._depths[-1:] * padding_length
        bitsets = self._visibility_bitsets[first_node:] + self._visibility_bitsets[-1:] * padding_length

        block_bitsets = _select_block_partition(bitsets)
        block_size = len(bitsets) // len(block_bitsets)
        keys_per_block = max(map(int.bit_count, block_bitsets))
        chunk_size = math.ceil(keys_per_chunk / keys_per_block) * block_size
        tree_blocks = [
            _build_keys_and_mask(bitsets[start : start + chunk_size], block_size, dtype)
            for start in range(0, len(bitsets), chunk_size)
        ]
        return {
            "input_ids": torch.tensor([tokens]),
            "position_ids": torch.tensor([depths]),
            # Any 4D mask stops the model from building its own.
            "attention_mask": tree_blocks[0][1],
            "tree_blocks": tree_blocks,
        }


def _select_block_partition(node_bitsets: list[int]) -> list[int]:
    """Return the visibility bitset of every block, for the cheapest block size: all nodes, or a power of two."""
    partitions = [[reduce(or_, node_bitsets)], node_bitsets]
    while len(partitions[-1]) % 2 == 0:
        previous_partition = partitions[-1]
        partitions.append(list(map(or_, previous_partition[::2], previous_partition[1::2])))

    def estimate_cost(block_bitsets: list[int]) -> int:
        keys_per_block = max(map(int.bit_count, block_bitsets))
        return keys_per_block * (len(block_bitsets) * _KEY_GATHER_COST + len(node_bitsets))

    return min(partitions, key=estimate_cost)


def _build_keys_and_mask(node_bitsets: list[int], block_size: int, dtype: torch.dtype) -> list[Tensor]:
    """Build one entry of `tree_blocks`."""
    tree_size = max(node_bitsets).bit_length()
    byte_count = math.ceil(tree_size / 8)
    bitset_bytes = b"".join(bitset.to_bytes(byte_count, "little") for bitset in node_bitsets)
    packed_bits = np.frombuffer(bitset_bytes, np.uint8).reshape(-1, block_size, byte_count)
    node_visibility = np.unpackbits(packed_bits, axis=2, count=tree_size, bitorder="little")  # [blocks, size, tree]
    block_visibility = np.max(node_visibility, axis=1)  # [blocks, tree]
    # A stable sort of the complement puts the visible nodes of every block first, in order.
    key_count = block_visibility.sum(1).max()
    key_indices = np.argsort(~block_visibility, axis=1, kind="stable")[:, :key_count]
    key_visibility = np.take_along_axis(node_visibility, key_indices[:, None], 2)
    mask = np.where(key_visibility, np.float32(0), np.float32(-np.inf))
    return [torch.from_numpy(key_indices).flatten(), torch.from_numpy(mask)[:, None].to(dtype)]


def round_up_length(length: int) -> int:
    """Round `length` up slightly so that shapes recur, because CPU kernels are compiled and cached per shape."""
    if length <= _MAX_UNROUNDED_LENGTH:
        return length
    next_power_of_two = 1 << length.bit_length()
    multiple = max(4, next_power_of_two // 64)
    return math.ceil(length / multiple) * multiple


def collate_examples(examples: Sequence[TokenizedExample], dtype: torch.dtype, packed: bool) -> dict[str, Any]:
    """Build the model inputs and the `build_labels` tensors: one prefix tree if `packed`, else right-padded rows."""
    sequences = [example.tokens[:-1] for example in examples]
    if packed:
        # In sorted order, adjacent sequences share the longest prefixes, which minimizes the keys of every block.
        tree = PrefixTree()
        nodes_by_sequence = {sequence: tree.insert(sequence) for sequence in sorted(sequences)}
        labels = build_labels(examples, [nodes_by_sequence[sequence] for sequence in sequences])
        return tree.build_model_inputs(0, dtype) | labels

    lengths = [len(sequence) for sequence in sequences]
    max_length = max(lengths)
    inputs = {
        "input_ids": torch.tensor([list(sequence) + [0] * (max_length - len(sequence)) for sequence in sequences]),
        "attention_mask": (torch.arange(max_length) < torch.tensor(lengths)[:, None]).long(),
    }
    input_indices = [range(row * max_length, (row + 1) * max_length) for row in range(len(examples))]
    return inputs | build_labels(examples, input_indices)


def build_labels(examples: Sequence[TokenizedExample], input_indices: Sequence[Sequence[int]]) -> dict[str, Tensor]:
    """Build three tensors with one entry per scored token, given every example's indices in the flattened input.

    `logit_indices` is the input index whose logits predict the token, `labels` is the token, and `example_indices` is
    its example. Padding entries have the label `IGNORE_INDEX`.
    """
    logit_indices: list[int] = []
    labels: list[int] = []
    example_indices: list[int] = []
    for example_index, (example, indices) in enumerate(zip(examples, input_indices, strict=True)):
        for position in range(example.first_label_index, len(example.tokens)):
            logit_indices.append(indices[position - 1])
            labels.append(example.tokens[position])
            example_indices.append(example_index)
    padding_length = round_up_length(len(labels)) - len(labels)
    return {
        "logit_indices": torch.tensor(logit_indices + [0] * padding_length),
        "labels": torch.tensor(labels + [IGNORE_INDEX] * padding_length),
        "example_indices": torch.tensor(example_indices + [0] * padding_length),
    }


def batch_by_prefix(
    sequences: Sequence[TokenIds], max_tokens: int, max_batch_size: int, num_beams: int = 0
) -> Iterator[list[int]]:
    """Yield batches of indices into `sequences`, in sorted order so that a batch shares its prefixes.

    A batch ends at `max_batch_size` sequences, or once its prefix tree would reach `max_tokens` nodes if every sequence
    grew `num_beams` branches of about its own length.
    """
    batch: list[int] = []
    tree = PrefixTree()
    estimated_growth = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        tree.insert(sequences[index])
        estimated_growth += num_beams * min(len(sequences[index]), _MAX_ESTIMATED_TARGET_LENGTH)
        batch.append(index)
        if len(batch) == max_batch_size or len(tree) + estimated_growth >= max_tokens:
            yield batch
            batch = []
            tree = PrefixTree()
            estimated_growth = 0
    if batch:
        yield batch
