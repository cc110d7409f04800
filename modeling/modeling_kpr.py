"""Answering questions about a dialogue with pivot turns and knowledge (Zhang, Li and Zhao, 2021, section IV).

A *pair* is a question with one of its options. Pairs can share an encoded dialogue.
"""

import os
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForMultipleChoice
from transformers import initialization as init
from transformers.utils import can_return_tuple

from ..configuration.configuration_base import DialogueConfig
from ..configuration.configuration_kpr import KPRConfig
from .attention import Projection
from .devices import to_device, to_host
from .encoding.facts import FactEncoder
from .encoding.sequences import Sequences, join_pairs
from .knowledge.knowledge_base import KnowledgeBase
from .knowledge.retrieval import FactRetriever
from .matching.candidate_pairs import Pairs
from .matching.entailment import Entailment, is_nli_model, load_entailment_weights
from .matching.fact_attribution import attribute_facts
from .matching.pivots import make_pivot_mask, select_pivots
from .matching.refinement import EncodedSegments, KPRHead, compute_mean_cosines, run_head_in_buckets
from .modeling_base import DialoguePreTrainedModel
from .modeling_loading import ModelSource
from .objectives.losses import compute_softmax_loss
from .outputs import DialogueOutput
from .processing.processing_dialogue import DialogueProcessor
from .processing.processing_kpr import KPRProcessor
from .saving.ignore_file import KNOWLEDGE_NAME
from .saving.weight_checks import check_missing_weights

_NLI_DEFAULTS = {
    "use_nli": True,
    "layout": "joint",
    "as_running_text": True,
    "num_pivots": 3,  # With the paper's six, half of DREAM's dialogues would have no turn to omit.
    # With an NLI score, these branches cost time and add no accuracy.
    "use_duma": False,
    "use_pivots": False,
}


@dataclass
class KPROutput(DialogueOutput):
    """The fields of `DialogueOutput` and, in evaluation mode, the turns' scores and any facts.

    Args:
        facts: `(batch_size, num_options, num_facts)` indexes into the knowledge base: the facts of the dialogue and of
            the option, most attended first, padded with -1. A fact that both have occurs twice.
        fact_scores: Same shape; each fact's fraction of the dialogue's or the option's attention.
        decisive_facts: `(batch_size, num_options, 4)`, without labels. Of the four most attended facts, those whose
            removal decreases the score, ordered by that decrease and padded with -1.
        turn_scores: `(batch_size, num_options, num_turns)` scores by which pivots are selected (Table VII), in the
            order of the caller's turns, and `-inf` for a turn that was not encoded.
    """

    facts: Tensor | None = None
    fact_scores: Tensor | None = None
    decisive_facts: Tensor | None = None
    turn_scores: Tensor | None = None


class _EncoderOutput(NamedTuple):
    dialogue_states: Tensor  # (dialogues, length, hidden_size)
    option_states: Tensor  # (pairs, length, hidden_size)
    context_indexes: Tensor  # (dialogues,), on the host: each dialogue's row in the batch's `context`
    dialogue_indexes: Tensor  # (pairs,), on the host: each pair's dialogue


