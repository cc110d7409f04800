"""The base class of `Ranker` and `Reader`: loading, batching and running a trained model."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..configuration.configuration_base import DialogueConfig, is_dialogue_config
from ..data.errors import DataError
from ..data.examples import Group, parse_group
from ..data.validation import check_question
from ..hardware import get_default_device, get_default_dtype
from ..modeling.modeling_base import DialoguePreTrainedModel
from ..modeling.processing.batches import PAD_INDEX, Batch
from ..models import load_checkpoint
from .text_checks import TruncationLogger, check_group_coverage

SCORE_PARTS = ("head", "similarity", "overlap")
NON_FINITE_SCORE_ERROR = "a score is NaN or infinite: the model's training diverged, or its dtype overflows"

_SORT_WINDOW_SIZE = 512  # examples
_CPU_BATCH_SIZE = 128
_CPU_JOINT_BATCH_SIZE = 16
_CPU_TURNS_BATCH_SIZE = 512  # A text is encoded once in a batch, even without the cache.
_ACCELERATOR_BATCH_MULTIPLIER = 16


@dataclass
class Prediction:
    """One example's results, each in the order of its candidates.

    Args:
        scores: The logits.
        pivots: Indexes into the context, the most influential turn first.
        facts: A reader's decisive facts.
        parts: The `SCORE_PARTS` by name, if the score is a sum of several.
        turn_scores: A reader's relevance score of each turn of the context, and `None` for a turn that it didn't read.
    """

    scores: list[float] = field(default_factory=list)
    pivots: list[list[int]] = field(default_factory=list)
    facts: list[list[str]] = field(default_factory=list)
    parts: dict[str, list[float]] = field(default_factory=dict)
    turn_scores: list[list[float | None]] = field(default_factory=list)

    @property
    def best_index(self) -> int:
        """The index of the candidate with the highest score."""
        return self.scores.index(max(self.scores))

    def truncate(self, count: int) -> Self:
        """Return a copy with the results of the first `count` candidates."""
        parts = {name: scores[:count] for name, scores in self.parts.items()}
        return type(self)(self.scores[:count], self.pivots[:count], self.facts[:count], parts, self.turn_scores[:count])

    def extend(self, other: Self) -> None:
        """Append the results of further candidates."""
        self.scores += other.scores
        self.pivots += other.pivots
        self.facts += other.facts
        self.turn_scores += other.turn_scores
        for name, scores in other.parts.items():
            self.parts.setdefault(name, []).extend(scores)


class Predictor:
    """Runs a trained model. Scores are logits: higher is better, and no score depends on another candidate.

    Args:
        model: A trained model. It is put in evaluation mode for each call.
        batch_size: The number of candidates in one forward pass, which bounds memory. The default depends on the
            device and layout.
    """

    answers_questions: ClassVar[bool]

    def __init__(self, model: DialoguePreTrainedModel, batch_size: int | None = None) -> None:
        config = model.config
        if not is_dialogue_config(config):
            raise ValueError(f"a bare {config.model_type} encoder has no head: train one with `rejoinder train`")
        if config.answers_questions != self.answers_questions:
            task, class_name = (
                ("answers questions", "Reader") if config.answers_questions else ("picks replies", "Ranker")
            )
            raise ValueError(f"a {config.model_type} model {task}: load it with `{class_name}`")
        model.eval()  # This records any training in `head_trained`.
        if not (config.head_trained or _supports_zero_shot(config)):
            raise ValueError("this model's head is untrained: train it first, with `rejoinder train`")
        if batch_size is None:
            batch_size = _CPU_JOINT_BATCH_SIZE if config.layout == "joint" else _CPU_BATCH_SIZE
            if model.device.type != "cpu":
                batch_size *= _ACCELERATOR_BATCH_MULTIPLIER
            elif config.layout == "turns":
                batch_size = _CPU_TURNS_BATCH_SIZE
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.model = model
        self.batch_size = batch_size
        self._truncation_logger = TruncationLogger()

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | os.PathLike[str],
        *,
        dtype: torch.dtype | str | None = None,
        device: torch.device | str | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a checkpoint.

        Args:
            name_or_path: A Hub name or a local directory.
            dtype: Defaults to the fastest on the device.
            device: Defaults to the fastest on this machine.
            batch_size: As in the constructor.
            kwargs: For the model's `from_pretrained`.
        """
        return cls(cls._load_model(name_or_path, dtype, device, **kwargs), batch_size)

    def score(self, examples: Iterable[Mapping[str, Any]], progress: bool = False) -> list[list[float]]:
        """Return the `scores` that `predict` gives for each of the `examples`, in input order."""
        return [prediction.scores for prediction in self.predict(examples, num_pivots=0, progress=progress)]

    def predict(
        self,
        examples: Iterable[Mapping[str, Any]],
        num_pivots: int = 3,
        progress: bool = False,
        total: int | None = None,
        check_vocabulary: bool = True,
    ) -> Iterator[Prediction]:
        """Stream a `Prediction` for each example, in input order.

        Args:
            examples: Dicts of `context` and `candidates`, and for a reader `question`.
            num_pivots: The maximum number of pivots per candidate. Zero skips pivots, facts and turn scores.
            progress: Show a progress bar.
            total: The length of an iterator, for the progress bar.
            check_vocabulary: Reject text that is mostly unknown tokens. Disable it if the caller has checked.
        """
        groups = (self._parse_example(example, index) for index, example in enumerate(examples))
        total = len(examples) if isinstance(examples, Sized) else total
        with tqdm(total=total, desc="Scoring", unit=" examples", disable=not progress, leave=False) as progress_bar:
            while window := list(islice(groups, _SORT_WINDOW_SIZE)):
                yield from self._predict_groups(window, num_pivots, progress_bar, check_vocabulary)

    @classmethod
    def _load_model(
        cls,
        name_or_path: str | os.PathLike[str],
        dtype: torch.dtype | str | None,
        device: torch.device | str | None,
        **kwargs: Any,
    ) -> DialoguePreTrainedModel:
        device = get_default_device() if device is None else torch.device(device)
        return load_checkpoint(name_or_path, dtype=dtype or get_default_dtype(device), **kwargs).to(device)

    def _parse_example(self, example: Mapping[str, Any], index: int) -> Group:
        try:
            group = parse_group(example, labelled=False)
            check_question(group.question, self.answers_questions)
        except DataError as error:
            raise DataError(f"example {index}: {error}") from None
        return group

    def _predict_groups(
        self, groups: list[Group], num_pivots: int, progress_bar: tqdm | None = None, check_vocabulary: bool = True
    ) -> list[Prediction]:
        if num_pivots < 0:
            raise ValueError(f"num_pivots can't be negative, but is {num_pivots}")
        if check_vocabulary:
            check_group_coverage(groups, self.model.processor)
        if self.model.training:
            self.model.eval()
        predictions = [Prediction() for _ in groups]
        for batch in self._split_into_batches(groups):
            batch_groups = [replace(groups[index], candidates=texts) for index, texts in batch]
            for (index, _), prediction in zip(batch, self._predict_batch(batch_groups, num_pivots), strict=True):
                predictions[index].extend(prediction)
                if progress_bar is not None and len(predictions[index].scores) == len(groups[index].candidates):
                    progress_bar.update()
        return predictions

    def _split_into_batches(self, groups: list[Group]) -> Iterator[list[tuple[int, list[str]]]]:
        """Yield lists of (group index, candidates). Contexts of similar length go together, to reduce padding."""
        context_lengths = [sum(len(turn["content"]) for turn in group.context) for group in groups]
        batch: list[tuple[int, list[str]]] = []
        candidate_count = 0
        for index in sorted(range(len(groups)), key=context_lengths.__getitem__):
            for start in range(0, len(groups[index].candidates), self.batch_size):
                candidates = groups[index].candidates[start : start + self.batch_size]
                if candidate_count + len(candidates) > self.batch_size:
                    yield batch
                    batch = []
                    candidate_count = 0
                batch.append((index, candidates))
                candidate_count += len(candidates)
        yield batch

    def _compute_outputs(self, groups: list[Group], explain: bool) -> Mapping[str, Tensor]:
        """Return the model's outputs for one batch. Without `explain`, attributions can be omitted."""
        processor = self.model.processor
        contexts = [group.context for group in groups]
        candidates = [group.candidates for group in groups]
        self._truncation_logger.check_texts((text for texts in candidates for text in texts), processor)
        return self.model(**Batch(processor(contexts, candidates)).to(self.model.device))

    @torch.inference_mode()
    def _predict_batch(self, groups: list[Group], num_pivots: int) -> list[Prediction]:
        outputs = self._compute_outputs(groups, explain=num_pivots > 0)
        no_indexes = outputs["logits"][..., None][..., :0]
        scores = outputs["logits"].tolist()
        pivots = outputs.get("decisive_turns", outputs.get("pivots", no_indexes))[..., :num_pivots].tolist()
        fact_ids = outputs.get("decisive_facts", no_indexes).tolist()
        parts = {name: outputs[key].tolist() for name in SCORE_PARTS if (key := f"{name}_logits") in outputs}
        turn_scores = (outputs.get("turn_scores", no_indexes) if num_pivots else no_indexes).tolist()
        predictions = []
        for row, group in enumerate(groups):
            count = len(group.candidates)
            prediction = Prediction(
                scores=scores[row][:count],
                pivots=[[index for index in indexes if index != PAD_INDEX] for indexes in pivots[row][:count]],
                facts=[self._get_fact_texts(ids) if ids else [] for ids in fact_ids[row][:count]],
                parts={name: values[row][:count] for name, values in parts.items()} if len(parts) > 1 else {},
                turn_scores=[_align_turn_scores(values, len(group.context)) for values in turn_scores[row][:count]],
            )
            if not all(map(math.isfinite, prediction.scores)):
                raise ValueError(NON_FINITE_SCORE_ERROR)
            predictions.append(prediction)
        return predictions

    def _get_fact_texts(self, fact_ids: list[int]) -> list[str]:
        knowledge = self.model.processor.retriever.knowledge
        return [knowledge[fact_id] for fact_id in dict.fromkeys(fact_ids) if fact_id >= 0]


def _align_turn_scores(scores: list[float], turn_count: int) -> list[float | None]:
    """Return a value for each turn, with `None` for `-inf`, which JSON lacks. Without `scores` the result is empty."""
    if not scores:
        return []
    padded_scores = scores[:turn_count] + [-math.inf] * (turn_count - len(scores))
    return [None if score == -math.inf else score for score in padded_scores]


def _supports_zero_shot(config: DialogueConfig) -> bool:
    return config.sentence_encoder if config.layout == "turns" else getattr(config, "use_nli", False)
