"""Validation of an output directory before any work starts."""

import os
from pathlib import Path

from ..modeling.saving.trainer_checkpoints import is_trainer_checkpoint


def is_run_artifact(path: Path) -> bool:
    """Return whether `path` is a checkpoint or log directory, which `Trainer` writes before the final model."""
    return path.is_dir() and (is_trainer_checkpoint(path) or path.name == "runs")


def check_output_directory(output_dir: str | os.PathLike[str], allow_run_artifacts: bool = False) -> None:
    """Raise `ValueError` unless `output_dir` is missing or an empty directory.

    Args:
        output_dir: The path to check.
        allow_run_artifacts: Accept what a run leaves if it is killed before its first complete checkpoint.
    """
    directory = Path(output_dir)
    if not directory.exists(follow_symlinks=False):
        return
    if not directory.is_dir():
        raise ValueError(f"{output_dir} exists and is not a directory: choose another --output-dir")
    if not all(allow_run_artifacts and is_run_artifact(path) for path in directory.iterdir()):
        raise ValueError(f"{output_dir} is not empty: choose another --output-dir")
