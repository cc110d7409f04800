"""Attention for fp32 inference on a CPU, without padding, masks or gathers.

Sequences are sorted by length and concatenated, so those of equal length are a batch that is a view of the pack.
"""

import math
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import wrap_torch_function

from ..distributed import is_distributed

# Matrix products reach their full speed at a third of this size, and larger activations leave the cache.
_MAX_PACK_TOKENS = 1024


class UnpaddedPack:
    """A layout with the interface of `Pack`, for sequences without prefixes.

    Args:
        lengths: Number of tokens in each sequence, in the pack's order. None is zero.

    Attributes:
        positions: `(num_tokens,)` position of each token in its sequence.
        max_key_length: The largest of `lengths`.
    """

    def __init__(self, lengths: list[int]) -> None:
        self.positions = torch.from_numpy(np.concatenate([np.arange(length) for length in lengths]))
        self.max_key_length = max(lengths)
        self._batch_shapes = [(len(list(group)), length) for length, group in groupby(lengths)]

    # An active `TorchFunctionMode` then intercepts one call, instead of each of the many small operations in it.
    @wrap_torch_function(lambda *args, **kwargs: args)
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
        """Compute attention within each sequence.

        Args:
            query: `(num_tokens, num_heads, head_size)`, or only the row of each sequence's first token.
            key: `(num_tokens, num_heads, head_size)`.
            value: The shape of `key`.
            window: If set, a token attends only to positions at a smaller distance.
            compute_bias: Maps a batch's `(batch_size, num_heads, length, head_size)` queries and keys to a score bias.
            scale: The factor on the dot products.
            dropout: Dropout probability of the attention weights.

        Returns:
            The shape of `query`.
        """
        key_shapes = self._batch_shapes
        query_shapes = key_shapes if len(query) == len(key) else [(count, 1) for count, _ in key_shapes]
        outputs = []
        for batch_query, batch_key, batch_value in zip(
            _split_batches(query, query_shapes),
            _split_batches(key, key_shapes),
            _split_batches(value, key_shapes),
            strict=True,
        ):
            bias = None if compute_bias is None else compute_bias(batch_query, batch_key)
            if window is not None:
                distances = torch.arange(batch_query.shape[2])[:, None] - torch.arange(batch_key.shape[2])
                bias = torch.where(distances.abs() < window, 0.0 if bias is None else bias, -torch.inf)
            output = F.scaled_dot_product_attention(batch_query, batch_key, batch_value, bias, dropout, scale=scale)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs)


def can_run_unpadded(weight: Tensor) -> bool:
    """Return whether the current call should use `UnpaddedPack`.

    Its shapes depend on the data. That rules out tracing, and bf16 kernels, which are compiled for each shape. The
    processes of a sharded model would also run unequal numbers of packs, and deadlock.

    Args:
        weight: A tensor of any shape, with the encoder's device and dtype.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_grad_enabled() or is_distributed():
        return False
    return weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def split_into_packs(lengths: Tensor, max_tokens: int | None = None) -> Iterator[tuple[UnpaddedPack, Tensor]]:
    """Sort concatenated sequences by length, and divide them into packs of nearly equal size.

    Args:
        lengths: `(num_sequences,)` token counts, on the host.
        max_tokens: The upper limit of the packs' mean size. The default suits fp32 products.

    Yields:
        Each pack, and the `(pack_tokens,)` indexes of its tokens in the concatenation.
    """
    token_counts = lengths.numpy()
    starts = token_counts.cumsum() - token_counts
    order = token_counts.argsort(stable=True)
    order = order[token_counts[order] > 0]
    total_tokens = int(token_counts.sum())
    pack_count = math.ceil(total_tokens / (max_tokens or _MAX_PACK_TOKENS))
    pack_ids = (token_counts[order].cumsum() - 1) * pack_count // total_tokens
    for pack_id in np.unique(pack_ids):
        sequence_indexes = order[pack_ids == pack_id]
        pack_lengths = token_counts[sequence_indexes]
        pack = UnpaddedPack(pack_lengths.tolist())
        yield pack, torch.from_numpy(starts[sequence_indexes].repeat(pack_lengths)) + pack.positions


def _split_batches(states: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    """View `(num_tokens, num_heads, head_size)` as `(batch_size, num_heads, length, head_size)` for each shape."""
    chunks = states.split([count * length for count, length in shapes])
    return [chunk.unflatten(0, shape).transpose(1, 2) for chunk, shape in zip(chunks, shapes, strict=True)]
