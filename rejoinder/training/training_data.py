"""Loading and validation of the training and evaluation datasets of a run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from datasets import Dataset, IterableDataset

from ..data.errors import DataError
from ..data.loading import load_dialogues
from ..data.options import ReadOptions
from ..data.sources import Source, open_source
from ..data.splits import compute_holdout_ratio
from ..data.storage import cache_parsed_source
from ..data.validation import check_data

_STREAM_SAMPLE_SIZE = 1000  # rows


@dataclass(frozen=True)
class TrainingData:
    """The inputs of a run. The attributes that `train_model` also takes are documented there.

    Attributes:
        has_questions: Whether the model answers questions, so that every example must have one.
        whole_conversations: As for `load_dialogues`. It also makes a holdout the default.
    """

    train_source: Any
    eval_source: Any
    read_options: Mapping[str, Any]
    holdout: float | None
    seed: int
    streaming: bool
    has_questions: bool
    whole_conversations: bool

    def load_datasets(self) -> tuple[Dataset, Dataset | None]:
        """Return the training dataset, which for a stream is its first rows, and the evaluation dataset, if any."""
        source = self._open_source(self.train_source, self.streaming)
        if self.holdout:
            return self._load_splits(source, self.holdout)
        if self.whole_conversations and self.holdout is None and self.eval_source is None and not self.streaming:
            reply_counts = [len(example.replies) for example in source.read()]
            # Some data is too small to split. Any other error is raised again below, when all of it is loaded.
            with suppress(DataError):
                if holdout := compute_holdout_ratio(sum(reply_counts), len(reply_counts)):
                    return self._load_splits(source, holdout)
        if self.streaming:
            train_dataset = materialize_stream(self._load_stream(source).take(_STREAM_SAMPLE_SIZE))
            check_data(train_dataset, source.name, self.has_questions, labelled=True)
        else:
            train_dataset = self._load_dataset(source, seed=self.seed)
        if self.eval_source is None:
            return train_dataset, None
        return train_dataset, self._load_dataset(self._open_source(self.eval_source, False), for_evaluation=True)

    def open_stream(self) -> IterableDataset:
        """Return the whole training stream, shuffled."""
        return self._load_stream(self._open_source(self.train_source, True)).shuffle(self.seed)

    def _open_source(self, source: Any, streaming: bool) -> Source:
        if not isinstance(source, Source):
            source = open_source(source, ReadOptions(**self.read_options), streaming)
        return source if streaming else cache_parsed_source(source)

    def _load_stream(self, source: Source) -> IterableDataset:
        return load_dialogues(source, streaming=True, whole_conversations=self.whole_conversations, seed=self.seed)

    def _load_dataset(self, source: Source, **options: Any) -> Dataset:
        dataset = load_dialogues(source, whole_conversations=self.whole_conversations, **options)
        check_data(dataset, source.name, self.has_questions, labelled=True)
        return dataset

    def _load_splits(self, source: Source, holdout: float) -> tuple[Dataset, Dataset]:
        return (
            self._load_dataset(source, split="train", holdout=holdout, seed=self.seed),
            self._load_dataset(source, split="validation", holdout=holdout, seed=self.seed),
        )


def materialize_stream(stream: IterableDataset) -> Dataset:
    """Read all rows of `stream` into an in-memory dataset."""
    rows = list(stream)
    return Dataset.from_dict({name: [row[name] for row in rows] for name in stream.features}, info=stream.info)
