"""The wrapper around a Hub encoder that all layouts share."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModel
from transformers.activations import NewGELUActivation
from transformers.modeling_outputs import BaseModelOutput

from ...configuration.configuration_base import DialogueConfig
from ..attention import make_additive_mask
from .packing import Pack
from .unpadded import UnpaddedPack


class Encoder(nn.Module):
    """Wraps an unmodified transformers model.

    Args:
        config: Supplies `encoder_config`, `encoder_dropout` and `dtype`.
        **options: Passed to `AutoModel.from_config`.
    """

    def __init__(self, config: DialogueConfig, **options: Any) -> None:
        super().__init__()
        # A copy, because the outer config resets the attention implementation of its sub-configs.
        self.transformer = AutoModel.from_config(copy.deepcopy(config.encoder_config), dtype=config.dtype, **options)
        if hasattr(self.transformer.config, "use_cache"):  # A decoder would keep every layer's keys and values.
            self.transformer.config.use_cache = False
        for name, module in list(self.transformer.named_modules()):
            if isinstance(module, nn.Dropout) and config.encoder_dropout is not None:
                module.p = config.encoder_dropout
            elif isinstance(module, NewGELUActivation):  # ALBERT's: the same function, in one kernel instead of eight
                self.transformer.set_submodule(name, nn.GELU(approximate="tanh"))

    @property
    def first_position(self) -> int:
        """The first token's position id. RoBERTa-style models start at `padding_idx + 1`."""
        return getattr(getattr(self.transformer, "embeddings", None), "padding_idx", -1) + 1

    def compute_states(self, inputs_embeds: Tensor, all_layers: bool = False, **inputs: Any) -> Tensor:
        """Run the transformer.

        Args:
            inputs_embeds: `(num_rows, length, embedding_size)`.
            all_layers: Concatenate the embeddings' and every layer's output along the last axis.
            **inputs: The transformer's other arguments.

        Returns:
            `(num_rows, length, hidden_size)`, or `num_layers + 1` times as wide with `all_layers`.
        """
        output = self.transformer(inputs_embeds=inputs_embeds, output_hidden_states=all_layers, **inputs)
        return get_states(output, all_layers)

    def build_pack_inputs(self, pack: Pack | UnpaddedPack) -> dict[str, Any]:
        """Return the arguments with which the transformer reads one row of tokens in the layout of `pack`."""
        return {
            "attention_mask": torch.zeros(1, 1, 1, 1),  # Unused. Given any 4D mask, transformers builds no dense one.
            "position_ids": self.first_position + pack.positions[None],
            "pack": pack,
        }

    def compute_attention_weights(self, token_mask: Tensor, **inputs: Any) -> tuple[Tensor, ...]:
        """Run the transformer with eager attention, the only implementation that materializes the weights.

        Args:
            token_mask: `(num_rows, length)`, false for padding.
            **inputs: The transformer's arguments.

        Returns:
            Each layer's `(num_rows, num_heads, length, length)` attention probabilities, zero for padding.
        """
        # The copy shares all tensors. Switching the transformer itself would corrupt the passes of other threads.
        shared_tensors = {
            id(tensor): tensor for tensor in (*self.transformer.parameters(), *self.transformer.buffers())
        }
        transformer = copy.deepcopy(self.transformer, shared_tensors)
        transformer.set_attn_implementation("eager")
        attentions = transformer(output_attentions=True, **inputs).attentions
        return tuple(weights.where(token_mask[:, None, :, None], 0) for weights in attentions)

    def build_attention_mask(self, allowed: Tensor, positions: Tensor) -> Tensor | dict[str, Tensor]:
        """Convert a boolean mask to the transformer's `attention_mask`.

        Args:
            allowed: `(num_rows, length, length)`, true where a query attends to a key.
            positions: `(num_rows, length)` position of each token.

        Returns:
            A `(num_rows, 1, length, length)` additive mask, or for ModernBERT one for each layer type.
        """
        mask = make_additive_mask(allowed[:, None], self.transformer.dtype)
        if self.transformer.config.model_type != "modernbert":
            return mask
        # Given one mask, ModernBERT would lose its sliding window.
        in_window = (positions[:, :, None] - positions[:, None]).abs() <= self.transformer.config.sliding_window
        window_mask = make_additive_mask((allowed & in_window)[:, None], self.transformer.dtype)
        return {"full_attention": mask, "sliding_attention": window_mask}

    def split_layers(self, states: Tensor) -> tuple[Tensor, ...]:
        """Convert the output of `all_layers=True` to the `hidden_states` format of transformers.

        Args:
            states: `(..., (num_layers + 1) * hidden_size)`.

        Returns:
            `num_layers + 1` tensors of shape `(..., hidden_size)`.
        """
        return states.split(self.transformer.config.hidden_size, -1)


def cast_to_autocast_dtype(module: nn.Module, inputs: tuple[Tensor, ...], embeddings: Tensor) -> Tensor:
    """A forward hook for embeddings. Under CPU autocast, fp32 states stay fp32, and each layer saves a bf16 copy.

    Args:
        module: Unused.
        inputs: Unused.
        embeddings: `(num_rows, length, embedding_size)`.

    Returns:
        `embeddings`, in the autocast dtype if CPU autocast is enabled.
    """
    is_cpu_autocast = embeddings.is_cpu and torch.is_autocast_enabled("cpu")
    return embeddings.to(torch.get_autocast_dtype("cpu")) if is_cpu_autocast else embeddings


def get_states(output: BaseModelOutput, all_layers: bool) -> Tensor:
    """Return the `(num_rows, length, hidden_size)` last states, or with `all_layers` every layer's, concatenated."""
    return torch.cat(output.hidden_states, -1) if all_layers else output.last_hidden_state
