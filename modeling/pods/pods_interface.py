"""The interface between `PoDSForResponseSelection` and its two implementations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from transformers import PreTrainedModel

from ..encoding.base_encoder import Encoder
from ..objectives.tasks import TaskResult
from ..outputs import DialogueOutput
from ..processing.turns import Turn


@dataclass
class PoDSOutput(DialogueOutput):
    """The fields of `DialogueOutput`, and the parts of the score.

    In `turns`, `pivot_scores` are the decrease of the score when each turn is removed. They require scoring every
    context once per turn, so `pivots` are omitted if labels are given.

    Args:
        head_logits: `(batch_size, num_candidates)`. `logits` is the sum of this, `overlap_logits` and the weighted
            `similarity_logits`.
        decisive_turns: `(batch_size, num_candidates, num_turns)`, in the other layouts, with a similarity and in
            evaluation mode: turn indexes, ordered by the decrease of the similarity when each is removed.
        task_results: The loss and accuracy of each auxiliary task in the batch.
    """

    head_logits: Tensor | None = None
    similarity_logits: Tensor | None = None
    overlap_logits: Tensor | None = None
    decisive_turns: Tensor | None = None
    task_results: dict[str, TaskResult] | None = None


@dataclass
class PoDSInputs:
    """The arguments of `PoDSForResponseSelection.forward` that every layout takes."""

    context: dict[str, Tensor]
    candidates: dict[str, Tensor]
    labels: Tensor | None
    distractors: Tensor | None
    output_pivots: bool
    output_hidden_states: bool
    output_attentions: bool
    is_single_pair: bool  # Each row is one tokenized pair, so there are no negatives for a softmax.


class PoDSImplementation(ABC):
    """The computation of a layout. It is stateless: `model` holds the modules, under their stored weight names."""

    encoder_class: ClassVar[type[Encoder]]

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self.config = model.config

    @property
    @abstractmethod
    def similarity_scale(self) -> float:
        """The factor that turns the cosine of a context and a reply into `similarity_logits`."""

    @abstractmethod
    def create_modules(self) -> dict[str, nn.Module]:
        """Return the modules above the encoder, by their attribute names in the model."""

    def calibrate_head(self) -> None:  # noqa: B027 (optional)
        """Complete the settings that depend on the loaded encoder."""

    @abstractmethod
    def forward(self, inputs: PoDSInputs, **layout_inputs: Any) -> PoDSOutput:
        """Score a batch, and compute the loss if it has labels."""

    @abstractmethod
    def encode_contexts(self, contexts: Sequence[Sequence[Turn]]) -> Tensor:
        """Return the `(len(contexts), hidden_size)` fp32 unit vectors of at least one context."""

    @abstractmethod
    def encode_replies(self, texts: Sequence[str]) -> Tensor:
        """Return the `(len(texts), hidden_size)` fp32 unit vectors of at least one reply."""
