"""`learn_from_chats`: from a chat export to a model, a calibrated bank and a report, in resumable stages."""

import hashlib
import json
import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ..bank.chats import read_chats
from ..bank.entries import Entry, parse_entry
from ..bank.mining import mine_conversations
from ..bank.reply_bank import ReplyBank
from ..data.examples import Conversation, Example
from ..data.loading import load_dialogues
from ..data.options import ParseStats, ReadOptions
from ..data.sources import Source
from ..data.splits import create_split_reader
from ..evaluation.bank_metrics import evaluate_bank
from ..inference.ranker import Ranker
from ..pages.report import render_bank_report
from ..training.staging import publish_model, remove_partial_model
from ..training.workflow import train_model
from ..version import __version__
from .run_directory import RunDirectory, hash_path

logger = logging.getLogger(__name__)

MODEL_NAME = "model"
BANK_NAME = "replies.bank"
REPORT_NAME = "report.html"
_OUTPUT_NAMES = (MODEL_NAME, BANK_NAME, REPORT_NAME)

_TEST_RATIO = 0.1
_MAX_TEST_CONVERSATIONS = 500


def learn_from_chats(
    chats: Any,
    output_dir: str | os.PathLike[str],
    *,
    replies: Iterable[Entry | str | Mapping[str, Any]] | None = None,
    min_conversations: int = 3,
    encoder: str | None = None,
    model_settings: Mapping[str, Any] | None = None,
    training_settings: Mapping[str, Any] | None = None,
    read_options: Mapping[str, Any] | None = None,
    callbacks: Sequence[TrainerCallback] = (),
    progress: bool = False,
    log: Callable[[str], object] = logger.info,
) -> dict[str, Any] | None:
    """Train a model, fit a bank, and evaluate it on held-out conversations, as `rejoinder learn` does.

    After an interruption, a call with the same inputs resumes from the last completed stage or training checkpoint.
    The chats are never written to a temporary file.

    Args:
        chats: Chat logs, as for `load_dialogues`.
        output_dir: Receives `model`, `replies.bank` and `report.html`. It must be new, empty, or from such a call.
        replies: Approved replies, as for `ReplyBank`. By default they are mined from the chats.
        min_conversations: As for `mine_replies`.
        encoder: As for `train_model`, like the next four.
        model_settings: Fields of the model's config and of its processor.
        training_settings: Fields of `TrainingArguments`, and `global_batch_size`.
        read_options: Fields of `ReadOptions`.
        callbacks: Passed to the trainer.
        progress: Show progress bars for the bank.
        log: Receives status messages.

    Returns:
        The result of `evaluate_bank`, or `None` if an earlier call had completed every stage.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise ValueError("learn runs in one process: on several devices, use `rejoinder train` and `bank build`")
    training_overrides = dict(training_settings or {})
    if str(training_overrides.pop("resume_from_checkpoint", True)).lower() != "true":
        raise ValueError("learn always resumes from its output directory: omit --resume-from-checkpoint")

    source_name = str(chats) if isinstance(chats, str | os.PathLike) else "the dataset"
    conversations = list(read_chats([chats], **(read_options or {})))
    train_conversations, test_conversations = _split_conversations(conversations, source_name)
    # Before training, so that an invalid list of replies fails fast.
    if replies is None:
        entries = mine_conversations(train_conversations, min_conversations)
    elif isinstance(replies, str | os.PathLike):
        raise TypeError(f"replies must be a list, not the path {replies}: pass read_replies(path)")
    else:
        entries = [parse_entry(reply) for reply in replies]

    encoder_id = hash_path(Path(encoder)) if encoder and Path(encoder).is_dir() else encoder
    settings = [__version__, encoder_id, dict(model_settings or {}), training_overrides]
    fingerprint = _hash_records([settings, *map(vars, entries), *map(vars, conversations)])
    run = RunDirectory(Path(output_dir), fingerprint, _OUTPUT_NAMES)
    with run.acquire():
        if completed_names := list(filter(run.has_output, _OUTPUT_NAMES)):
            log(f"Already complete in {output_dir}: {', '.join(completed_names)}")
        if run.has_output(REPORT_NAME):
            return None

        if not run.has_output(MODEL_NAME):
            train_in_directory = partial(
                train_model,
                _create_source(train_conversations, source_name),
                encoder=encoder,
                model_settings=model_settings,
                training_settings=training_overrides | {"resume_from_checkpoint": True},
                callbacks=callbacks,
                log=log,
            )
            _stage_model(run.staging_directory, train_in_directory)
            run.publish_output(MODEL_NAME)

        ranker = Ranker.from_pretrained(run.path / MODEL_NAME)
        if run.has_output(BANK_NAME):
            bank = ReplyBank.load(run.path / BANK_NAME, ranker)
        else:
            bank = ReplyBank(ranker, () if replies is None else entries, progress=progress)
            if replies is None:
                bank.add_mined(entries, train_conversations, min_conversations, [chats], progress=progress)
            else:
                bank.mark_approved(entry.id for entry in entries)  # They may be reviewed output of `bank list`.
            bank.fit_conversations(train_conversations, progress=progress, sources=[chats])
            (run.staging_directory / BANK_NAME).unlink(missing_ok=True)
            bank.save(run.staging_directory / BANK_NAME)
            run.publish_output(BANK_NAME)

        test_dataset = load_dialogues(_create_source(test_conversations, source_name))
        metrics = evaluate_bank(bank, test_dataset, progress=progress, logs=train_conversations)
        (run.staging_directory / REPORT_NAME).write_text(render_bank_report(metrics), encoding="utf-8")
        run.publish_output(REPORT_NAME)
        return metrics


def _stage_model(staging_directory: Path, train_in_directory: Callable[[Path], object]) -> None:
    """Train or resume, and leave the final model without checkpoints in `staging_directory / MODEL_NAME`."""
    model_directory = staging_directory / MODEL_NAME
    training_directory = staging_directory / "training" / MODEL_NAME
    if not model_directory.exists():
        remove_partial_model(training_directory)
        train_in_directory(training_directory)
    publish_model(training_directory, model_directory)


def _split_conversations(
    conversations: list[Conversation], source_name: str
) -> tuple[list[Conversation], list[Conversation]]:
    """Return the training conversations, and the test conversations that only the report uses."""
    source = _create_source(conversations, source_name)
    test_ratio = min(_TEST_RATIO, _MAX_TEST_CONVERSATIONS / len(conversations))

    def read_split(split: str) -> list[Conversation]:
        examples = create_split_reader(source, split, test_ratio, seed=0)(None)
        return [example for example in examples if isinstance(example, Conversation)]

    return read_split("train"), read_split("validation")


def _create_source(conversations: list[Conversation], name: str) -> Source:
    # Each read gets its own copies, because deduplication modifies examples.
    serialized_conversations = pickle.dumps(conversations)

    def read_conversations(options: ReadOptions, notes: ParseStats) -> Iterator[Example]:
        return iter(pickle.loads(serialized_conversations))

    return Source(name, ReadOptions(), read_conversations)


def _hash_records(records: Iterable[object]) -> str:
    hasher = hashlib.sha256()
    for record in records:
        hasher.update(json.dumps(record, sort_keys=True, default=str).encode())
    return hasher.hexdigest()
