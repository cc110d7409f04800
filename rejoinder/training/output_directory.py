"""Whether a run may write to its output directory, and which checkpoint it resumes from."""

import json
import os
from contextlib import suppress
from pathlib import Path

from ..modeling.saving.trainer_checkpoints import list_trainer_checkpoints

_STATE_FILENAME = "trainer_state.json"  # `Trainer` writes it last.


def find_resume_checkpoint(
    output_dir: str | os.PathLike[str], resume_from_checkpoint: str | bool | None, allow_overwrite: bool = False
) -> str | None:
    """Resolve `resume_from_checkpoint` to a complete checkpoint.

    Args:
        output_dir: The run's output directory.
        resume_from_checkpoint: A checkpoint's directory. `True` or `output_dir` selects the newest complete one.
        allow_overwrite: Accept an `output_dir` that has a model or checkpoints.

    Returns:
        The checkpoint's directory, or `None` if training starts at step 0.

    Raises:
        ValueError: If the checkpoint is incomplete, or training would overwrite an earlier run.
    """
    output_directory = Path(output_dir)
    checkpoint = None
    if resume_from_checkpoint and not isinstance(resume_from_checkpoint, bool):
        checkpoint = Path(resume_from_checkpoint)
    existing_checkpoints = list_trainer_checkpoints(output_directory)
    if resume_from_checkpoint is True or (checkpoint and checkpoint.resolve() == output_directory.resolve()):
        checkpoint = next(filter(_is_complete, reversed(existing_checkpoints)), None)
        existing_checkpoints = []  # Complete or not, they belong to this run.
    elif checkpoint and not _is_complete(checkpoint):
        raise ValueError(
            f"resume_from_checkpoint={checkpoint} is incomplete: {_STATE_FILENAME} is missing or truncated. Pass true "
            f"to resume from the newest complete checkpoint in {output_directory}"
        )

    has_earlier_run = bool(existing_checkpoints) or (output_directory / "config.json").exists()
    resumes_that_run = checkpoint is not None and checkpoint.resolve().parent == output_directory.resolve()
    if has_earlier_run and not (resumes_that_run or allow_overwrite):
        raise ValueError(
            f"{output_directory} is not empty: it has an earlier run. Choose another output_dir, or set "
            "resume_from_checkpoint"
        )
    return str(checkpoint) if checkpoint else None


def _is_complete(checkpoint: Path) -> bool:
    with suppress(OSError, ValueError):
        return bool(json.loads((checkpoint / _STATE_FILENAME).read_bytes()))
    return False
