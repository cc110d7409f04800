"""The copy of a built-in model that a bank stores, since a later release may ship other weights under its name."""

from typing import NamedTuple, Self

from ..inference.ranker import Ranker
from ..pretrained.builtin import assemble_checkpoint, find_builtin_content


class BuiltinWeights(NamedTuple):
    """The file of a built-in model, and its `config.builtin_digest`."""

    digest: str
    content: bytes

    @classmethod
    def from_ranker(cls, ranker: Ranker) -> Self | None:
        """Return the weights of `ranker`, or `None` if it isn't a built-in model of this release."""
        digest = _get_digest(ranker)
        content = find_builtin_content(digest)
        return cls(digest, content) if digest and content else None

    def resolve_ranker(self, ranker: Ranker) -> Ranker:
        """Return `ranker` or, if it is another version of a built-in model, one like it with these weights."""
        if _get_digest(ranker) in (None, self.digest):
            return ranker
        encoder = ranker.text_encoder
        return Ranker.from_pretrained(
            assemble_checkpoint(self.content),
            dtype=None if encoder and encoder.int8_encoder else ranker.model.dtype,
            device=ranker.model.device,
            cache_bytes=encoder.cache.max_bytes if encoder else 0,
        )


def _get_digest(ranker: Ranker) -> str | None:
    return getattr(ranker.model.config, "builtin_digest", None)  # The stored code of an older subclass has none.
