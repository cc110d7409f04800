"""Which entries say the same, so that suggestions offer a real choice."""

from collections.abc import Iterable
from functools import lru_cache

from ..data.negatives import WordSet, get_word_set, is_near_duplicate
from .index import Index
from .rewordings import compute_meaning_key, compute_wording_key, is_negated

_CACHE_SIZE = 2**16


class EntryGrouper:
    """Groups the entries of one index.

    Args:
        index: The entries.
        use_vectors: Compare their vectors as well as their words. Those of token layouts don't tell entries apart.
    """

    def __init__(self, index: Index, use_vectors: bool) -> None:
        self._index = index
        self._use_vectors = use_vectors
        self._vectors = index.vectors.numpy()
        self._mean_vector = index.vectors.mean(0).numpy()
        self._is_duplicate = lru_cache(_CACHE_SIZE)(self._compare_entries)

    def group_entries(self, entry_indexes: Iterable[int], min_size: int, min_groups: int) -> list[list[int]]:
        """Group the first `min_size` of `entry_indexes`, and add later ones until there are `min_groups` groups.

        Returns:
            The groups, each with its first member first.
        """
        groups: list[list[int]] = []
        for position, entry_index in enumerate(entry_indexes):
            if position >= min_size and len(groups) >= min_groups:
                break
            group = next((group for group in groups if self._is_duplicate(*sorted((group[0], entry_index)))), None)
            if group is None:
                groups.append([entry_index])
            elif position < min_size:
                group.append(entry_index)
        return groups

    def _compare_entries(self, first_index: int, second_index: int) -> bool:
        first_text = self._index.entries[first_index].text
        second_text = self._index.entries[second_index].text
        first_key, first_words = _compute_canonical_form(first_text)
        second_key, second_words = _compute_canonical_form(second_text)
        if first_key == second_key:
            return True
        is_duplicate = is_near_duplicate(first_words, [second_words])
        if self._use_vectors:
            if is_duplicate and first_words - second_words and second_words - first_words:
                # One word replaces another, as in "For what day?" and "For what city?", whose vectors nearly match.
                return False
            # The mean dominates the vectors of some encoders.
            first = self._vectors[first_index] - self._mean_vector
            second = self._vectors[second_index] - self._mean_vector
            config = self._index.config
            min_cosine = config.near_duplicate_cosine if is_duplicate else config.duplicate_cosine
            is_duplicate = bool(first @ second > min_cosine * ((first @ first) * (second @ second)) ** 0.5)
        return is_duplicate and is_negated(first_text) == is_negated(second_text)


@lru_cache(maxsize=_CACHE_SIZE)
def _compute_canonical_form(text: str) -> tuple[str, WordSet]:
    """Return the key that `text` shares with its rewordings, and that key's words."""
    key = compute_meaning_key(compute_wording_key(text)) or text  # An emoji has no words.
    return key, get_word_set(key)
