"""Resumable training into a directory that appears only when its model is complete."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ..modeling.saving.trainer_checkpoints import list_trainer_checkpoints
from .output_validation import is_run_artifact


def remove_partial_model(training_directory: Path) -> None:
    """Remove what an interrupted final save left, which `train_model` would refuse to overwrite."""
    _remove_paths(path for path in training_directory.glob("*") if not is_run_artifact(path))


def publish_model(training_directory: Path, model_directory: Path) -> None:
    """Rename a finished run to `model_directory`, unless that was done, and remove its checkpoints."""
    if not model_directory.exists():
        training_directory.rename(model_directory)
    _remove_paths(list_trainer_checkpoints(model_directory))


def _remove_paths(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
