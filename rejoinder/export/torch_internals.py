"""The private torch APIs that inference and training need. setup.cfg bounds torch to the version that has them."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

_MODULE_HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TENSOR_HOOK_ATTRIBUTES = ("_backward_hooks", "_post_accumulate_grad_hooks")


def iterate_hooks(modules: Iterable[nn.Module], weights: Iterable[Tensor]) -> Iterator[Callable[..., object]]:
    """Yield the global module hooks, and those of `modules` and `weights`."""
    registries = [getattr(nn.modules.module, f"_global{name}") for name in _MODULE_HOOK_ATTRIBUTES]
    registries += [getattr(module, name) for module in modules for name in _MODULE_HOOK_ATTRIBUTES]
    registries += [getattr(weight, name) for weight in weights for name in _TENSOR_HOOK_ATTRIBUTES]
    return (hook for registry in registries if registry for hook in registry.values())


def count_in_place_edits(tensors: Iterable[Tensor]) -> int:
    """Return a number that increases with each in-place operation on one of `tensors`, of any shape."""
    return sum(tensor._version for tensor in tensors)


def load_aoti_package(path: Path) -> torch._C._aoti.AOTIModelPackageLoader:
    """Load native code for the CPU. The public `aoti_load_package` imports the whole compiler."""
    # This option removes the loader's pool of model instances. It doesn't limit the kernels' threads.
    run_single_threaded = True
    return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", run_single_threaded, 1, -1, False)


def create_int8_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Pack a weight for FBGEMM.

    Args:
        weight: `(output_size, input_size)` int8.
        scales: `(output_size,)` factors that restore its rows.

    Returns:
        A function from `(…, input_size)` fp32 inputs in [-1, 1], which it quantizes, to `(…, output_size)` products.
    """
    zero_points = torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # Quantized tensors are deprecated.
        quantized_weight = torch._make_per_channel_quantized_tensor(weight, scales.double(), zero_points, 0)
        packed_weight = torch.ops.quantized.linear_prepack(quantized_weight, None)
    # The Python wrapper would search the arguments for tracing objects, which slows a short text down.
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op
    return lambda inputs: multiply(inputs, 1 / 127, 128, packed_weight)


def copy_tensors(targets: list[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each of `sources` into the target of the same shape, with fused kernels."""
    torch._foreach_copy_(targets, list(sources))
