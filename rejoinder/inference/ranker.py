"""`Ranker`: scores and ranks candidate replies."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.errors import DataError, require_text
from ..data.examples import Group, Message, parse_context, parse_group
from ..export.bert_encoder import create_int8_encoder
from ..export.functions import RANK_CANDIDATES
from ..export.runtime import CompiledModel, is_compiled
from ..modeling.modeling_base import DialoguePreTrainedModel
from ..modeling.modeling_pods import PoDSForResponseSelection
from ..modeling.processing.processing_dialogue import get_hub_options
from ..modeling.processing.turns import Turn
from .embedder import Embedder
from .predictor import NON_FINITE_SCORE_ERROR, Prediction, Predictor
from .reply_scorer import ReplyScorer
from .stored_code import convert_legacy_turn_model, has_legacy_code
from .text_cache import DEFAULT_CACHE_BYTES
from .text_checks import check_group_coverage, check_vocabulary_coverage
from .text_encoder import TextEncoder


class RankedReply(TypedDict):
    """A candidate with its `index` in the input, its score, and the context indexes of its pivots."""

    index: int
    text: str
    score: float
    pivots: list[int]


class Ranker(Predictor):
    """Ranks replies with a trained PoDS or UMS model, or with a sentence encoder.

    Args:
        model: The model.
        batch_size: The number of candidates in one forward pass.
        cache_bytes: In the `turns` layout, the size of the cache of encoded turns and candidates. 0 disables it.

    Attributes:
        text_encoder: The cached encoder in the `turns` layout, and otherwise `None`.
        reply_scorer: Scores encoded replies against encoded contexts in that layout, and is otherwise `None`.
    """

    answers_questions = False

    def __init__(
        self, model: DialoguePreTrainedModel, batch_size: int | None = None, cache_bytes: int = DEFAULT_CACHE_BYTES
    ) -> None:
        super().__init__(model, batch_size)
        self.text_encoder: TextEncoder | None = None
        self.reply_scorer: ReplyScorer | None = None
        if model.config.layout == "turns":
            turn_model = convert_legacy_turn_model(model) if has_legacy_code(model) else model
            self.text_encoder = TextEncoder(turn_model, cache_bytes)
            self.reply_scorer = ReplyScorer(self.text_encoder)

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | os.PathLike[str],
        *,
        dtype: torch.dtype | str | None = None,
        device: torch.device | str | None = None,
        batch_size: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        **kwargs: Any,
    ) -> Self:
        """Load as `Predictor.from_pretrained` does. A sentence encoder ranks untrained, by its similarity alone.

        Without a `dtype`, a BERT encoder in the `turns` layout runs in int8 on an x86 processor.
        """
        # Native code is valid only for the CPU and the saved settings.
        has_overrides = kwargs.keys() != get_hub_options(kwargs).keys()
        use_compiled = not has_overrides and torch.device(device or "cpu").type == "cpu" and is_compiled(name_or_path)
        model = cls._load_model(name_or_path, dtype, "cpu" if use_compiled else device, **kwargs)
        ranker = cls(model, batch_size, cache_bytes)
        ranker.optimize_for_cpu(Path(name_or_path) if use_compiled else None, quantize=dtype is None)
        return ranker

    def optimize_for_cpu(self, directory: Path | None = None, quantize: bool = True) -> None:
        """Use faster code where the model supports it, until the model changes.

        Args:
            directory: The model's checkpoint, whose native code is loaded if it has any.
            quantize: Run the encoder in int8.
        """
        if (text_encoder := self.text_encoder) is None:
            return
        if directory is not None and is_compiled(directory):
            text_encoder.compiled = CompiledModel.from_directory(directory)
        if quantize:
            text_encoder.int8_encoder = create_int8_encoder(text_encoder.model)

    @cached_property
    def embedder(self) -> Embedder:
        """Computes context and reply vectors, without validating its inputs."""
        return Embedder(self.model, self.text_encoder)

    def rank(
        self, context: Sequence[Turn], candidates: Sequence[str], top_k: int | None = None, num_pivots: int = 3
    ) -> list[RankedReply]:
        """Rank the candidates of one context.

        Args:
            context: Strings or `{"role", "content"}` messages, oldest first.
            candidates: The replies to rank.
            top_k: The maximum number of results.
            num_pivots: The maximum number of pivots per candidate.

        Returns:
            The candidates, best first. `pivots` are indexes into `context`, the most influential turn first.
        """
        (prediction,) = self._predict_groups([parse_group({"context": context, "candidates": candidates})], num_pivots)
        return sort_replies(candidates, prediction, top_k)

    def score_pool(self, contexts: Sequence[Sequence[Turn]], replies: Sequence[str]) -> NDArray[np.float32]:
        """Score every context against one shared list of replies.

        In the `turns` layout each text is encoded once. Other models run on every pair, which is much slower.

        Args:
            contexts: Lists of turns, oldest first.
            replies: The candidates of every context.

        Returns:
            `(len(contexts), len(replies))` scores, equal to those of `score`.
        """
        messages = self._parse_contexts(contexts)
        texts = self._parse_replies(replies, "replies")
        scores = np.empty((len(messages), len(texts)), np.float32)
        if not scores.size:
            return scores
        if self.reply_scorer is not None and _uses_stock_forward(self.model):
            scores = self.reply_scorer.score_pool(messages, texts)
            if not np.isfinite(scores).all():
                raise ValueError(NON_FINITE_SCORE_ERROR)
            return scores
        row_count = max(1, self.batch_size // len(texts))
        for row in range(0, len(messages), row_count):
            groups = [Group(context, texts) for context in messages[row : row + row_count]]
            predictions = self._predict_groups(groups, num_pivots=0, check_vocabulary=False)
            scores[row : row + row_count] = [prediction.scores for prediction in predictions]
        return scores

    def encode_contexts(self, contexts: Sequence[Sequence[Turn]], progress: bool = False) -> NDArray[np.float32]:
        """Return `(len(contexts), hidden_size)` vectors whose dot product with a reply vector is the similarity."""
        vectors = self.embedder.embed_contexts(self._parse_contexts(contexts), progress)
        return (self.embedder.scale * vectors).numpy()

    def encode_replies(self, texts: Sequence[str], progress: bool = False) -> NDArray[np.float32]:
        """Return the `(len(texts), hidden_size)` unit vectors of replies."""
        texts = self._parse_replies(texts, "texts")
        if self.text_encoder is None:
            self._truncation_logger.check_texts(texts, self.model.processor)
        return self.embedder.embed_replies(texts, progress).numpy()

    def _parse_contexts(self, contexts: Sequence[Sequence[Turn]]) -> list[list[Message]]:
        groups = [Group(parse_context(context), []) for context in contexts]
        check_group_coverage(groups, self.model.processor)
        return [group.context for group in groups]

    def _parse_replies(self, texts: Sequence[str], argument_name: str) -> list[str]:
        if isinstance(texts, str):
            raise DataError(f"{argument_name}: expected a list of replies, not one string")
        texts = [require_text(text, f"{argument_name}[{index}]") for index, text in enumerate(texts)]
        check_vocabulary_coverage(texts, self.model.processor, "the replies")
        return texts

    def _compute_outputs(self, groups: list[Group], explain: bool) -> Mapping[str, Tensor]:
        text_encoder = self.text_encoder
        if text_encoder is None or text_encoder.model is not self.model:
            return super()._compute_outputs(groups, explain)
        batch = text_encoder.build_batch([group.context for group in groups], [group.candidates for group in groups])
        if explain and RANK_CANDIDATES.name in text_encoder.compiled:
            return text_encoder.run_function(RANK_CANDIDATES, self.model, batch)
        return self.model(**batch.to(text_encoder.device), output_pivots=explain)


def sort_replies(candidates: Sequence[str], prediction: Prediction, top_k: int | None) -> list[RankedReply]:
    """Return the `top_k` best `candidates` by the scores of `prediction`, or all of them for `None`."""
    if top_k is not None and top_k < 1:
        raise ValueError(f"top_k must be at least 1, not {top_k}")
    order = sorted(range(len(candidates)), key=lambda index: -prediction.scores[index])
    return [
        RankedReply(
            index=index, text=candidates[index], score=prediction.scores[index], pivots=prediction.pivots[index]
        )
        for index in order[:top_k]
    ]


def _uses_stock_forward(model: DialoguePreTrainedModel) -> bool:
    """A subclass that overrides `forward` can change the scores, so its scorer can't be called directly."""
    return type(model).forward.__qualname__ == PoDSForResponseSelection.forward.__qualname__
