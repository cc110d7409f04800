"""Where a checkpoint keeps its knowledge base, so that no upload of a whole directory includes private triples.

The stock `Trainer` uploads a `checkpoint-N` into a subdirectory of the repository, where its `.gitignore` has no
effect. The one at the root arrives in a separate commit, which can fail. So these checkpoints keep private triples
under `.cache/huggingface`, which huggingface_hub excludes from every upload, before it sends any request.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .files import STAGING_PREFIX
from .ignore_file import KNOWLEDGE_FILENAMES, KNOWLEDGE_NAME, write_ignore_file
from .trainer_checkpoints import is_trainer_checkpoint

PRIVATE_SUBFOLDER = ".cache/huggingface/knowledge"


def prepare_knowledge_directory(save_directory: str | os.PathLike[str], is_private: bool) -> Path:
    """Exclude a private knowledge base from uploads, before it is written.

    Args:
        save_directory: A checkpoint, or its staging directory.
        is_private: Whether the knowledge base has triples that are not known to be public.

    Returns:
        The directory to write the knowledge base to, which may not exist yet.
    """
    directory = Path(save_directory).absolute()
    write_ignore_file(directory, is_private)
    checkpoint = directory.parent if directory.name.startswith(STAGING_PREFIX) else directory
    if not (is_private and is_trainer_checkpoint(checkpoint)):
        return directory
    (checkpoint / PRIVATE_SUBFOLDER).mkdir(parents=True, exist_ok=True)
    for filename in KNOWLEDGE_FILENAMES:  # Those of an overwritten checkpoint would be uploaded, and loaded first.
        with suppress(FileNotFoundError):
            (checkpoint / filename).replace(checkpoint / PRIVATE_SUBFOLDER / filename)
    return directory / PRIVATE_SUBFOLDER


def resolve_knowledge_options(name_or_path: str | os.PathLike[str], hub_options: dict[str, Any]) -> dict[str, Any]:
    """Return the download arguments `hub_options`, with the `subfolder` in which the checkpoint has its knowledge."""
    subfolder = Path(hub_options.get("subfolder") or "")
    directory = Path(name_or_path, subfolder)
    if (directory / KNOWLEDGE_NAME).exists() or not (directory / PRIVATE_SUBFOLDER / KNOWLEDGE_NAME).exists():
        return hub_options
    return hub_options | {"subfolder": (subfolder / PRIVATE_SUBFOLDER).as_posix()}
