"""The encoder of the `turns` layout: two vectors for each text, which depend only on that text."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ...configuration.configuration_base import PACKABLE_DECODERS, PACKABLE_ENCODERS
from ...configuration.configuration_pods import PoDSConfig
from ..layers import LRScaledLinear
from .base_encoder import Encoder, cast_to_autocast_dtype
from .packing import PACKED_ATTENTION
from .unpadded import UnpaddedPack, can_run_unpadded, split_into_packs

# The indexes of a text's two vectors.
AS_TURN = 0
AS_REPLY = 1

# On a CPU, micro-batches of one size reuse each other's memory. A typical batch has about three.
_CPU_MICRO_BATCH_TOKENS = 1024
_MAX_STORED_MICRO_BATCHES = 4  # Any further ones are recomputed in the backward pass.
_MAX_POOLING_LOGIT = 20.0  # prevents overflow in `exp`


class TurnEncoder(Encoder):
    """The stock transformer with attention pooling. Untrained, both vectors equal the encoder's usual pooling.

    Attributes:
        salience: The attention pooling logits of a token, as part of a turn and of a reply.
        max_pack_tokens: The `max_tokens` of `split_into_packs`.
    """

    max_pack_tokens: int | None = None

    def __init__(self, config: PoDSConfig) -> None:
        # The packed attention trains a quarter faster on a CPU, and is SDPA elsewhere. The user's choice overrides it.
        default_attention = PACKED_ATTENTION if config.encoder_config.model_type in PACKABLE_ENCODERS else None
        super().__init__(config, attn_implementation=config.encoder_config._attn_implementation or default_attention)
        self.supports_packing = config.supports_turn_packing
        self.salience = LRScaledLinear(config.encoder_config.hidden_size, 2, config.get_lr_multiplier("salience"))
        self.is_packed_decoder = self.supports_packing and config.encoder_config.model_type in PACKABLE_DECODERS
        if self.supports_packing and not self.is_packed_decoder:
            self.transformer.embeddings.register_forward_hook(cast_to_autocast_dtype)

    def forward(self, input_ids: Tensor, sequence_ids: Tensor, pooling_mask: Tensor, text_count: int) -> Tensor:
        """Encode packed texts.

        Args:
            input_ids: `(rows, tokens)` token ids.
            sequence_ids: Same shape; the index of each token's text plus 1, and 0 for padding.
            pooling_mask: Same shape; 1 for the tokens that are pooled.
            text_count: The number of texts.

        Returns:
            `(text_count, 2, hidden_size)` fp32 unit vectors, and zeros for a text without tokens in these rows.
        """
        states = self._encode_in_micro_batches(input_ids, sequence_ids).float()
        weights = self.salience(states).clamp(-_MAX_POOLING_LOGIT, _MAX_POOLING_LOGIT).exp() * pooling_mask[..., None]
        weighted_states = (weights[..., None] * states[:, :, None]).flatten(0, 1)
        # When compiled, `index_add` would use an atomic operation for each element.
        indexes = sequence_ids.reshape(-1, 1, 1).expand_as(weighted_states)
        sums = weighted_states.new_zeros(text_count + 1, *weighted_states.shape[1:])
        return F.normalize(sums.scatter_add(0, indexes, weighted_states)[1:], dim=-1)

    def compute_hidden_states(self, input_ids: Tensor, sequence_ids: Tensor) -> tuple[Tensor, ...]:
        """Return the `(rows, tokens, hidden_size)` states of the embeddings and each layer, for `forward`'s inputs."""
        inputs_embeds = self.transformer.get_input_embeddings()(input_ids)
        return self.split_layers(self._run_transformer(inputs_embeds, sequence_ids, all_layers=True))

    def compute_attentions(self, input_ids: Tensor, sequence_ids: Tensor) -> tuple[Tensor, ...]:
        """Return each layer's `(rows, num_heads, tokens, tokens)` attention probabilities, for `forward`'s inputs."""
        inputs_embeds = self.transformer.get_input_embeddings()(input_ids)
        inputs = self._build_transformer_inputs(sequence_ids)
        return self.compute_attention_weights(sequence_ids > 0, inputs_embeds=inputs_embeds, **inputs)

    def _encode_in_micro_batches(self, input_ids: Tensor, sequence_ids: Tensor) -> Tensor:
        """Return the `(rows, tokens, hidden_size)` final states."""
        # One lookup for all micro-batches, because each lookup's gradient is as large as the embedding table.
        inputs_embeds = self.transformer.get_input_embeddings()(input_ids)
        if self.transformer.config._attn_implementation == PACKED_ATTENTION and can_run_unpadded(inputs_embeds):
            return self._encode_unpadded(inputs_embeds, sequence_ids)
        if not input_ids.is_cpu or torch.compiler.is_compiling() or input_ids.numel() <= _CPU_MICRO_BATCH_TOKENS:
            return self._run_transformer(inputs_embeds, sequence_ids)
        row_count = max(1, _CPU_MICRO_BATCH_TOKENS // input_ids.shape[1])
        micro_batches = list(zip(inputs_embeds.split(row_count), sequence_ids.split(row_count), strict=True))
        states = [
            checkpoint(self._run_transformer, *inputs, use_reentrant=False)
            for inputs in micro_batches[:-_MAX_STORED_MICRO_BATCHES]
        ]
        states += [self._run_transformer(*inputs) for inputs in micro_batches[-_MAX_STORED_MICRO_BATCHES:]]
        return torch.cat(states)

    def _encode_unpadded(self, inputs_embeds: Tensor, sequence_ids: Tensor) -> Tensor:
        """Like `_run_transformer`, with zeros for the padding, which is skipped."""
        rows, columns = sequence_ids.nonzero(as_tuple=True)
        # The row is part of the key, because the chunks of a long text have one id and a row each.
        keys, order = (sequence_ids[rows, columns] * len(sequence_ids) + rows).sort(stable=True)
        _, lengths = keys.unique_consecutive(return_counts=True)
        states = inputs_embeds.new_zeros(*sequence_ids.shape, self.salience.in_features)
        for pack, indexes in split_into_packs(lengths, self.max_pack_tokens):
            slots = rows[order[indexes]], columns[order[indexes]]
            states[slots] = self._run_pack(inputs_embeds[slots], pack)
        return states

    def _run_pack(self, inputs_embeds: Tensor, pack: UnpaddedPack) -> Tensor:
        """Map the `(num_tokens, embedding_size)` word embeddings of `pack` to `(num_tokens, hidden_size)` states."""
        inputs = self.build_pack_inputs(pack) | self._build_token_types(pack.positions[None])
        return self.compute_states(inputs_embeds[None], **inputs)[0]

    def _run_transformer(self, inputs_embeds: Tensor, sequence_ids: Tensor, all_layers: bool = False) -> Tensor:
        """Run the transformer on `(rows, tokens, embedding_size)` inputs."""
        return self.compute_states(inputs_embeds, all_layers, **self._build_transformer_inputs(sequence_ids))

    def _build_transformer_inputs(self, sequence_ids: Tensor) -> dict[str, Any]:
        """Return the mask and positions for `(rows, tokens)` `sequence_ids`. A token attends only to its text."""
        if not self.supports_packing:
            return {"attention_mask": (sequence_ids > 0).long()}
        same_text = sequence_ids[:, :, None] == sequence_ids[:, None]
        positions = same_text.tril(-1).sum(-1) * (sequence_ids > 0)
        mask = self.build_attention_mask(same_text.tril() if self.is_packed_decoder else same_text, positions)
        inputs = {"attention_mask": mask, "position_ids": self.first_position + positions}
        return inputs | self._build_token_types(positions)

    def _build_token_types(self, positions: Tensor) -> dict[str, Any]:
        """Return zero `token_type_ids` in the shape of `positions`, if the transformer takes them."""
        has_token_types = not self.is_packed_decoder and hasattr(self.transformer.embeddings, "token_type_ids")
        return {"token_type_ids": torch.zeros_like(positions)} if has_token_types else {}
