"""The encoder of the token-level layouts: it runs without padding, and adds turn and speaker embeddings."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...configuration.configuration_base import PACKABLE_ENCODERS, DialogueConfig
from ..devices import pad_by_mask, select_by_mask, to_device
from ..processing.batches import round_up
from .base_encoder import Encoder, cast_to_autocast_dtype, get_states
from .deberta import enable_packed_deberta, run_packed_deberta
from .packing import NO_PREFIX, PACKED_ATTENTION, Pack
from .sequences import Sequences, join_pairs
from .unpadded import UnpaddedPack, can_run_unpadded, split_into_packs

# The largest embedded value of each `Sequences` field.
_TURN_FEATURES = {"speaker_ids": 4, "turn_ages": 12}
_OVERLAP_FEATURES = {"overlaps": 2}
# Feature embeddings start at zero, and must grow at a fine-tuning learning rate. Part of the checkpoint format.
_FEATURE_SCALE = 4.0
_PACK_LENGTH_MULTIPLE = 64
# Limits for one CPU micro-batch of an encoder that doesn't support packing.
_MAX_MICRO_BATCH_TOKENS = 640
_MAX_PADDING_TOKENS = 96


class FeatureEmbedding(nn.Module):
    """Embeds an integer token feature. The value 0 is padding.

    Args:
        max_value: Larger values are clamped to it.
        embedding_size: Size of each vector.
    """

    def __init__(self, max_value: int, embedding_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(max_value + 1, embedding_size))

    def forward(self, values: Tensor) -> Tensor:
        """Look up the scaled embeddings.

        Args:
            values: Non-negative integers of any shape.

        Returns:
            `(*values.shape, embedding_size)`.
        """
        return F.embedding(values.clamp(max=len(self.weight) - 1), _FEATURE_SCALE * self.weight, padding_idx=0)


class DialogueEncoder(Encoder):
    """Encodes several batches of `Sequences` in one forward pass."""

    def __init__(self, config: DialogueConfig) -> None:
        is_packable = config.encoder_config.model_type in PACKABLE_ENCODERS
        super().__init__(config, attn_implementation=PACKED_ATTENTION if is_packable else None)
        self._is_packed_deberta = enable_packed_deberta(self.transformer)
        if self._is_packed_deberta:
            self.transformer.embeddings.register_forward_hook(cast_to_autocast_dtype)
        embedding_size = self.transformer.get_input_embeddings().embedding_dim
        features = _TURN_FEATURES if config.turn_embeddings else {}
        features = features | (_OVERLAP_FEATURES if config.overlap_embeddings else {})
        # `marks` is the checkpoint key of the feature embeddings.
        self.marks = nn.ModuleDict({name: FeatureEmbedding(limit, embedding_size) for name, limit in features.items()})

    @property
    def _word_embeddings(self) -> Tensor:
        return self.transformer.get_input_embeddings().weight

    def forward(self, *batches: Sequences, prefixes: Tensor | None = None, all_layers: bool = False) -> list[Tensor]:
        """Encode the batches together.

        Args:
            *batches: `(num_rows, length)` each, on the host or on the device.
            prefixes: `(num_rows,)`: row `i` of the second batch also attends to row `prefixes[i]` of the first.
            all_layers: As in `compute_states`.

        Returns:
            `(num_rows, length, hidden_size)` states for each batch, zero where its `mask` is false.
        """
        masks = [batch.mask.cpu() for batch in batches]
        stacked_batches = map(_stack_fields, batches)
        tokens = to_device(torch.cat([*map(select_by_mask, stacked_batches, masks)]), self.transformer.device)
        lengths = torch.cat([mask.sum(1) for mask in masks])
        implementation = self.transformer.config._attn_implementation
        is_packed = implementation == PACKED_ATTENTION or (self._is_packed_deberta and tokens.is_cpu)
        if is_packed and prefixes is None and can_run_unpadded(self._word_embeddings):
            states = self._encode_unpadded(tokens, lengths, all_layers)
        elif is_packed:
            prefix_indexes = torch.full_like(lengths, NO_PREFIX)
            if prefixes is not None:
                prefix_indexes[len(masks[0]) :][: len(prefixes)] = prefixes.cpu()
            states = self._encode_packed(tokens, lengths.tolist(), prefix_indexes.tolist(), all_layers)
        elif prefixes is None:
            states = self._encode_padded(tokens, lengths, all_layers)
        else:
            raise ValueError(
                f"layout='shared' requires the attention implementation {PACKED_ATTENTION!r}, got {implementation!r}"
            )
        return list(map(pad_by_mask, states.split([int(mask.sum()) for mask in masks]), masks))

    def encode_pairs(self, contexts: Sequences, replies: Sequences, reply_first: bool) -> tuple[Tensor, Tensor]:
        """Cross-encode each context with its reply.

        Args:
            contexts: `(num_pairs, context_length)`.
            replies: `(num_pairs, reply_length)`.
            reply_first: Whether the reply is the first segment.

        Returns:
            `(num_pairs, context_length, hidden_size)` and `(num_pairs, reply_length, hidden_size)` states. Both start
            with the pair's `[CLS]` state.
        """
        (states,) = self(join_pairs(contexts, replies, reply_first))
        first_length = (replies if reply_first else contexts).mask.shape[1]
        first_segment = states[:, :first_length]
        second_segment = torch.cat([states[:, :1], states[:, first_length:]], 1)
        return (second_segment, first_segment) if reply_first else (first_segment, second_segment)

    def encode_first_tokens(self, sequences: Sequences) -> Tensor:
        """Encode one batch for its `[CLS]` states, which lets DeBERTa's last layer skip the other tokens.

        Args:
            sequences: `(num_rows, length)`, none of which starts with padding.

        Returns:
            `(num_rows, hidden_size)`.
        """
        if not (self._is_packed_deberta and can_run_unpadded(self._word_embeddings)):
            return self(sequences)[0][:, 0]
        tokens = select_by_mask(_stack_fields(sequences), sequences.mask)
        states = []
        first_indexes = []
        for pack, indexes in split_into_packs(sequences.mask.sum(1)):
            inputs = self._embed_tokens(tokens[indexes][None]) | self.build_pack_inputs(pack)
            states.append(run_packed_deberta(self.transformer, first_tokens_only=True, **inputs).last_hidden_state[0])
            first_indexes.append(indexes[pack.positions == 0])
        return torch.cat(states)[torch.cat(first_indexes).argsort()]

    def encode_turns_separately(self, contexts: Sequences, *batches: Sequences) -> list[Tensor]:
        """Encode each turn alone, and put the states back at their positions in the contexts.

        Args:
            contexts: `(num_contexts, length)`.
            *batches: Encoded in the same pass, as in `forward`.

        Returns:
            The `(num_contexts, length, hidden_size)` states of `contexts`, and then those of each batch. The special
            tokens that enclose a context have the states that they get with its newest turn.
        """
        contexts = contexts.to(torch.device("cpu"))
        turns = contexts.split_turns()
        turn_states, *batch_states = self(turns, *(batch.to(torch.device("cpu")) for batch in batches))
        in_newest_row = turns.mask & (turns.turn_ages.amax(1, keepdim=True) == 1)
        inner_states = pad_by_mask(select_by_mask(turn_states, turns.turn_ages > 0), contexts.turn_ages > 0)
        outer_states = select_by_mask(turn_states, in_newest_row & (turns.turn_ages == 0))
        return [inner_states + pad_by_mask(outer_states, contexts.mask & (contexts.turn_ages == 0)), *batch_states]

    def compute_attentions(self, sequences: Sequences, is_prefix_masked: bool = False) -> tuple[Tensor, ...]:
        """Encode one batch, and return its attention probabilities.

        Args:
            sequences: `(num_rows, length)`, right-padded.
            is_prefix_masked: The first segment doesn't attend to the second, as in the `shared` layout.

        Returns:
            `num_layers` tensors of shape `(num_rows, num_heads, length, length)`.
        """
        sequences = sequences.to(self.transformer.device)
        inputs: dict[str, Any] = self._embed_tokens(_stack_fields(sequences))
        inputs["attention_mask"] = sequences.mask.long()
        if is_prefix_masked:
            segment_ids = sequences.token_type_ids
            allowed = sequences.mask[:, None] & (segment_ids[:, None] <= segment_ids[:, :, None])
            inputs["attention_mask"] = self.build_attention_mask(allowed, sequences.mask.cumsum(1))
        return self.compute_attention_weights(sequences.mask, **inputs)

    def compute_hidden_states(self, sequences: Sequences) -> tuple[Tensor, ...]:
        """Encode one batch, and keep every layer's output.

        Args:
            sequences: `(num_rows, length)`.

        Returns:
            `num_layers + 1` tensors of shape `(num_rows, length, hidden_size)`.
        """
        return self.split_layers(self(sequences, all_layers=True)[0])

    def pool(self, cls_states: Tensor) -> Tensor:
        """Apply the transformer's pooler, if it has one, to get the paper's h0.

        Args:
            cls_states: `(num_rows, hidden_size)` states of `[CLS]`.

        Returns:
            `(num_rows, hidden_size)`.
        """
        pooler = getattr(self.transformer, "pooler", None)
        if isinstance(pooler, nn.Linear):  # ALBERT
            return self.transformer.pooler_activation(pooler(cls_states))
        return cls_states if pooler is None else pooler(cls_states[:, None])

    def _encode_packed(self, tokens: Tensor, lengths: list[int], prefixes: list[int], all_layers: bool) -> Tensor:
        """Encode `(num_tokens, num_fields)` stacked `Sequences` fields as one row, to `(num_tokens, hidden_size)`."""
        # One-token sequences pad the pack, because matrix kernels are compiled per shape.
        padding_length = round_up(len(tokens), _PACK_LENGTH_MULTIPLE) - len(tokens)
        pack = Pack(lengths + [1] * padding_length, prefixes + [NO_PREFIX] * padding_length, tokens.device)
        return self._run_pack(F.pad(tokens, (0, 0, 0, padding_length)), pack, all_layers)[: len(tokens)]

    def _encode_unpadded(self, tokens: Tensor, lengths: Tensor, all_layers: bool) -> Tensor:
        """Like `_encode_packed` without prefixes, where `can_run_unpadded` holds."""
        packs = list(split_into_packs(lengths))
        states = torch.cat([self._run_pack(tokens[indexes], pack, all_layers) for pack, indexes in packs])
        return states[torch.cat([indexes for _, indexes in packs]).argsort()]

    def _run_pack(self, tokens: Tensor, pack: Pack | UnpaddedPack, all_layers: bool) -> Tensor:
        """Map the `(num_tokens, num_fields)` tokens of `pack` to `(num_tokens, hidden_size)` states."""
        inputs = self._embed_tokens(tokens[None]) | self.build_pack_inputs(pack)
        if not self._is_packed_deberta:
            return self.compute_states(all_layers=all_layers, **inputs)[0]
        return get_states(run_packed_deberta(self.transformer, output_hidden_states=all_layers, **inputs), all_layers)[
            0
        ]

    def _encode_padded(self, tokens: Tensor, lengths: Tensor, all_layers: bool) -> Tensor:
        """Like `_encode_packed`, in padded batches. On a CPU these are small, so that attention fits in the cache."""
        outputs = []
        batch_sizes = _compute_micro_batch_sizes(lengths.tolist()) if tokens.is_cpu else len(lengths)
        for batch_lengths in lengths.split(batch_sizes):
            mask = torch.arange(int(batch_lengths.max())) < batch_lengths[:, None]
            batch_tokens, tokens = tokens.tensor_split([int(batch_lengths.sum())])
            inputs = self._embed_tokens(pad_by_mask(batch_tokens, mask))
            inputs["attention_mask"] = to_device(mask.long(), tokens.device)
            outputs.append(select_by_mask(self.compute_states(all_layers=all_layers, **inputs), mask))
        return torch.cat(outputs)

    def _embed_tokens(self, tokens: Tensor) -> dict[str, Any]:
        """Convert `(num_rows, length, num_fields)` to the transformer's `inputs_embeds` and `token_type_ids`."""
        sequences = Sequences(*tokens.unbind(-1))
        inputs_embeds = self.transformer.get_input_embeddings()(sequences.input_ids)
        for name, embedding in self.marks.items():
            inputs_embeds = inputs_embeds + embedding(getattr(sequences, name))
        inputs = {"inputs_embeds": inputs_embeds}
        if getattr(self.transformer.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = sequences.token_type_ids
        return inputs


def _stack_fields(sequences: Sequences) -> Tensor:
    """Return the fields as one `(num_rows, length, num_fields)` tensor."""
    return torch.stack([*vars(sequences).values()], -1)


def _compute_micro_batch_sizes(lengths: list[int]) -> list[int]:
    """Group consecutive sequences greedily, and return the number in each group."""
    batches: list[list[int]] = []
    for length in lengths:
        extended = [*batches[-1], length] if batches else []
        token_budget = min(_MAX_MICRO_BATCH_TOKENS, sum(extended) + _MAX_PADDING_TOKENS)
        if extended and len(extended) * max(extended) <= token_budget:
            batches[-1] = extended
        else:
            batches.append([length])
    return list(map(len, batches))