class KPRForMultipleChoice(DialoguePreTrainedModel):
    """Scores the options of a question about a dialogue, and returns the turns and facts that each attended to."""

    config_class = KPRConfig
    processor_class = KPRProcessor
    head_class = KPRHead
    auto_classes = (AutoModel, AutoModelForMultipleChoice)

    def __init__(self, config: KPRConfig) -> None:
        super().__init__(config)
        encoder_config = config.encoder_config
        self.head = self.head_class(config)
        if config.use_nli:
            self.entailment = Entailment(encoder_config)
        if config.use_knowledge:
            self.fact_encoder = FactEncoder(encoder_config.hidden_size, encoder_config.num_attention_heads)
        self.post_init()

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | os.PathLike[str],
        *args: Any,
        knowledge: KnowledgeBase | str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load as `LoadingMixin.from_pretrained` does. `knowledge`, a base or its directory, replaces a stored one."""
        retriever = None
        if knowledge is not None and kwargs.setdefault("use_knowledge", True):
            if not isinstance(knowledge, KnowledgeBase):
                knowledge = KnowledgeBase.from_pretrained(knowledge)
            retriever = FactRetriever(knowledge)
        result = super().from_pretrained(name_or_path, *args, **kwargs)
        model: Any = result[0] if isinstance(result, tuple) else result
        if knowledge is not None:
            model.clear_evaluation_results()
        if model._processor is not None:
            model.processor.retriever = (retriever or model.processor.retriever) if model.config.use_knowledge else None
            if model.config.use_knowledge and model.processor.retriever is None:
                raise ValueError(f"use_knowledge=True, but {name_or_path} has no {KNOWLEDGE_NAME}: pass `knowledge`")
        return result

    @can_return_tuple
    def forward(
        self,
        context: dict[str, Tensor] | None = None,
        candidates: dict[str, Tensor] | None = None,
        facts: dict[str, Tensor] | None = None,
        labels: Tensor | None = None,
        question: None = None,
        output_facts: bool = True,
        output_hidden_states: bool | None = None,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_attentions: bool | None = None,
        output_pivots: bool = True,
    ) -> KPROutput:
        """Score a batch from `KPRProcessor`, `DialogueCollator` or `DataCollatorForMultipleChoice`.

        Args:
            context: The dialogues' `(dialogues, length)` tensors.
            candidates: The `(batch_size, num_options, length)` tensors of each question joined to each option.
            facts: The facts' tensors. Without them the knowledge branch outputs zeros.
            labels: `(batch_size, num_options)`: 1 for the answer, 0 for other options and -100 for padding. Or
                `(batch_size,)`, the index of the answer.
            question: Never passed. It makes `Trainer` keep that column for the collator.
            output_facts: False skips computing `decisive_facts`.
            output_hidden_states: Add `hidden_states`, which runs the encoder a second time.
            input_ids: Instead of `context` and `candidates`, `(batch_size, num_options, length)` pairs from
                `tokenizer(dialogue, f"{question} {option}")`, with `[SEP]` between the turns.
            attention_mask: The shape of `input_ids`; 0 for padding.
            token_type_ids: The shape of `input_ids`.
            output_attentions: Add `attentions`, which runs the encoder a second time.
            output_pivots: False lets a model without branches omit the pivots and `turn_scores`, which is faster.

        Returns:
            `(batch_size, num_options)` logits, the pivots, the facts and the loss.
        """
        if input_ids is not None and input_ids.dim() != 3:
            raise ValueError(
                f"input_ids must have the shape (batch_size, num_choices, length), not {tuple(input_ids.shape)}"
            )
        batch, labels = self._resolve_inputs(context, candidates, labels, input_ids, attention_mask, token_type_ids)
        facts = batch.get("facts", facts) if self.config.use_knowledge else None
        host_context, host_candidates, labels, facts = to_host((batch["context"], batch["candidates"], labels, facts))
        host_pairs = Pairs(host_context, host_candidates, labels, None, training=self.training)
        pairs = host_pairs.to(self.device)
        if output_pivots or not self._reads_only_cls():
            nli_scores = batch["candidates"].get("turn_scores")
            outputs = self._score_pairs(host_pairs, pairs, facts, nli_scores, output_facts and labels is None)
        else:
            outputs = {"logits": pairs.to_grid(self._score_cls_states(host_pairs))}
        if pairs.labels is not None:
            outputs["loss"] = compute_softmax_loss(outputs["logits"], pairs.labels)  # Eq. 11
        if self._should_output_hidden_states(output_hidden_states):
            outputs["hidden_states"] = self.compute_hidden_states(host_pairs)
        if self._should_output_attentions(output_attentions):
            outputs["attentions"] = self.compute_attentions(host_pairs)
        return self._finalize_output(KPROutput(**outputs))

    def _reads_only_cls(self) -> bool:
        """Return whether the scores depend on no encoder state but each pair's `[CLS]`."""
        config = self.config
        has_branches = config.use_duma or config.use_pivots or config.use_knowledge
        return config.layout == "joint" and not has_branches and type(self.head) is KPRHead

    def _score_cls_states(self, pairs: Pairs) -> Tensor:
        """Return the `(pairs,)` logits where `_reads_only_cls` holds. `pairs` are on the host."""
        sequences = join_pairs(pairs.contexts[pairs.rows], pairs.replies, self.config.reply_first)
        cls_states = self.encoder.encode_first_tokens(sequences)
        logits = self.head.prediction(self.encoder.pool(cls_states)).squeeze(-1)
        return logits + self.entailment(cls_states) if self.config.use_nli else logits

    def _score_pairs(
        self,
        host_pairs: Pairs,
        pairs: Pairs,
        facts: dict[str, Tensor] | None,
        nli_scores: Tensor | None,
        ablate_facts: bool,
    ) -> dict[str, Any]:
        """Return the logits, the pivots and the facts of `KPROutput`. `pairs` are `host_pairs` on the device."""
        dialogue_states, option_states, context_indexes, dialogue_indexes = self._encode_pairs(host_pairs)
        host_ages = host_pairs.contexts.turn_ages[context_indexes, 1:]  # [CLS] belongs to neither segment.
        dialogue_facts, option_facts = self._encode_facts(
            facts, context_indexes, host_pairs.candidate_mask, option_states
        )
        dialogues = EncodedSegments.from_states(dialogue_states[:, 1:], host_ages > 0, *dialogue_facts)
        options = EncodedSegments.from_states(option_states[:, 1:], host_pairs.replies.mask[:, 1:], *option_facts)

        turn_ages = to_device(host_ages, self.device)
        device_indexes = to_device(dialogue_indexes, self.device)
        if self.config.pivot_selection == "nli" and (self.config.use_pivots or nli_scores is not None):
            turn_scores = pairs.select_turn_scores(nli_scores)
        else:
            turn_scores = compute_mean_cosines(dialogues, options, turn_ages, device_indexes, pairs.num_turns)
        pivots = select_pivots(turn_scores, pairs.has_turn(), self.config.num_pivots)
        pooled = None if self.config.use_duma else self.encoder.pool(option_states[:, 0])
        pivot_mask = make_pivot_mask(pivots.ages, turn_ages[device_indexes])
        run_head = partial(run_head_in_buckets, self.head, pivot_mask=pivot_mask, pooled=pooled)
        logits = run_head(dialogues, options, dialogue_indexes)
        if self.config.use_nli:
            logits = logits + self.entailment(option_states[:, 0])

        outputs: dict[str, Any] = {"logits": pairs.to_grid(logits), **pairs.format_pivots(pivots)}
        if not self.training:
            outputs["turn_scores"] = pairs.format_turn_scores(turn_scores)
        if facts is not None and not self.training:
            score_pairs = partial(run_head, dialogue_indexes=torch.arange(len(dialogue_indexes)))
            segments = dialogues.select_rows(dialogue_indexes), options
            outputs |= attribute_facts(self.head, host_pairs, facts, segments, score_pairs if ablate_facts else None)
        return outputs

    def _encode_pairs(self, pairs: Pairs) -> _EncoderOutput:
        """Encode `pairs`, which are on the host."""
        contexts = pairs.contexts[pairs.rows]
        if self.config.layout == "joint":
            dialogue_states, option_states = self.encoder.encode_pairs(contexts, pairs.replies, self.config.reply_first)
            return _EncoderOutput(dialogue_states, option_states, pairs.rows, torch.arange(len(pairs.rows)))
        options = pairs.replies.with_overlaps(contexts).as_second_segment()
        dialogue_states, option_states = self.encoder(pairs.contexts, options, prefixes=pairs.rows)
        return _EncoderOutput(dialogue_states, option_states, torch.arange(len(dialogue_states)), pairs.rows)

    def _encode_facts(
        self, facts: dict[str, Tensor] | None, context_indexes: Tensor, option_mask: Tensor, option_states: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Encode the facts of the dialogues and of the options.

        Args:
            facts: The batch's distinct facts, of which row 0 is padding, and the rows of each dialogue and option.
            context_indexes: `(dialogues,)` rows of the batch's `context`.
            option_mask: `(batch_size, num_options)`, false for padding.
            option_states: `(pairs, length, hidden_size)`; determines the dtype and device.

        Returns:
            For the dialogues and then the pairs, `(n, num_facts, hidden_size)` vectors and an `(n, num_facts)` mask.
        """
        if facts is None:
            vectors = option_states.new_zeros(1, option_states.shape[-1])
            fact_rows = [context_indexes.new_zeros(count, 1) for count in (len(context_indexes), len(option_states))]
        else:
            vectors = self.fact_encoder(self.encoder, Sequences.from_batch(facts)).to(option_states.dtype)
            fact_rows = [facts["of_context"][context_indexes], facts["of_candidates"][option_mask]]
        fact_rows = [to_device(rows, option_states.device) for rows in fact_rows]
        return [(vectors[rows].masked_fill((rows == 0)[..., None], 0), rows > 0) for rows in fact_rows]

    @classmethod
    def _get_initial_settings(cls, source: ModelSource, layout: str | None) -> dict[str, Any]:
        return super()._get_initial_settings(source, layout) | (_NLI_DEFAULTS if is_nli_model(source.config) else {})

    @classmethod
    def _get_initial_weights(cls, source: ModelSource, config: DialogueConfig) -> dict[str, Tensor]:
        if config.use_nli and not is_nli_model(source.config):
            raise ValueError(f"use_nli=True, but {source.name_or_path} is no NLI model of a supported type")
        weights = super()._get_initial_weights(source, config)
        if config.use_nli:
            classifier_weights, missing_names = load_entailment_weights(source.name_or_path, source.hub_options)
            check_missing_weights(source.name_or_path, missing_names)
            weights |= {f"entailment.{name}": weight for name, weight in classifier_weights.items()}
        return weights

    def _attach_processor(self, processor: DialogueProcessor, overrides: dict[str, Any]) -> None:
        super()._attach_processor(processor, overrides)
        self.processor.always_score_turns = self.config.use_pivots

    def _init_weights(self, module: nn.Module) -> None:
        # With identity projections, the attentions align similar tokens from the first step.
        if isinstance(module, Projection):
            init.eye_(module.weight)
        elif self.config.use_nli and module is getattr(self.head, "prediction", None):
            init.zeros_(module.weight)
            init.zeros_(module.bias)
        else:
            super()._init_weights(module)


KPRForMultipleChoice.register_auto_classes()
