"""Loading and running the native code that is stored with a compiled checkpoint."""

import json
import os
import platform
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict

import torch
from torch import Tensor

from ..modeling.processing.turn_schema import flatten_batch
from ..version import __version__
from .torch_internals import load_aoti_package

MANIFEST_NAME = "compiled.json"

_FORMAT_VERSION = 4  # Increase it when a function's name, inputs or outputs change.
_EXPORT_ADVICE = "run `rejoinder export --format compiled` on this machine"


class FunctionSignature(TypedDict):
    """The names of a compiled function's positional inputs and outputs."""

    inputs: list[str]
    outputs: list[str]
    max_input_size: NotRequired[int]  # in units of `get_input_size`; larger batches are faster in eager mode


class CompiledFunction:
    """The native code of an `ExportableFunction`. Threads can share it.

    Args:
        path: Its AOTInductor package.
        signature: The order of its inputs and outputs.
    """

    def __init__(self, path: Path, signature: FunctionSignature) -> None:
        self.signature = signature
        self._lock = threading.Lock()
        try:
            self._package = load_aoti_package(path)
        except RuntimeError as error:
            raise ValueError(f"{path} is missing or damaged ({error}): {_EXPORT_ADVICE}") from None

    def is_faster_for(self, batch: Mapping[str, Any]) -> bool:
        """Whether `batch` is within the size for which the export measured a speedup."""
        return "max_input_size" not in self.signature or get_input_size(batch) <= self.signature["max_input_size"]

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        """Map a nested batch on the CPU to named outputs, as the function's `compute` does."""
        tensors = flatten_batch(batch)
        inputs = [tensors[path].contiguous() for path in self.signature["inputs"]]
        torch.get_num_threads()  # The first call in a thread applies `torch.set_num_threads` to its OpenMP state.
        with self._lock:
            outputs = self._package.run(inputs)
        return dict(zip(self.signature["outputs"], outputs, strict=True))


class CompiledModel(dict[str, CompiledFunction]):
    """The compiled functions of a checkpoint, by name. It is empty for a model that runs eagerly."""

    requires_rounded_shapes = True  # whether matrix kernels are built at run time, for each new shape

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Load the native code, or raise `ValueError` if it was built for other software or hardware."""
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        _check_manifest(manifest, directory)
        model = cls()
        model.requires_rounded_shapes = manifest["requires_rounded_shapes"]
        for name, signature in manifest["functions"].items():
            model[name] = CompiledFunction(get_package_path(directory, name), signature)
        return model


def get_input_size(batch: Mapping[str, Any]) -> int:
    """Return the number of elements in the `texts` of a batch, as a measure of its cost."""
    return sum(tensor.numel() for tensor in batch["texts"].values())


def is_compiled(name_or_path: str | os.PathLike[str]) -> bool:
    """Whether this is a local directory with native code. Native code is never loaded from the Hub."""
    return Path(name_or_path, MANIFEST_NAME).is_file()


def get_package_path(directory: Path, function_name: str) -> Path:
    """Return the path of a function's native code in a compiled checkpoint."""
    return directory / f"{function_name}.pt2"


def write_manifest(directory: Path, signatures: Mapping[str, FunctionSignature], requires_rounded_shapes: bool) -> None:
    """Record the compiled functions in `directory`, and the environment that they require."""
    manifest = _describe_environment() | {"functions": signatures, "requires_rounded_shapes": requires_rounded_shapes}
    (directory / MANIFEST_NAME).write_text(json.dumps(manifest))


def _check_manifest(manifest: dict[str, Any], directory: Path) -> None:
    environment = _describe_environment()
    for name in ("torch", "rejoinder"):
        if manifest[name] != environment[name]:
            raise ValueError(
                f"{directory} was compiled for {name} {manifest[name]}, and this is {environment[name]}: "
                f"{_EXPORT_ADVICE}"
            )
    if manifest.get("format") != _FORMAT_VERSION:
        raise ValueError(
            f"{directory} has compiled format {manifest.get('format')}, and this build reads {_FORMAT_VERSION}: "
            f"{_EXPORT_ADVICE}"
        )
    if manifest["platform"] != environment["platform"] or set(manifest["processor"]) - set(environment["processor"]):
        raise ValueError(f"{directory} was compiled for another type of processor: {_EXPORT_ADVICE}")


def _describe_environment() -> dict[str, Any]:
    return {
        "format": _FORMAT_VERSION,
        "torch": str(torch.__version__),
        "rejoinder": __version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": sorted(name for name, value in torch.cpu.get_capabilities().items() if value is True),
    }
