"""The layers of a BERT encoder for inference, with products in fp32 or int8."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedConfig

from ..modeling.encoding.unpadded import UnpaddedPack
from .torch_internals import create_int8_product

# The modules of each layer, by their names in a checkpoint. The outputs of the first three are concatenated.
_LINEAR_NAMES = (
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    ("attention.output.dense",),
    ("intermediate.dense",),
    ("output.dense",),
)
_NORM_NAMES = ("attention.output.LayerNorm", "output.LayerNorm")
_MAX_PAIR_SUM = 127  # After two roundings it is at most 128, and 128 * 255 fits in 16 bits.


class Affine(NamedTuple):
    """The parameters of a linear layer or a layer norm."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def from_state_dict(cls, weights: Mapping[str, Tensor], module_name: str) -> Affine:
        """Select a module's parameters from `weights`, without copying them."""
        return cls(weights[f"{module_name}.weight"], weights[f"{module_name}.bias"])

    def copy_as_float(self) -> Affine:
        """Return the parameters in fp32. They are copies, because a view would keep the checkpoint's file mapped."""
        return Affine(*(tensor.to(torch.float32, copy=True) for tensor in self))


type LinearFactory = Callable[[Sequence[Affine]], Callable[[Tensor], Tensor]]


def quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return an `(output_size, input_size)` fp32 `weight` as int8, and its `(output_size,)` scales.

    Without VNNI, two adjacent products are summed in 16 bits. Bounding each pair of weights loses less than dropping
    a bit would.
    """
    scales = (weight[:, ::2].abs() + weight[:, 1::2].abs()).amax(1).clamp(min=1e-12) / _MAX_PAIR_SUM
    return (weight / scales[:, None]).round_().to(torch.int8), scales


class FloatLinear:
    """Concatenated linear layers, whose parameters are in fp32."""

    def __init__(self, parts: Sequence[Affine]) -> None:
        self.parts = parts

    def __call__(self, states: Tensor) -> Tensor:
        """Map `(…, input_size)` states to `(…, output_size)`."""
        return torch.cat([F.linear(states, *part) for part in self.parts], -1)


class PackedInt8Linear:
    """Concatenated linear layers on FBGEMM, which needs no compiler and builds no kernel for each new shape."""

    def __init__(self, parts: Sequence[Affine]) -> None:
        weight, scales = quantize_weight(torch.cat([part.weight for part in parts]).float())
        self.bias = torch.cat([part.bias for part in parts]).float()
        self._multiply = create_int8_product(weight, scales)

    def __call__(self, states: Tensor) -> Tensor:
        """Map `(…, input_size)` states to `(…, output_size)`, with a scale for each token."""
        scales = states.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
        return torch.addcmul(self.bias, self._multiply(states / scales), scales)


class BertLayer:
    """One layer, with its parameters prepared for inference.

    Args:
        weights: The parameters of a `BertModel`.
        index: The layer's index.
        config: That model's config.
        create_linear: `FloatLinear` or `PackedInt8Linear`.
    """

    def __init__(
        self, weights: Mapping[str, Tensor], index: int, config: PreTrainedConfig, create_linear: LinearFactory
    ) -> None:
        def get_affines(names: Sequence[str]) -> list[Affine]:
            return [Affine.from_state_dict(weights, f"encoder.layer.{index}.{name}") for name in names]

        self.head_count = config.num_attention_heads
        self.epsilon = config.layer_norm_eps
        self.linears = [create_linear(get_affines(names)) for names in _LINEAR_NAMES]
        self.norms = [norm.copy_as_float() for norm in get_affines(_NORM_NAMES)]

    def __call__(self, states: Tensor, pack: UnpaddedPack) -> Tensor:
        """Map the `(num_tokens, hidden_size)` states of `pack` to those of the next layer."""
        projections, attention_output, intermediate, output = self.linears
        attention_norm, output_norm = self.norms
        query, key, value = projections(states).view(len(states), 3, self.head_count, -1).unbind(1)
        updates = attention_output(pack.attend(query, key, value, None).flatten(1))
        states = torch.layer_norm(updates.add_(states), states.shape[1:], *attention_norm, self.epsilon)
        updates = output(F.gelu(intermediate(states)))
        return torch.layer_norm(updates.add_(states), states.shape[1:], *output_norm, self.epsilon)
