"""A bank's entries with their vectors, and the values that are derived from them once."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.errors import DataError
from ..data.normalization.values import format_cell
from ..modeling.processing.batches import PAD_INDEX
from .completion import CompletionIndex
from .config import BankConfig
from .entries import FRAGMENT_KEY, USAGE_KEY, Entry
from .fit import Fit
from .labelling import ReplyLabeller
from .provenance import Provenance
from .triage import TriageModel

Filter = Mapping[str, Any] | Callable[[Entry], bool]


@dataclass(frozen=True)
class Index:
    """A bank's state. It is immutable and replaced on a change, so a request in another thread sees one state.

    Attributes:
        entries: The replies.
        vectors: `(num_entries, hidden_size)` unit vectors.
        fit: What the bank learned from chat logs.
        removed: The ids of the entries that the user removed, which mining doesn't add again.
        provenance: The conversations that the mined entries and the fit came from.
        config: The hyperparameters.
        triage: Classifies the newest messages. It is `None` in token layouts, and in an empty bank.
    """

    entries: tuple[Entry, ...]
    vectors: Tensor
    fit: Fit | None = None
    removed: frozenset[str] = frozenset()
    provenance: Provenance = field(default_factory=Provenance)
    config: BankConfig = field(default_factory=BankConfig)
    triage: TriageModel | None = None
    # Entry indexes by metadata key, and then by value.
    _inverted_indexes: dict[str, dict[str, list[int]]] = field(default_factory=dict, init=False)

    def without_entries(self, entry_ids: Collection[str]) -> Self:
        """Return a copy that lacks the entries with `entry_ids`, their vectors and their provenance."""
        keep_mask = [entry.id not in entry_ids for entry in self.entries]
        return replace(
            self,
            entries=tuple(compress(self.entries, keep_mask)),
            vectors=self.vectors[torch.tensor(keep_mask, dtype=torch.bool)],
            provenance=self.provenance.without_support(entry_ids),
        )

    def with_approved(self, ids: Iterable[str]) -> Self:
        """Return a copy in which the entries with `ids` are not pending, and don't count as mined."""
        entry_ids = self.validate_ids(ids)
        entries = tuple(replace(entry, pending=False) if entry.id in entry_ids else entry for entry in self.entries)
        return replace(self, entries=entries, provenance=self.provenance.without_support(entry_ids))

    def validate_ids(self, ids: Iterable[str]) -> set[str]:
        """Return `ids` as a set of strings. Raise `ValueError` if one belongs to no entry."""
        entry_ids = set(to_strings(ids if isinstance(ids, str) else list(ids)))
        if unknown_ids := entry_ids - {entry.id for entry in self.entries}:
            raise ValueError(f"no entry has the id {min(unknown_ids)!r}")
        return entry_ids

    @cached_property
    def pending_mask(self) -> NDArray[np.bool_]:
        """`(num_entries,)` mask of the entries that need approval."""
        return np.array([entry.pending for entry in self.entries], dtype=bool)

    @cached_property
    def fragment_mask(self) -> NDArray[np.bool_]:
        """`(num_entries,)` mask of the entries that only complete a draft."""
        return np.array([entry.is_fragment for entry in self.entries], dtype=bool)

    @cached_property
    def inner_phrase_mask(self) -> Tensor:
        """`(num_entries,)` mask of the fragments that don't begin a sentence."""
        return torch.tensor([entry.metadata.get(FRAGMENT_KEY) == "phrase" for entry in self.entries], dtype=torch.bool)

    @cached_property
    def designated_masks(self) -> NDArray[np.bool_]:
        """`(sensitive_classes, num_entries)` masks of the entries that are meant for each class of message."""
        assert self.triage is not None
        # A false match would answer a crisis with a routine reply, so a mined entry must be approved first.
        reviewed_mask = np.array([entry.id not in self.provenance.support for entry in self.entries], dtype=bool)
        return (
            self.triage.find_designated_entries(self.vectors, self.config).numpy() & reviewed_mask & ~self.fragment_mask
        )

    @cached_property
    def text_lengths(self) -> NDArray[np.integer]:
        """`(num_entries,)` numbers of characters."""
        return np.array([len(entry.text) for entry in self.entries])

    @cached_property
    def completion_index(self) -> CompletionIndex:
        return CompletionIndex(self.entries)

    @cached_property
    def labeller(self) -> ReplyLabeller:
        return ReplyLabeller(self.entries, self.completion_index)

    @cached_property
    def use_counts(self) -> Tensor:
        """`(num_entries,)` counts from the metadata. An entry without one gets the mean count of the others."""
        counts = torch.tensor([_get_use_count(entry) for entry in self.entries])
        return counts.nan_to_num(counts.nanmean().nan_to_num(1).item())

    @cached_property
    def frequencies(self) -> NDArray[np.floating]:
        """`(num_entries,)` `use_counts`, normalized to sum to 1."""
        return (self.use_counts / self.use_counts.sum()).numpy()

    @cached_property
    def popularity_logits(self) -> Tensor:
        """`(num_entries,)` part of the prior. The ranker only scores how much likelier a reply is in its context."""
        return self.config.popularity_weight * self.use_counts.log()

    @cached_property
    def entry_columns(self) -> Tensor:
        """`(num_entries,)` column of each entry in the fit's network, or `PAD_INDEX`."""
        id_to_column = {entry_id: column for column, entry_id in enumerate(self.fit.ids if self.fit else ())}
        return torch.tensor([id_to_column.get(entry.id, PAD_INDEX) for entry in self.entries], dtype=torch.long)

    def build_filter_mask(self, where: Filter | None) -> NDArray[np.bool_]:
        """Return the `(num_entries,)` mask of the entries that pass the filter `where`."""
        if callable(where):
            return np.array([bool(where(entry)) for entry in self.entries], dtype=bool)
        keep_mask = np.ones(len(self.entries), bool)
        for key, values in (where or {}).items():
            inverted_index = self._get_inverted_index(key)
            key_mask = np.zeros_like(keep_mask)
            key_mask[[index for value in to_strings(values) for index in inverted_index.get(value, [])]] = True
            keep_mask &= key_mask
        return keep_mask

    def _get_inverted_index(self, key: str) -> dict[str, list[int]]:
        if key not in self._inverted_indexes:
            inverted_index: dict[str, list[int]] = {}
            for index, entry in enumerate(self.entries):
                for value in to_strings(entry.id if key == "id" else entry.metadata.get(key, [])):
                    inverted_index.setdefault(value, []).append(index)
            if self.entries and not inverted_index:
                raise DataError(f"where: no entry has {key!r} in its metadata")
            self._inverted_indexes[key] = inverted_index
        return self._inverted_indexes[key]


def to_strings(value: Any) -> list[str]:
    """Convert a value or a collection to strings, since 7 is a string in a CSV file and a number in a spreadsheet."""
    return [format_cell(item) for item in (value if isinstance(value, list | tuple | set | frozenset) else [value])]


def _get_use_count(entry: Entry) -> float:
    with suppress(KeyError, TypeError, ValueError):
        if math.isfinite(count := float(entry.metadata[USAGE_KEY])):
            return max(1.0, count)
    return math.nan
