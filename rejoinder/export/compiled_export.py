"""Compiling the functions of a `turns` model with AOTInductor, and keeping those that beat eager mode."""

import copy
import os
import platform
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.export import Dim

from ..hardware import get_default_dtype
from ..modeling.modeling_pods import PoDSForResponseSelection
from ..modeling.processing.style import NUM_STYLE_FEATURES
from ..modeling.processing.turn_schema import TURN_BATCH_SCHEMA, unflatten_batch
from .bert_encoder import create_int8_encoder
from .functions import ENCODE_TEXTS, POOL_CONTEXTS, RANK_CANDIDATES, ExportableFunction
from .inductor import has_vectorized_int8_gemm, write_package
from .int8 import quantize_encoder
from .runtime import CompiledFunction, FunctionSignature, get_input_size, get_package_path, write_manifest

# The axes that can vary. In the traced example all sizes differ and exceed 1, or they would be specialized.
_AXES = ("rows", "tokens", "texts", "distinct_tokens", "vocabulary", "contexts", "turns", "candidates")
_TRACE_SIZES = dict(zip(_AXES, (2, 24, 19, 23, 64, 3, 9, 17), strict=True))
_BENCHMARK_SIZES = {
    "live": dict(zip(_AXES, (1, 24, 19, 23, 64, 1, 9, 10), strict=True)),
    "bulk": dict(zip(_AXES, (16, 64, 192, 32, 512, 12, 9, 10), strict=True)),
}
_BENCHMARK_REPEATS = 9
_MAX_LIVE_SIZE_RATIO = 3  # A function that is slower in bulk runs on inputs up to this multiple of the live size.


@dataclass
class ExportTarget:
    """A function to compile.

    Args:
        function: What is compiled.
        module: Its module, in fp32 or quantized.
        eager_module: The module that it runs on without compilation, as the baseline.
        extra_inputs: Examples of the inputs outside `TURN_BATCH_SCHEMA`, by path.
        dynamic_dims: For each of those paths, the dimensions that can vary.
    """

    function: ExportableFunction
    module: nn.Module
    eager_module: nn.Module
    extra_inputs: dict[str, Tensor] = field(default_factory=dict)
    dynamic_dims: dict[str, list[int]] = field(default_factory=dict)


class ExportResult(NamedTuple):
    """The measured speed of a compiled function."""

    name: str
    speedups: dict[str, float]  # eager time over compiled time, by workload

    @property
    def is_faster(self) -> bool:
        """Whether the function is at least as fast as eager mode on a live request, and is therefore kept."""
        return self.speedups["live"] >= 1

    @property
    def is_faster_in_bulk(self) -> bool:
        """Whether it is also used for large batches."""
        return self.speedups["bulk"] >= 1


class _NamedInputModule(nn.Module):
    """Adapts an `ExportableFunction` to the positional tensors of a compiled package."""

    def __init__(self, target: ExportTarget, signature: FunctionSignature) -> None:
        super().__init__()
        self.function = target.function
        self.module = target.module
        self.signature = signature

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        batch = unflatten_batch(dict(zip(self.signature["inputs"], tensors, strict=True)))
        outputs = self.function.compute(self.module, batch)
        return [outputs[name] for name in self.signature["outputs"]]


def check_compiler() -> None:
    """Raise `ValueError` if this machine can't compile a model."""
    compiler = os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")
    if shutil.which(compiler) is None:
        raise ValueError(f"compiling needs a C++ compiler, and there is no {compiler}: install one, or name it in CXX")
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise ValueError(f"compiling needs an x86 processor, and this is {platform.machine()}")


