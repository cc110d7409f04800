"""Writing a complete checkpoint to a directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel
from transformers.utils import CONFIG_NAME

from .card_sections import update_card
from .embedding_module import DialogueEmbeddingModule, has_similarity, write_module_configs
from .files import replace_file, staging_directory, translate_write_errors
from .ignore_file import IGNORE_FILENAME, write_ignore_file
from .model_card import build_card_metadata, render_card_sections
from .remote_code import export_code, get_class_reference

CARD_NAME = "README.md"
WEIGHT_PATTERNS = ["model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"]


@contextmanager
def stage_checkpoint(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files replace those in `directory` once all are written.

    Nothing loads without a config, so the old config is deleted first and the new one is moved last.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with staging_directory(directory) as staging_path, translate_write_errors(directory):
        yield staging_path
        if not (staging_path / CONFIG_NAME).exists():  # transformers left the writing to another process.
            return
        (staging_path / IGNORE_FILENAME).unlink(missing_ok=True)  # The user's is appended to, never replaced.
        (directory / CONFIG_NAME).unlink(missing_ok=True)
        for pattern in WEIGHT_PATTERNS:
            for stale_path in directory.glob(pattern):
                if not (staging_path / stale_path.name).exists():
                    stale_path.unlink()
        for path in sorted(list_files(staging_path), key=lambda path: path.name == CONFIG_NAME):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            replace_file(staging_path / path, directory / path)


def list_files(directory: Path) -> list[Path]:
    """Return the relative path of each file in `directory`, at any depth."""
    return [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]


def set_auto_maps(model: PreTrainedModel) -> None:
    """Point the config and the processor at the exported code, or at none if the model's class is not exported."""
    config = model.config
    processor = model._processor
    vars(config).pop("auto_map", None)
    if model.exports_code():
        config.auto_map = {"AutoConfig": get_class_reference(type(config))}
        config.auto_map |= {auto_class.__name__: get_class_reference(type(model)) for auto_class in model.auto_classes}
    if processor is not None:
        vars(processor).pop("auto_map", None)
        if model.exports_code():
            processor.auto_map = {"AutoProcessor": get_class_reference(type(processor))}


def write_auxiliary_files(model: PreTrainedModel, staging_directory: Path, output_directory: Path) -> None:
    """Write the processor, the code and the card: every file except the weights and the config.

    Args:
        model: The model that is being saved.
        staging_directory: Where the files are written.
        output_directory: Where they will be moved. The edits of its card are kept.
    """
    write_ignore_file(output_directory, has_private_knowledge(model))
    classes = [type(model), type(model.config)]
    if model._processor is not None:
        model.processor.save_pretrained(staging_directory)
        classes.append(type(model.processor))
    if model.exports_code():
        if has_similarity(model):
            write_module_configs(staging_directory, get_class_reference(DialogueEmbeddingModule))
            classes.append(DialogueEmbeddingModule)
        export_code(classes, staging_directory)
    write_card(model, staging_directory, read_card(output_directory / CARD_NAME) or model._card)


def has_private_knowledge(model: PreTrainedModel) -> bool:
    """Whether the model's knowledge base has triples that are not known to be public."""
    retriever = getattr(model._processor, "retriever", None)
    return retriever is not None and retriever.knowledge.private


def read_card(path: str | os.PathLike[str] | None) -> str | None:
    """Return the text of the model card at `path`, or `None` if there is no such file."""
    return Path(path).read_text(encoding="utf-8-sig", errors="replace") if path and Path(path).is_file() else None


def write_card(
    model: PreTrainedModel, directory: Path, existing_card: str | None, user_metadata: dict[str, Any] | None = None
) -> None:
    """Write the model's card into `directory`, with the edits of `existing_card` and the fields of `user_metadata`."""
    card = update_card(existing_card, render_card_sections(model), build_card_metadata(model), user_metadata)
    (directory / CARD_NAME).write_text(card, encoding="utf-8")
