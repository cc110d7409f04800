"""The recipe of `builtin:pods-en`."""

import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from ..data.examples import Conversation, Message
from ..data.options import ReadOptions
from ..data.sources import open_source
from ..modeling.modeling_pods import PoDSForResponseSelection
from ..modeling.saving.files import atomic_file
from ..models import suppress_loading_warnings
from ..pretrained.weight_deltas import serialize_deltas
from .collator import DialogueCollator
from .output_validation import check_output_directory
from .pretraining_corpora import CORPORA, Corpus
from .settings import resolve_startup_settings

WEIGHTS_NAME = "pods-en.safetensors"

_BASE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_BASE_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
AUGMENTATION_SETTINGS = {"refusal_rate": 0.6, "continuation_rate": 0.25, "nudge_rate": 0.08, "split_rate": 0.04}
_SAME_CONVERSATION_WEIGHT = 0.3
_MAX_CONVERSATION_TURNS = 20
_TURN_COUNT = 88_000
_TURNS_PER_BATCH = 120
_LEARNING_RATE = 1.5e-4
_DELTA_RANK = 64
_DELTA_SCALE = 1.0

type Window = dict[str, Any]  # a row of `WINDOW_FEATURES`


def pretrain_builtin_model(
    data_directory: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    turn_count: int | None = None,
    seed: int = 0,
) -> Path:
    """Pre-train PoDS on the public corpora, and compress it. An interrupted run resumes from its last checkpoint.

    Args:
        data_directory: Has a file for each of `CORPORA`, such as `sgd.jsonl.gz`.
        output_dir: A new or empty directory, or that of an interrupted run.
        turn_count: The number of turns to train on. By default, that of the shipped model.
        seed: Seeds the sample of conversations, the initial weights and the augmentations.

    Returns:
        The file that `rejoinder/pretrained/` holds.
    """
    output_dir = Path(output_dir)
    checkpoint = get_last_checkpoint(output_dir) if output_dir.is_dir() else None
    if checkpoint is None:
        check_output_directory(output_dir)
    batches = sample_batches(Path(data_directory), turn_count or _TURN_COUNT, random.Random(seed))

    set_seed(seed)
    with suppress_loading_warnings():
        model = PoDSForResponseSelection.from_pretrained(_BASE_MODEL, revision=_BASE_REVISION, **AUGMENTATION_SETTINGS)
    model.config.pretraining_credits = [corpus.format_credit() for corpus in CORPORA]
    fine_tuning_weight = model.config.same_conversation_weight
    model.config.same_conversation_weight = _SAME_CONVERSATION_WEIGHT
    # Frozen embeddings keep the file small, and keep the words that the corpora lack usable.
    model.encoder.transformer.embeddings.requires_grad_(False)

    collator = DialogueCollator(model, seed)
    settings = {
        "num_train_epochs": 1,
        "per_device_train_batch_size": 1,  # Each item is a whole batch.
        "learning_rate": _LEARNING_RATE,
        "warmup_steps": 0.05,
        "weight_decay": 0.01,
        "disable_tqdm": False,
        "logging_steps": 0.05,
        "save_steps": 0.1,
        "save_total_limit": 1,
        "remove_unused_columns": False,
        "seed": seed,
    }
    arguments = TrainingArguments(os.fspath(output_dir), **settings | resolve_startup_settings({"seed": seed}))
    trainer = Trainer(model, arguments, lambda items: collator(items[0]), train_dataset=batches, callbacks=[collator])
    trainer.train(checkpoint)

    model.eval()
    model.config.same_conversation_weight = fine_tuning_weight
    with atomic_file(output_dir / WEIGHTS_NAME) as path:
        path.write_bytes(serialize_deltas(model, _BASE_MODEL, _BASE_REVISION, _DELTA_RANK, _DELTA_SCALE))
    return output_dir / WEIGHTS_NAME


def sample_batches(data_directory: Path, turn_count: int, rng: random.Random) -> list[list[Window]]:
    """Sample about `turn_count` turns. Each batch is from one corpus, so that its negatives are of the same domain."""
    paths = [_find_corpus_file(data_directory, corpus) for corpus in CORPORA]
    total_weight = sum(corpus.weight for corpus in CORPORA)
    batches = []
    for corpus, path in zip(CORPORA, paths, strict=True):
        conversations = _iterate_conversations(path, rng)
        remaining_count = turn_count * corpus.weight / total_weight
        while remaining_count > 0:
            batch: list[list[Message]] = []
            while sum(map(len, batch)) < _TURNS_PER_BATCH:
                batch.append(next(conversations))
            remaining_count -= sum(map(len, batch))
            batches.append(list(map(_create_window, batch)))
    return batches


def _find_corpus_file(data_directory: Path, corpus: Corpus) -> Path:
    paths = sorted(data_directory.glob(f"{corpus.file_name}.*"))
    if not paths:
        raise FileNotFoundError(
            f"{data_directory} has no {corpus.file_name}.jsonl: convert {corpus.title} from "
            f"https://github.com/{corpus.repository} to conversations"
        )
    return paths[0]


def _iterate_conversations(path: Path, rng: random.Random) -> Iterator[list[Message]]:
    """Yield the file's conversations endlessly, in a new order for each pass."""
    examples = open_source(path, ReadOptions()).read()
    conversations = [
        example.messages[:_MAX_CONVERSATION_TURNS]
        for example in examples
        if isinstance(example, Conversation) and len(example.messages) > 1
    ]
    if not conversations:
        raise ValueError(f"{path} has no conversation of two or more turns")
    while True:
        yield from rng.sample(conversations, len(conversations))


def _create_window(messages: list[Message]) -> Window:
    """Every turn but the first is a reply, whoever wrote it."""
    replies = [[message["content"]] for message in messages[1:]]
    return {"context": messages[:-1], "candidates": replies, "labels": [[1]] * len(replies)}
