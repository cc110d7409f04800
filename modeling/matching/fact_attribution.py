"""The facts that KPR attended to, and those that decided its scores."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..devices import to_device
from ..knowledge.knowledge_base import NO_FACT
from .candidate_pairs import Pairs
from .refinement import EncodedSegments, KPRHead

_MAX_ABLATED_FACTS = 4  # Each costs a call of the head.
_MIN_FACT_SCORE_DELTA = 0.01


@torch.no_grad()
def attribute_facts(
    head: KPRHead,
    pairs: Pairs,
    facts: dict[str, Tensor],
    segments: tuple[EncodedSegments, EncodedSegments],
    score_pairs: Callable[..., Tensor] | None,
) -> dict[str, Tensor]:
    """Rank each pair's facts by attention, and measure the effect of removing the first few.

    Args:
        head: Supplies the attention weights.
        pairs: On the host.
        facts: The batch's facts, on the host.
        segments: The dialogues and the options, each with a row per pair.
        score_pairs: Maps two such segments to `(pairs,)` logits. `None` skips `decisive_facts`.

    Returns:
        `facts`, `fact_scores` and optionally `decisive_facts`, each `(batch_size, num_options, count)`.
    """
    device = segments[0].states.device
    fact_rows = facts["of_context"][pairs.rows], facts["of_candidates"][pairs.candidate_mask]
    segment_fact_ids = [to_device(facts["indexes"][rows], device) for rows in fact_rows]
    attention = torch.cat([head.compute_fact_attention(segment) for segment in segments], 1)
    attention, order = attention.sort(dim=1, descending=True, stable=True)
    sorted_ids = torch.cat(segment_fact_ids, 1).gather(1, order)
    outputs = {"facts": pairs.to_grid(sorted_ids, NO_FACT), "fact_scores": pairs.to_grid(attention)}
    if score_pairs is None:
        return outputs

    ablated_ids = sorted_ids[:, :_MAX_ABLATED_FACTS]
    ablated_logits = []
    for fact_ids in ablated_ids.T:
        masks = [ids == fact_ids[:, None] for ids in segment_fact_ids]
        ablated_segments = [segment.without_facts(mask) for segment, mask in zip(segments, masks, strict=True)]
        ablated_logits.append(score_pairs(*ablated_segments))
    score_deltas = score_pairs(*segments)[:, None] - torch.stack(ablated_logits, 1)
    score_deltas, order = score_deltas.sort(dim=1, descending=True, stable=True)
    decisive_ids = ablated_ids.gather(1, order).where(score_deltas >= _MIN_FACT_SCORE_DELTA, NO_FACT)
    return outputs | {"decisive_facts": pairs.to_grid(decisive_ids, NO_FACT)}
