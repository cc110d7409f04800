"""int8 matrix products for an uncompiled encoder, which leave the model and its fp32 weights unchanged."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..export.bert_layers import quantize_weight

_ROTATION_SIZE = 32
_MIN_FEATURES = 768  # Smaller products gain little more than the quantization of their inputs costs.
_MAX_VALUE = 127
_INPUT_ZERO_POINT = 128  # oneDNN is fast on every processor only with unsigned inputs.


class _QuantizedRows(NamedTuple):
    values: Tensor  # (num_rows, in_features) uint8, offset by `_INPUT_ZERO_POINT`
    scales: Tensor  # (num_rows, 1)


class _RotatedInt8Linear:
    """A linear layer with per-channel int8 weights and per-token int8 inputs.

    DeBERTa's weights and activations have outliers, which would leave the other values few bits. So both are mixed by
    the same Hadamard rotation (as in QuaRot), which preserves their products and needs no calibration data.

    Args:
        linear: An fp32 layer on the CPU, whose `in_features` is a multiple of `_ROTATION_SIZE`.

    Attributes:
        feature_scales: `(in_features,)` factors on the input. Layers without them can share a quantized input.
    """

    @torch.no_grad()
    def __init__(self, linear: nn.Linear) -> None:
        weight: Tensor = linear.weight
        self.feature_scales = None
        # A feed-forward block's output weights reach 700 standard deviations, so part of that moves to the inputs.
        if linear.in_features > linear.out_features:
            self.feature_scales = _compute_row_maxima(weight.T)[:, 0].sqrt()
            weight = weight / self.feature_scales
        weight, self._weight_scales = quantize_weight(_rotate_rows(weight))
        self._weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._offsets = -_INPUT_ZERO_POINT * weight.sum(1) * self._weight_scales
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias

    def multiply_rows(self, rows: _QuantizedRows) -> Tensor:
        """Return the layer's `(num_rows, out_features)` fp32 output, for inputs that have its `feature_scales`."""
        weight_arguments = self._weight, self._weight_scales, self._zero_points, self._offsets
        products = torch.ops.onednn.qlinear_pointwise(
            rows.values, 1.0, 0, *weight_arguments, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self._bias, products, rows.scales, out=products)


class Int8Products(TorchFunctionMode):
    """A context in which the calling thread runs a transformer's large linear layers in int8, without gradients.

    That applies to `(batch_size, length, in_features)` token states. Other inputs, such as DeBERTa's cached relative
    positions, stay in fp32.

    Args:
        transformer: An fp32 model on the CPU that modifies no layer's input in place. It is quantized once, here.
    """

    def __init__(self, transformer: nn.Module) -> None:
        super().__init__()
        self._layers: dict[Tensor, _RotatedInt8Linear] = {
            module.weight: _RotatedInt8Linear(module)
            for module in transformer.modules()
            if isinstance(module, nn.Linear)
            and min(module.weight.shape) >= _MIN_FEATURES
            and module.in_features % _ROTATION_SIZE == 0
        }
        self._last_input: tuple[Tensor, _QuantizedRows] | None = None  # The query, key and value layers share theirs.

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is F.linear and not kwargs and not torch.is_autocast_enabled("cpu"):
            states, weight, *_ = args
            if states.dim() == 3 and weight in self._layers:
                return self._apply_layer(self._layers[weight], states).unflatten(0, states.shape[:2])
        return function(*args, **kwargs or {})

    def _apply_layer(self, layer: _RotatedInt8Linear, states: Tensor) -> Tensor:
        """Map `(batch_size, length, in_features)` to `(batch_size * length, out_features)`."""
        if layer.feature_scales is not None:
            return layer.multiply_rows(_quantize_states(states * layer.feature_scales))
        last_input = self._last_input  # It is read once, since another thread can replace it.
        if last_input is None or last_input[0] is not states:
            last_input = self._last_input = states, _quantize_states(states)
        return layer.multiply_rows(last_input[1])


def _quantize_states(states: Tensor) -> _QuantizedRows:
    """Rotate and quantize each token of `(batch_size, length, in_features)`."""
    rows = _rotate_rows(states.flatten(0, 1))
    scales = _compute_row_maxima(rows) / _MAX_VALUE
    # The cast truncates, so the added half rounds. It is faster by way of int32.
    return _QuantizedRows(rows.mul_(scales.reciprocal()).add_(_INPUT_ZERO_POINT + 0.5).int().to(torch.uint8), scales)


def _rotate_rows(rows: Tensor) -> Tensor:
    """Return `(num_rows, in_features)` with each block of `_ROTATION_SIZE` features rotated."""
    return (rows.reshape(-1, _ROTATION_SIZE) @ _build_rotation()).view(rows.shape)


@cache
def _build_rotation() -> Tensor:
    """Return an orthonormal Hadamard matrix. Without random signs it would put the features' mean in one value."""
    signs = 2 * torch.randint(2, (_ROTATION_SIZE, 1), generator=torch.Generator().manual_seed(0)) - 1
    matrix = torch.ones(1, 1)
    while len(matrix) < _ROTATION_SIZE:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return signs * matrix / _ROTATION_SIZE**0.5


def _compute_row_maxima(rows: Tensor) -> Tensor:
    """Return the `(num_rows, 1)` largest magnitudes of `(num_rows, size)`, which are never zero."""
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=1e-12)
