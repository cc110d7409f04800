"""The `checkpoint-N` directories that `Trainer` writes during a run."""

import re
from pathlib import Path

CHECKPOINT_PREFIX = "checkpoint-"

_NAME_PATTERN = re.compile(rf"{CHECKPOINT_PREFIX}\d+")


def is_trainer_checkpoint(path: Path) -> bool:
    """Return whether `path` is named `checkpoint-N`. It need not exist."""
    return _NAME_PATTERN.fullmatch(path.name) is not None


def list_trainer_checkpoints(output_directory: Path) -> list[Path]:
    """Return the `checkpoint-N` entries of `output_directory` by ascending step."""
    checkpoints = filter(is_trainer_checkpoint, output_directory.glob("*"))
    return sorted(checkpoints, key=lambda path: int(path.name.removeprefix(CHECKPOINT_PREFIX)))
