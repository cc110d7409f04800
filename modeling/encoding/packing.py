"""Attention over sequences that are concatenated in one row, without padding.

A sequence attends to itself and to its optional prefix: another sequence of the pack, which doesn't attend to it. That
rule covers all token-level layouts. Adjacent sequences with the same prefix form a block, which gathers the
prefix's keys once, and blocks of similar size run as one padded batch. The cost is linear in the number of sequences.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from ..attention import KEY_LENGTH_MULTIPLE, compute_attention, disable_cudnn_attention, make_additive_mask
from ..devices import to_device
from ..processing.batches import round_up
from .unpadded import UnpaddedPack

PACKED_ATTENTION = "rejoinder_packed"
NO_PREFIX = -1

_MAX_BLOCK_TOKENS = 64  # Larger blocks compute more masked scores; smaller ones copy the prefix more often.
_MAX_PADDING_RATIO = 1.25  # The area of a padded batch's score matrices, relative to that of its blocks.
_QUERY_LENGTH_MULTIPLE = 8  # Matrix kernels are compiled per shape, so shapes are rounded up.


@dataclass
class _Block:
    start: int
    size: int
    prefix_start: int
    prefix_size: int

    @property
    def key_count(self) -> int:
        return self.prefix_size + self.size


@dataclass
class _BlockBatch:
    """Blocks padded to one size. Indexes refer to the pack's tokens."""

    query_indexes: Tensor  # (num_blocks, query_length)
    key_indexes: Tensor  # (num_blocks, key_length)
    mask: Tensor  # (num_blocks, query_length, key_length), true where attention is allowed
    mask_cache: dict[tuple[int | None, torch.dtype], Tensor] = field(default_factory=dict, init=False)

    def get_additive_mask(self, positions: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
        """Return the `(num_blocks, 1, query_length, key_length)` mask for the pack's `(num_tokens,)` `positions`."""
        if (window, dtype) not in self.mask_cache:
            mask = self.mask
            if window is not None:
                distances = positions[self.query_indexes][:, :, None] - positions[self.key_indexes][:, None]
                mask = mask & (distances.abs() < window)
            self.mask_cache[window, dtype] = make_additive_mask(mask[:, None], dtype)
        return self.mask_cache[window, dtype]


class Pack:
    """The attention layout of one forward pass, computed once for all layers.

    Args:
        lengths: Number of tokens in each sequence, in the pack's order.
        prefixes: For each sequence, the index of its prefix, or `NO_PREFIX`. Its positions continue the prefix's.
        device: The device of the index tensors.
    """

    def __init__(self, lengths: list[int], prefixes: list[int], device: torch.device) -> None:
        starts = np.cumsum([0, *lengths])
        prefix_indexes = np.array(prefixes)
        sequence_ids = np.repeat(np.arange(len(lengths)), lengths)
        first_positions = np.where(prefix_indexes == NO_PREFIX, 0, np.array(lengths)[prefix_indexes])
        positions = np.arange(starts[-1]) + (first_positions - starts[:-1])[sequence_ids]
        self.positions = to_device(torch.from_numpy(positions), device)

        self.batches: list[_BlockBatch] = []
        output_indexes = np.empty(starts[-1], dtype=np.int64)
        output_offset = 0
        for blocks in _batch_by_size(_build_blocks(lengths, prefixes, starts.tolist())):
            block_fields = np.array([list(vars(block).values()) for block in blocks])
            start, size, prefix_start, prefix_size = block_fields.T[:, :, None]
            query_slots = np.arange(round_up(size.max(), _QUERY_LENGTH_MULTIPLE))
            key_slots = np.arange(round_up((prefix_size + size).max(), KEY_LENGTH_MULTIPLE))
            in_prefix = key_slots < prefix_size
            # Padding slots repeat the block's last token.
            query_indexes = start + np.minimum(query_slots, size - 1)
            block_key_indexes = start + np.minimum(key_slots - prefix_size, size - 1)
            key_indexes = np.where(in_prefix, prefix_start + key_slots, block_key_indexes)
            same_sequence = sequence_ids[query_indexes][:, :, None] == sequence_ids[key_indexes][:, None]
            mask = (same_sequence & (key_slots < prefix_size + size)[:, None]) | in_prefix[:, None]
            arrays = query_indexes, key_indexes, mask
            self.batches.append(_BlockBatch(*(to_device(torch.from_numpy(array), device) for array in arrays)))

            query_mask = query_slots < size
            output_indexes[query_indexes[query_mask]] = output_offset + np.flatnonzero(query_mask)
            output_offset += query_indexes.size

        self._output_indexes = to_device(torch.from_numpy(output_indexes), device)
        self._query_indexes = torch.cat([batch.query_indexes.flatten() for batch in self.batches])
        self._key_indexes = torch.cat([batch.key_indexes.flatten() for batch in self.batches])

    @property
    def max_key_length(self) -> int:
        """The largest number of keys in a block, including padding."""
        return max(batch.key_indexes.shape[1] for batch in self.batches)

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        window: int | None,
        compute_bias: Callable[[Tensor, Tensor], Tensor] | None = None,
        scale: float | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """Compute attention within each sequence and to its prefix.

        Args:
            query: `(num_tokens, num_heads, head_size)`.
            key: The shape of `query`.
            value: The shape of `query`.
            window: If set, a token attends only to positions at a smaller distance.
            compute_bias: Maps a batch's `(num_blocks, num_heads, length, head_size)` queries and keys to a score bias.
            scale: The factor on the dot products.
            dropout: Dropout probability of the attention weights.

        Returns:
            The shape of `query`.
        """
        query_shapes = [batch.query_indexes.shape for batch in self.batches]
        key_shapes = [batch.key_indexes.shape for batch in self.batches]
        outputs = []
        for batch, batch_query, batch_key, batch_value in zip(
            self.batches,
            _gather_blocks(query.to(value.dtype), self._query_indexes, query_shapes),
            _gather_blocks(key.to(value.dtype), self._key_indexes, key_shapes),
            _gather_blocks(value, self._key_indexes, key_shapes),
            strict=True,
        ):
            mask = batch.get_additive_mask(self.positions, window, value.dtype)
            if compute_bias is not None:
                mask = compute_bias(batch_query, batch_key) + mask
            output = compute_attention(batch_query, batch_key, batch_value, mask, scale, dropout)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._output_indexes)


