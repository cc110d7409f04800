"""DeBERTa-v3 on a pack without prefixes, for a CPU.

The attention in transformers accepts no custom implementation. It projects every relative position for each padded
batch and gathers from all of them, which nearly doubles the time of a training step.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention, make_log_bucket_position

from ..processing.batches import round_up
from .packing import Pack
from .unpadded import UnpaddedPack

_CACHED_DISTANCE_MULTIPLE = 256  # The cache grows in these steps, so that it is rarely recomputed.
_BIAS_BLOCK_SIZE = 56  # A block of tokens is multiplied only with the distances that it has.


class _PositionVectors(NamedTuple):
    """Scaled projections of the relative embeddings, `(num_distances, num_heads, head_size)` with 0 in the center."""

    keys: Tensor
    queries: Tensor


class PackedDisentangledAttention(DisentangledSelfAttention):
    """Runs on a pack if `relative_pos` is one, and as the base class otherwise."""

    _position_cache: tuple[Tensor, _PositionVectors] | None = None  # the weights' fingerprint, and the vectors

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor | None]:
        """Compute disentangled self-attention.

        Args:
            hidden_states: `(1, num_tokens, hidden_size)` for a pack.
            *args: As in the base class.
            **kwargs: As in the base class. With an `UnpaddedPack`, `query_states` can be each sequence's first state.

        Returns:
            The output, in the shape of the queries, and the attention weights, which are `None` for a pack.
        """
        if not isinstance(pack := kwargs.get("relative_pos"), Pack | UnpaddedPack):
            return super().forward(hidden_states, *args, **kwargs)
        embeddings = kwargs["rel_embeddings"]
        if isinstance(pack, UnpaddedPack) and not self.training:
            compute_bias = partial(_compute_bias_in_blocks, self._get_cached_positions(embeddings, pack.max_key_length))
        else:
            compute_bias = partial(_compute_bias, self._project_positions(embeddings, pack.max_key_length))

        query_states = hidden_states if kwargs["query_states"] is None else kwargs["query_states"]
        query = self._split_heads(self.query_proj(query_states)[0])
        key = self._split_heads(self.key_proj(hidden_states)[0])
        value = self._split_heads(self.value_proj(hidden_states)[0])
        dropout = self.dropout.p if self.training else 0.0
        output = pack.attend(query, key, value, None, compute_bias, scale=self._scale, dropout=dropout)
        return output.flatten(1)[None], None

    @property
    def _scale(self) -> float:
        return (3 * self.attention_head_size) ** -0.5

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.num_attention_heads, -1))

    def _project_positions(self, embeddings: Tensor, max_distance: int) -> _PositionVectors:
        """Project those rows of the `(num_buckets, hidden_size)` `embeddings` that `±max_distance` reaches."""
        distances = torch.arange(-max_distance, max_distance + 1)
        buckets = make_log_bucket_position(distances, self.position_buckets, self.max_relative_positions).long()
        rows = (buckets + self.pos_ebd_size).clamp(0, len(embeddings) - 1)
        embeddings = self.pos_dropout(embeddings[int(rows[0]) : int(rows[-1]) + 1])
        indexes = rows - rows[0]
        keys = (self._scale * self.key_proj(embeddings)).index_select(0, indexes.flip(0))
        queries = (self._scale * self.query_proj(embeddings)).index_select(0, indexes)
        return _PositionVectors(self._split_heads(keys), self._split_heads(queries))

    def _get_cached_positions(self, embeddings: Tensor, max_distance: int) -> _PositionVectors:
        """Like `_project_positions`, but reuse the result until the embeddings or the projections change."""
        # The projection of one mixture of all rows depends on every weight, however it is stored or was changed.
        mixture = torch.linspace(1, 2, len(embeddings), dtype=embeddings.dtype)[None] @ embeddings
        fingerprint = torch.cat([self.key_proj(mixture), self.query_proj(mixture)])
        cache = self._position_cache
        if cache is None or len(cache[1].keys) < 2 * max_distance or not cache[0].equal(fingerprint):
            vectors = self._project_positions(embeddings, round_up(max_distance, _CACHED_DISTANCE_MULTIPLE))
            # Products are faster with the distances contiguous in memory.
            keys, queries = (tensor.permute(1, 2, 0).contiguous().permute(2, 0, 1) for tensor in vectors)
            cache = self._position_cache = fingerprint, _PositionVectors(keys, queries)
        return cache[1]


def enable_packed_deberta(transformer: PreTrainedModel) -> bool:
    """Install `PackedDisentangledAttention` if `transformer` has the DeBERTa-v3 architecture; return whether it has."""
    config = transformer.config
    if config.model_type != "deberta-v2" or not config.relative_attention:
        return False
    attentions = [module for module in transformer.modules() if isinstance(module, DisentangledSelfAttention)]
    first = attentions[0]
    has_convolution = getattr(config, "conv_kernel_size", 0) > 0
    if has_convolution or not (first.share_att_key and first.position_buckets > 0 and len(first.pos_att_type) == 2):
        return False
    for attention in attentions:
        attention.__class__ = PackedDisentangledAttention
    return True


def run_packed_deberta(
    transformer: PreTrainedModel,
    pack: Pack | UnpaddedPack,
    attention_mask: Tensor,
    output_hidden_states: bool = False,
    first_tokens_only: bool = False,
    **inputs: Tensor,
) -> BaseModelOutput:
    """Replace `transformer.forward`, which cannot pass a pack to its layers.

    Args:
        transformer: A model that `enable_packed_deberta` accepted.
        pack: The sequences' layout.
        attention_mask: Any 4D tensor; the attention ignores it.
        output_hidden_states: Whether to return every layer's output.
        first_tokens_only: Return only the last state of each sequence's first token. It requires an `UnpaddedPack`.
        **inputs: The embedding layer's arguments, each `(1, num_tokens, ...)`.

    Returns:
        The encoder's output, with `(1, num_tokens, hidden_size)` or `(1, num_sequences, hidden_size)` states.
    """
    states = transformer.embeddings(**inputs)
    if not first_tokens_only:
        return transformer.encoder(states, attention_mask, output_hidden_states, relative_pos=pack)
    options = {"relative_pos": pack, "rel_embeddings": transformer.encoder.get_rel_embedding()}
    *lower_layers, last_layer = transformer.encoder.layer
    for layer in lower_layers:
        states, _ = layer(states, attention_mask, **options)
    states, _ = last_layer(states, attention_mask, query_states=states[:, pack.positions == 0], **options)
    return BaseModelOutput(last_hidden_state=states)


def _compute_bias(positions: _PositionVectors, query: Tensor, key: Tensor) -> Tensor:
    """Add the content-to-position and position-to-content scores.

    Args:
        positions: They cover every distance between a query and a key.
        query: `(batch_size, num_heads, query_length, head_size)`, from position 0.
        key: `(batch_size, num_heads, key_length, head_size)`, from position 0.

    Returns:
        `(batch_size, num_heads, query_length, key_length)`.
    """
    content_to_position = _compute_relative_scores(query, positions.keys, key.shape[2])
    return content_to_position + _compute_relative_scores(key, positions.queries, query.shape[2]).mT


def _compute_bias_in_blocks(positions: _PositionVectors, query: Tensor, key: Tensor) -> Tensor:
    """Compute `_compute_bias` in place, for inference. On long sequences it needs about half the multiplications."""
    bias = query.new_empty(*query.shape[:3], key.shape[2])
    for block in _split_into_blocks(query.shape[2]):
        bias[:, :, block] = _compute_relative_scores(query[:, :, block], positions.keys, key.shape[2], block.start)
    for block in _split_into_blocks(key.shape[2]):
        scores = _compute_relative_scores(key[:, :, block], positions.queries, query.shape[2], block.start)
        bias[..., block].add_(scores.mT)
    return bias


def _split_into_blocks(length: int) -> list[slice]:
    """Return slices of nearly equal size, about `_BIAS_BLOCK_SIZE`."""
    block_count = max(1, round(length / _BIAS_BLOCK_SIZE))
    return [slice(index * length // block_count, (index + 1) * length // block_count) for index in range(block_count)]


def _compute_relative_scores(states: Tensor, position_vectors: Tensor, target_length: int, start: int = 0) -> Tensor:
    """Compute the dot product of each state with the vector of its distance to each target position.

    Args:
        states: `(batch_size, num_heads, length, head_size)`.
        position_vectors: `(num_distances, num_heads, head_size)`, with distance 0 in the center row.
        target_length: Number of target positions.
        start: The position of the first state.

    Returns:
        `(batch_size, num_heads, length, target_length)`: at `[i, j]`, state `i` times the vector of distance
        `j - i - start`.
    """
    length = states.shape[2]
    center = len(position_vectors) // 2 - start
    products = torch.einsum(
        "bhnd,whd->bhnw", states, position_vectors[center - length + 1 : center + target_length + 1]
    )
    # Relative shift: with a row stride that is one smaller, each row starts one column further left.
    return products.flatten(2)[..., length - 1 : -1].unflatten(2, (length, -1))[..., :target_length]
