"""`Reader`: answers multiple-choice questions about a dialogue."""

import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self, TypedDict

import torch
from torch import Tensor

from ..configuration.configuration_base import MIN_INT8_FORMAT_VERSION
from ..data.errors import require_text
from ..data.examples import Group, parse_group
from ..export.torch_internals import count_in_place_edits
from ..hardware import has_int8_kernels
from ..modeling.processing.batches import Batch
from ..modeling.processing.turns import Turn
from .int8_products import Int8Products
from .predictor import Prediction, Predictor


class Answer(TypedDict):
    """The best option with its pivots, facts and turn scores, and the `scores` of all options."""

    index: int
    text: str
    scores: list[float]
    pivots: list[int]
    facts: list[str]
    turn_scores: list[float | None]


class Reader(Predictor):
    """Answers questions with a trained KPR model, or with an NLI model.

    Attributes:
        allow_int8: Run an fp32 DeBERTa encoder's products in int8 on an x86 CPU, unless the model uses knowledge.
            `from_pretrained` sets it if no `dtype` is given, from format 3 on. `model` keeps its fp32 weights.
    """

    answers_questions = True
    allow_int8 = False
    _int8_cache: tuple[object, Int8Products] | None = None  # the version of the weights, and their quantized copy

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | os.PathLike[str], *, dtype: torch.dtype | str | None = None, **kwargs: Any
    ) -> Self:
        """Load as `Predictor.from_pretrained` does. The default `dtype` includes int8; "float32" gives exact scores."""
        reader = super().from_pretrained(name_or_path, dtype=dtype, **kwargs)
        reader.allow_int8 = dtype is None and reader.model.config.format_version >= MIN_INT8_FORMAT_VERSION
        return reader

    def answer(self, context: Sequence[Turn], question: str, options: Sequence[str], num_pivots: int = 3) -> Answer:
        """Choose among the options of one question.

        Args:
            context: Strings or `{"role", "content"}` messages, oldest first.
            question: The question about the dialogue.
            options: The possible answers.
            num_pivots: The maximum number of pivots. Zero also skips the facts and turn scores.

        Returns:
            The best option. Its pivots and facts are ordered by influence. `turn_scores` has each turn's relevance to
            the question and that option, as in the paper's Table VII: the entailment probability with
            `pivot_selection="nli"`, and otherwise a cosine. It is `None` for a blank or truncated turn.
        """
        example = {"context": context, "question": require_text(question, "question"), "candidates": options}
        (prediction,) = self._predict_groups([parse_group(example)], num_pivots)
        return select_answer(options, prediction)

    def _compute_outputs(self, groups: list[Group], explain: bool) -> Mapping[str, Tensor]:
        processor = self.model.processor
        candidates = [group.candidates for group in groups]
        self._truncation_logger.check_texts((text for texts in candidates for text in texts), processor)
        # A subclass, or the code stored in its checkpoint, can lack this attribute and these arguments.
        needs_turn_scores = explain and not getattr(processor, "always_score_turns", True)
        processor_options = {"score_turns": True} if needs_turn_scores else {}
        parameter_names = inspect.signature(self.model.forward).parameters
        options = {name: explain for name in ("output_facts", "output_pivots") if name in parameter_names}
        contexts = [group.context for group in groups]
        batch = processor(contexts, [group.question for group in groups], candidates, **processor_options)
        with self._get_precision_context():
            return self.model(**Batch(batch).to(self.model.device), **options)

    def _get_precision_context(self) -> AbstractContextManager[object]:
        """Return the int8 products where `allow_int8` applies. They are rebuilt when the weights change."""
        model = self.model
        transformer = model.encoder.transformer
        # The accuracy is measured only for DeBERTa. Cached fact embeddings would leak into the model's fp32 calls.
        is_supported = transformer.config.model_type == "deberta-v2" and not model.config.use_knowledge
        is_fp32_on_cpu = model.device.type == "cpu" and model.dtype == torch.float32
        if not (self.allow_int8 and is_supported and is_fp32_on_cpu and has_int8_kernels()):
            return nullcontext()
        weights = list(transformer.parameters())
        edit_count = count_in_place_edits(weight for weight in weights if not weight.is_inference())
        version = model.training_revision, edit_count, [weight.data_ptr() for weight in weights]
        if self._int8_cache is None or self._int8_cache[0] != version:
            self._int8_cache = version, Int8Products(transformer)
        return self._int8_cache[1]


def select_answer(options: Sequence[str], prediction: Prediction) -> Answer:
    """Return the option with the highest score in `prediction`."""
    index = prediction.best_index
    return Answer(
        index=index,
        text=options[index],
        scores=prediction.scores,
        pivots=prediction.pivots[index],
        facts=prediction.facts[index],
        turn_scores=prediction.turn_scores[index],
    )