def _build_blocks(lengths: list[int], prefixes: list[int], starts: list[int]) -> list[_Block]:
    blocks: list[_Block] = []
    for index, (length, prefix) in enumerate(zip(lengths, prefixes, strict=True)):
        if blocks and prefix == prefixes[index - 1] and blocks[-1].size + length <= _MAX_BLOCK_TOKENS:
            blocks[-1].size += length
        elif prefix == NO_PREFIX:
            blocks.append(_Block(starts[index], length, 0, 0))
        else:
            blocks.append(_Block(starts[index], length, starts[prefix], lengths[prefix]))
    return blocks


def _batch_by_size(blocks: list[_Block]) -> list[list[_Block]]:
    batches: list[list[_Block]] = []
    area = query_length = key_length = 0
    for block in sorted(blocks, key=lambda block: (block.size > _MAX_BLOCK_TOKENS, block.key_count)):
        area += block.size * block.key_count
        query_length = max(query_length, block.size)
        key_length = max(key_length, block.key_count)
        max_area = _MAX_PADDING_RATIO * area + 2 * _MAX_BLOCK_TOKENS**2
        if batches and (len(batches[-1]) + 1) * query_length * key_length <= max_area:
            batches[-1].append(block)
        else:
            batches.append([block])
            query_length = block.size
            key_length = block.key_count
            area = query_length * key_length
    return batches


def _gather_blocks(states: Tensor, indexes: Tensor, shapes: list[torch.Size]) -> list[Tensor]:
    """Gather all batches in one operation, because each gather's backward pass allocates a pack-sized tensor.

    Args:
        states: `(num_tokens, num_heads, head_size)`.
        indexes: The batches' flattened token indexes, concatenated.
        shapes: Each batch's `(num_blocks, length)`.

    Returns:
        `(num_blocks, num_heads, length, head_size)` for each batch.
    """
    chunks = states.flatten(1).index_select(0, indexes).split([shape.numel() for shape in shapes])
    return [chunk.view(*shape, *states.shape[1:]).transpose(1, 2) for chunk, shape in zip(chunks, shapes, strict=True)]


def _packed_attention_forward(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Implement `AttentionInterface`, with a `pack` keyword argument that replaces `mask`.

    Args:
        module: The calling attention layer.
        query: `(batch_size, num_heads, length, head_size)`; `batch_size` is 1 with a pack.
        key: The shape of `query`.
        value: The shape of `query`.
        mask: A 4D attention mask, or `None`.
        **kwargs: `scaling`, `dropout`, and optionally `pack` and `sliding_window`.

    Returns:
        The `(batch_size, length, num_heads, head_size)` output, and `None` for the attention weights.
    """
    pack: Pack | UnpaddedPack | None = kwargs.pop("pack", None)
    if pack is None:
        if query.requires_grad and mask is not None and mask.is_floating_point():
            output = compute_attention(query, key, value, mask.to(value.dtype), kwargs["scaling"], kwargs["dropout"])
            return output.transpose(1, 2).contiguous(), None
        with disable_cudnn_attention(query.device):
            return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    output = pack.attend(
        query, key, value, kwargs.get("sliding_window"), scale=kwargs["scaling"], dropout=kwargs["dropout"]
    )
    return output[None], None


# The registry is global, and loading a checkpoint's copy of this module replaces the entry. A function from one release
# then receives a `Pack` from another, so the `pack` keyword and the signature of `Pack.attend` must not change.
AttentionInterface.register(PACKED_ATTENTION, _packed_attention_forward)
AttentionMaskInterface.register(PACKED_ATTENTION, sdpa_mask)
