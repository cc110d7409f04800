"""The `.gitignore` that keeps private files out of uploads of a whole directory, such as the stock `Trainer`'s."""

import os
from pathlib import Path

from .trainer_checkpoints import CHECKPOINT_PREFIX, is_trainer_checkpoint

IGNORE_FILENAME = ".gitignore"
KNOWLEDGE_NAME = "knowledge.json"
FACTS_NAME = "knowledge.safetensors"
TAGGER_NAME = "tagger.json"
KNOWLEDGE_FILENAMES = [KNOWLEDGE_NAME, FACTS_NAME, TAGGER_NAME]

_TRAINING_ARTIFACT_PATTERNS = [
    "training_args.bin",
    "*.pt",
    "*.pth",
    "*.html",
    "*.jsonl",
    "*.csv",
    "*.bank*",
    "runs/",
    f"{CHECKPOINT_PREFIX}*/",
]


def write_ignore_file(directory: str | os.PathLike[str], has_private_knowledge: bool) -> None:
    """Create the `.gitignore` of a checkpoint. Call this before private triples are written.

    The Hub applies only the `.gitignore` at a repository's root. For `Trainer` that is `output_dir`, the parent of
    each `checkpoint-N`, so private triples are listed there too.

    Args:
        directory: The checkpoint.
        has_private_knowledge: Whether to list the knowledge base's files, also in an existing `.gitignore`.
    """
    directory = Path(directory).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / IGNORE_FILENAME
    if not path.exists():
        _append_patterns(path, _TRAINING_ARTIFACT_PATTERNS)
    if has_private_knowledge:
        _append_patterns(path, KNOWLEDGE_FILENAMES)
        if is_trainer_checkpoint(directory):
            write_ignore_file(directory.parent, has_private_knowledge)


def _append_patterns(path: Path, patterns: list[str]) -> None:
    content = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if missing_patterns := [pattern for pattern in patterns if pattern not in content.splitlines()]:
        separator = "\n" if content and not content.endswith("\n") else ""
        with path.open("a", encoding="utf-8") as file:
            file.write(separator + "\n".join(missing_patterns) + "\n")