@torch.no_grad()
def compile_model(
    model: PoDSForResponseSelection, directory: Path, extra_targets: Sequence[ExportTarget] = ()
) -> list[ExportResult]:
    """Add native code to a checkpoint. Each function is used only for the input sizes at which it beats eager mode.

    Args:
        model: The checkpoint's model, in fp32 on the CPU.
        directory: The checkpoint.
        extra_targets: Further functions, such as a bank's.

    Returns:
        The speed of each function.

    Raises:
        ValueError: If no function is faster than eager mode.
    """
    eager_model = copy.deepcopy(model)
    eager_model.encoder.transformer.to(get_default_dtype(torch.device("cpu")))
    targets = [
        ExportTarget(ENCODE_TEXTS, quantize_encoder(model.encoder), create_int8_encoder(model) or eager_model.encoder),
        ExportTarget(POOL_CONTEXTS, model.scorer, eager_model.scorer),
        ExportTarget(RANK_CANDIDATES, model, eager_model),
        *extra_targets,
    ]
    encoder_config = model.config.encoder_config
    static_sizes = {"roles": 2, "hidden": encoder_config.hidden_size, "style_features": NUM_STYLE_FEATURES}
    shares_layers = encoder_config.model_type == "albert"  # Generated products fail on shared weights.

    signatures = {}
    results = []
    for target in targets:
        name = target.function.name
        path = get_package_path(directory, name)
        generate_gemms = not (shares_layers and target.function is ENCODE_TEXTS)
        signature = _compile_function(target, static_sizes, path, generate_gemms)
        result = ExportResult(name, _measure_speedups(target, CompiledFunction(path, signature), static_sizes))
        if not result.is_faster_in_bulk:
            live_batch = unflatten_batch(_create_example_inputs(target, _BENCHMARK_SIZES["live"] | static_sizes))
            signature["max_input_size"] = _MAX_LIVE_SIZE_RATIO * get_input_size(live_batch)
        if result.is_faster:
            signatures[name] = signature
        else:
            path.unlink()
        results.append(result)
    if not signatures:
        raise ValueError("the compiled code is slower than eager mode on this processor: use the checkpoint as it is")
    generates_int8_gemms = ENCODE_TEXTS.name in signatures and has_vectorized_int8_gemm() and not shares_layers
    write_manifest(directory, signatures, requires_rounded_shapes=not generates_int8_gemms)
    return results


def _create_example_inputs(target: ExportTarget, sizes: Mapping[str, int]) -> dict[str, Tensor]:
    """Return the target's inputs by path, with the given axis `sizes`. Ones are valid values for all of them."""
    specs = {path: TURN_BATCH_SCHEMA[path] for path in target.function.input_paths}
    inputs = {path: torch.ones([sizes[axis] for axis in spec.axes], dtype=spec.dtype) for path, spec in specs.items()}
    return inputs | target.extra_inputs


def _compile_function(
    target: ExportTarget, static_sizes: dict[str, int], path: Path, generate_gemms: bool
) -> FunctionSignature:
    inputs = _create_example_inputs(target, _TRACE_SIZES | static_sizes)
    outputs = target.function.compute(target.eager_module, unflatten_batch(inputs))
    signature = FunctionSignature(inputs=list(inputs), outputs=list(outputs))
    dynamic_dims = target.dynamic_dims | {
        input_path: [dim for dim, axis in enumerate(TURN_BATCH_SCHEMA[input_path].axes) if axis in _AXES]
        for input_path in target.function.input_paths
    }
    # With `Dim.DYNAMIC`, a size that can't vary is an error now, instead of a crash later.
    shapes = [dict.fromkeys(dynamic_dims[input_path], Dim.DYNAMIC) for input_path in inputs]
    tensors = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs.values()]
    program = torch.export.export(_NamedInputModule(target, signature), (tensors,), dynamic_shapes=(shapes,))
    write_package(program, path, generate_gemms)
    return signature


@torch.inference_mode()
def _measure_speedups(
    target: ExportTarget, compiled_function: Callable[..., object], static_sizes: dict[str, int]
) -> dict[str, float]:
    eager_function = partial(target.function.compute, target.eager_module)
    speedups = {}
    for workload, sizes in _BENCHMARK_SIZES.items():
        batch = unflatten_batch(_create_example_inputs(target, sizes | static_sizes))
        # Alternating calls and taking the minimum makes the ratio robust to other load on the machine.
        timings = [
            (_time_call(eager_function, batch), _time_call(compiled_function, batch)) for _ in range(_BENCHMARK_REPEATS)
        ]
        eager_seconds, compiled_seconds = map(min, zip(*timings, strict=True))
        speedups[workload] = eager_seconds / compiled_seconds
    return speedups


def _time_call(function: Callable[..., object], batch: Mapping[str, object]) -> float:
    start_time = time.perf_counter()
    function(batch)
    return time.perf_counter() - start_time
