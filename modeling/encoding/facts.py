"""Fact embeddings (paper, Eq. 6)."""

import torch
from torch import Tensor, nn

from ..attention import Attention
from ..devices import to_device
from ..distributed import is_distributed
from ..layers import weighted_mean
from .encoder import DialogueEncoder
from .sequences import Sequences

_FACT_CACHE_SIZE = 50_000
_SAMPLES_PER_PARAMETER = 8


class FactEncoder(nn.Module):
    """Self-attention over a fact's encoder states, then mean pooling. No gradient reaches the encoder.

    In evaluation mode without gradients, embeddings are cached until the parameters, device or dtype change.

    Args:
        hidden_size: The encoder's hidden size.
        num_heads: Number of attention heads.
    """

    def __init__(self, hidden_size: int, num_heads: int) -> None:
        super().__init__()
        self.attention = Attention(hidden_size, hidden_size, hidden_size, num_heads)
        self._cache: tuple[object, dict[tuple[int, ...], Tensor]] = None, {}

    def forward(self, encoder: DialogueEncoder, facts: Sequences) -> Tensor:
        """Embed facts.

        Args:
            encoder: The model's encoder.
            facts: `(num_facts, length)`, on the host.

        Returns:
            `(num_facts, hidden_size)` in fp32.
        """
        # With a cache, processes would call a sharded encoder unequally often, and deadlock.
        if self.training or torch.is_grad_enabled() or is_distributed():
            self._cache = None, {}
            return self._embed_facts(encoder, facts)

        version = self._compute_cache_version(encoder)
        cached_version, embeddings = self._cache
        if version != cached_version or len(embeddings) > _FACT_CACHE_SIZE:
            embeddings = {}  # Replaced and never cleared, since other threads may be reading it.
            self._cache = version, embeddings
        rows = zip(facts.input_ids.tolist(), facts.mask.sum(1).tolist(), strict=True)
        keys = [tuple(token_ids[:length]) for token_ids, length in rows]
        if missing_rows := [row for row, key in enumerate(keys) if key not in embeddings]:
            new_embeddings = self._embed_facts(encoder, facts[missing_rows])
            embeddings.update(zip((keys[row] for row in missing_rows), new_embeddings, strict=True))
        return torch.stack([embeddings[key] for key in keys])

    def _embed_facts(self, encoder: DialogueEncoder, facts: Sequences) -> Tensor:
        """Compute `forward` without the cache."""
        with torch.no_grad():
            (states,) = encoder(facts)
        mask = to_device(facts.mask, states.device)
        return weighted_mean(self.attention(states, states, mask), mask)

    def _compute_cache_version(self, encoder: DialogueEncoder) -> object:
        """Checksums detect a write to a few values. Samples detect a rescaling, which can leave a checksum equal."""
        weights = [*encoder.parameters(), *self.parameters()]
        checksums = torch.stack([_compute_checksum(weight) for weight in weights])
        samples = [weight.flatten()[:: max(1, weight.numel() // _SAMPLES_PER_PARAMETER)] for weight in weights]
        device = weights[0].device
        autocast_dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
        return device, weights[0].dtype, autocast_dtype, checksums.tolist(), torch.cat(samples).tolist()


def _compute_checksum(weight: Tensor) -> Tensor:
    """Return the wrapping integer sum of the bits of `weight`, as a scalar. A float sum would round changes away."""
    data = weight.detach().flatten().view(torch.uint8)
    word_dtype = torch.uint8 if len(data) % 4 or data.storage_offset() % 4 else torch.int32
    return data.view(word_dtype).sum(dtype=torch.int32)
