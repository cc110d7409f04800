"""The KPR head: refinement by pivots and by knowledge, co-attention and fusion (paper, Eqs. 8 to 11)."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from ...configuration.configuration_kpr import KPRConfig
from ..attention import Attention
from ..devices import select_by_mask, to_device
from ..layers import Logits, compute_cosines, weighted_mean

_MIN_BUCKET_LENGTH = 64


class EncodedSegments(NamedTuple):
    """Encoded dialogues or options, with the embeddings of their facts. Padding is zero.

    Args:
        states: `(num_rows, length, hidden_size)`.
        mask: `(num_rows, length)`, false for padding.
        facts: `(num_rows, num_facts, hidden_size)`.
        fact_mask: `(num_rows, num_facts)`, false for padding.
        lengths: `(num_rows,)` token counts, on the host.
    """

    states: Tensor
    mask: Tensor
    facts: Tensor
    fact_mask: Tensor
    lengths: Tensor

    @classmethod
    def from_states(cls, states: Tensor, mask: Tensor, facts: Tensor, fact_mask: Tensor) -> Self:
        """Build an instance from the fields of the same names, with `mask` on the host."""
        return cls(states, to_device(mask, states.device), facts, fact_mask, mask.sum(1))

    def select_rows(self, rows: Tensor) -> Self:
        """Select rows, and trim their common padding.

        Args:
            rows: `(num_selected,)` indexes, on the host.

        Returns:
            Segments with `num_selected` rows.
        """
        length = int(self.lengths[rows].max())
        device_rows = to_device(rows, self.states.device)
        tensors = self.states[:, :length], self.mask[:, :length], self.facts, self.fact_mask
        states, mask, facts, fact_mask = (tensor.index_select(0, device_rows) for tensor in tensors)
        return type(self)(states, mask, facts, fact_mask, self.lengths[rows])

    def without_facts(self, drop_mask: Tensor) -> Self:
        """Ablate facts.

        Args:
            drop_mask: `(num_rows, num_facts)`, true for the facts to remove.

        Returns:
            A copy in which those facts are padding.
        """
        return self._replace(
            facts=self.facts.masked_fill(drop_mask[..., None], 0), fact_mask=self.fact_mask & ~drop_mask
        )


class KPRHead(nn.Module):
    """Scores options. All refinement and co-attention steps share one attention layer.

    Args:
        config: Supplies the encoder's sizes, and the switches `use_duma`, `use_pivots`, `use_knowledge` and `use_nli`.
    """

    def __init__(self, config: KPRConfig) -> None:
        super().__init__()
        self.config = config
        hidden_size = config.encoder_config.hidden_size
        num_branches = [config.use_pivots, config.use_knowledge].count(True)
        if config.use_duma or num_branches:
            self.attention = Attention(hidden_size, hidden_size, hidden_size, config.encoder_config.num_attention_heads)
        # With an NLI score, each branch is a separate residual, with no randomly initialized fusion layer after it.
        use_fusion = num_branches == 2 and not config.use_nli
        self.fusion = nn.Linear(4 * hidden_size, 2 * hidden_size) if use_fusion else nn.Identity()
        base_size = 2 * hidden_size if config.use_duma else hidden_size
        refined_size = 2 * hidden_size * (1 if use_fusion else num_branches)
        self.prediction = Logits(base_size + refined_size, 1)

    def forward(
        self,
        dialogues: EncodedSegments,
        options: EncodedSegments,
        rows: Tensor,
        pivot_mask: Tensor,
        pooled: Tensor | None,
    ) -> Tensor:
        """Score each option.

        Args:
            dialogues: `num_dialogues` rows.
            options: `num_pairs` rows.
            rows: `(num_pairs,)` indexes into `dialogues`.
            pivot_mask: `(num_pairs, dialogue_length)`, true for the tokens of pivot turns.
            pooled: `(num_pairs, hidden_size)` pooled `[CLS]` states, which replace DUMA if `use_duma` is false.

        Returns:
            `(num_pairs,)` logits.
        """
        dialogue_mask = dialogues.mask[rows]

        def apply_duma(dialogue_states: Tensor, option_states: Tensor, rows: Tensor | None) -> Tensor:  # Eq. 9
            dialogue_output = self.attention(dialogue_states, option_states, options.mask, state_rows=rows)
            option_output = self.attention(option_states, dialogue_states, dialogue_mask, memory_rows=rows)
            means = [weighted_mean(dialogue_output, dialogue_mask), weighted_mean(option_output, options.mask)]
            return torch.cat(means, -1)

        # Eqs. 8 and 10
        features = [apply_duma(dialogues.states, options.states, rows) if pooled is None else pooled]
        branch_outputs = []
        if self.config.use_pivots:
            refined_dialogues = self.attention(dialogues.states, dialogues.states, pivot_mask, rows, rows)
            branch_outputs.append(apply_duma(refined_dialogues, options.states, None))
        if self.config.use_knowledge:
            refined_dialogues = self.attention(dialogues.states, dialogues.facts, dialogues.fact_mask)
            refined_options = self.attention(options.states, options.facts, options.fact_mask)
            branch_outputs.append(apply_duma(refined_dialogues, refined_options, rows))
        if branch_outputs:
            features.append(self.fusion(torch.cat(branch_outputs, -1).to(options.states.dtype)))
        return self.prediction(torch.cat([feature.float() for feature in features], -1)).squeeze(-1)  # Eq. 11

    def compute_fact_attention(self, segments: EncodedSegments) -> Tensor:
        """Average each fact's attention weight over heads and tokens.

        Args:
            segments: Dialogues or options.

        Returns:
            `(num_rows, num_facts)` probabilities; `-inf` for padding.
        """
        weights = self.attention.compute_weights(segments.states, segments.facts, segments.fact_mask)
        return weighted_mean(weights.mean(1), segments.mask).masked_fill(~segments.fact_mask, -torch.inf)


@torch.no_grad()
def compute_mean_cosines(
    dialogues: EncodedSegments, options: EncodedSegments, turn_ages: Tensor, dialogue_indexes: Tensor, num_turns: int
) -> Tensor:
    """Score turns for pivot selection. They have no terminator here, so the cosine is between mean states.

    Args:
        dialogues: `num_dialogues` rows.
        options: `num_pairs` rows.
        turn_ages: `(num_dialogues, length)` age of each token's turn; 0 outside the turns.
        dialogue_indexes: `(num_pairs,)` indexes into `dialogues`.
        num_turns: The largest age.

    Returns:
        `(num_pairs, num_turns)` cosines, newest turn first.
    """
    states = dialogues.states.float()
    sums = states.new_zeros(len(states), num_turns + 1, states.shape[-1])
    turn_vectors = sums.scatter_add_(1, turn_ages[..., None].expand_as(states), states)[:, 1:]
    option_vectors = weighted_mean(options.states, options.mask)
    return compute_cosines(turn_vectors[dialogue_indexes], option_vectors[:, None]).squeeze(-1)


def run_head_in_buckets(
    head: nn.Module,
    dialogues: EncodedSegments,
    options: EncodedSegments,
    dialogue_indexes: Tensor,
    pivot_mask: Tensor,
    pooled: Tensor | None,
) -> Tensor:
    """Run the head on buckets of similar dialogue length, so that a few long dialogues don't pad the rest.

    Args:
        head: A `KPRHead`, or a module with its interface.
        dialogues: The encoded dialogues.
        options: A row for each pair.
        dialogue_indexes: `(pairs,)` indexes into `dialogues`, on the host.
        pivot_mask: `(pairs, length)`, true for the dialogue tokens in a pivot turn.
        pooled: `(pairs, hidden_size)` pooled outputs, if co-attention is disabled.

    Returns:
        `(pairs,)` logits.
    """
    bucket_ids = dialogues.lengths.clamp(min=_MIN_BUCKET_LENGTH).log2().ceil()[dialogue_indexes]
    logits = []
    for bucket_id in bucket_ids.unique():
        pair_mask = bucket_ids == bucket_id
        unique_indexes, inverse_indexes = dialogue_indexes[pair_mask].unique(return_inverse=True)
        bucket_dialogues = dialogues.select_rows(unique_indexes)
        bucket_options = options.select_rows(pair_mask.nonzero().squeeze(1))
        bucket_pivot_mask = select_by_mask(pivot_mask[:, : bucket_dialogues.mask.shape[1]], pair_mask)
        bucket_pooled = None if pooled is None else select_by_mask(pooled, pair_mask)
        inverse_indexes = to_device(inverse_indexes, pivot_mask.device)
        logits.append(head(bucket_dialogues, bucket_options, inverse_indexes, bucket_pivot_mask, bucket_pooled))
    return torch.cat(logits)[to_device(bucket_ids.argsort(stable=True).argsort(), pivot_mask.device)]
