"""The part of `ReplyBank` that edits, loads and saves its entries."""

import dataclasses
import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from ..data.errors import DataError
from ..data.examples import Conversation
from ..data.readers.text_files import add_error_location
from ..inference.ranker import Ranker
from ..inference.text_checks import check_vocabulary_coverage, log_truncated_texts
from .builtin_weights import BuiltinWeights
from .config import BankConfig
from .entries import Entry, check_entry_count, parse_entry
from .erasures import find_feedback_paths, read_erasures
from .fingerprint import ModelFingerprint
from .index import Index
from .provenance import Provenance, has_mined_form
from .storage import StoredBank, compute_revision, load_bank, save_bank
from .triage import train_triage

logger = logging.getLogger(__name__)


class EntryStore:
    """Entries, their vectors and their provenance.

    Args:
        ranker: The ranker that encodes the entries.
        config: The hyperparameters.
    """

    def __init__(self, ranker: Ranker, config: BankConfig | None = None) -> None:
        self.ranker = ranker
        self._embedder = ranker.embedder
        self._fingerprint = ModelFingerprint.from_model(ranker.model)
        self._index = Index((), self._embedder.embed_replies([]), config=config or BankConfig())
        self._threshold: float | None = None
        self._is_threshold_custom = False
        self._builtin = BuiltinWeights.from_ranker(ranker)
        self._revisions: dict[Path, str] = {}  # of each file, when it was last loaded or saved
        self._edit_lock = threading.RLock()

    @classmethod
    def load(cls, path: str | os.PathLike[str], ranker: Ranker) -> Self:
        """Open the bank file at `path`. `ranker` must have the model that it was built with.

        If that was another release's version of a built-in model, the bank's `ranker` is that version, from the file.
        """
        stored, revisions = _read_file(path)
        if stored.builtin is not None:
            ranker = stored.builtin.resolve_ranker(ranker)
        bank = cls(ranker)
        stored.fingerprint.check_fingerprint(bank._fingerprint, ranker.model)
        bank._index = stored.index
        bank._builtin = stored.builtin or bank._builtin
        bank._revisions = revisions
        bank._threshold = stored.threshold
        bank._is_threshold_custom = stored.is_threshold_custom
        bank._get_index_with_triage()  # A file of format 1 or 2 has none.
        return bank

    @classmethod
    def reencode(cls, path: str | os.PathLike[str], ranker: Ranker, progress: bool = False) -> Self:
        """Open the bank file at `path` for any `ranker`, without its fit. A threshold that was set is kept."""
        bank = cls(ranker)
        stored, bank._revisions = _read_file(path)
        bank._index = dataclasses.replace(
            stored.index,
            vectors=bank._encode_entries(stored.index.entries, progress),
            fit=None,
            triage=None,
            provenance=dataclasses.replace(stored.index.provenance, fit_conversation_ids=frozenset()),
        )
        bank.threshold = stored.threshold if stored.is_threshold_custom else None
        return bank

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bank to `path` atomically. Raise `BankConflictError` if that would undo another writer's edit."""
        destination = Path(path).expanduser().resolve()
        with self._edit_lock:
            stored = StoredBank(
                self._get_index_with_triage(),
                self._fingerprint,
                self._threshold,
                self._is_threshold_custom,
                self._builtin,
            )
            self._revisions[destination] = save_bank(stored, path, self._revisions.get(destination))

    @property
    def threshold(self) -> float | None:
        """Suggestions with a lower confidence are withheld. A fit sets it, unless the user has."""
        return self._threshold

    @threshold.setter
    def threshold(self, value: float | None) -> None:
        self._threshold = value
        self._is_threshold_custom = value is not None

    @property
    def index(self) -> Index:
        """An immutable snapshot of the bank's state."""
        return self._index

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self._index.entries

    @property
    def vectors(self) -> Tensor:
        """`(num_entries, hidden_size)` unit vectors, in the order of `entries`."""
        return self._index.vectors

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, replies: Iterable[Any], replace: bool = False, progress: bool = False) -> None:
        """Add all of `replies` or, after an error, none.

        Args:
            replies: Strings, `Entry`s, or dicts of `text`, `id` and metadata. An unchanged `Entry` from
                `mine_replies` counts as mined, so erasing its conversations removes it.
            replace: Replace an entry that has the same id. Otherwise that is an error.
            progress: Show a progress bar.
        """
        if isinstance(replies, str | os.PathLike | Mapping):
            raise DataError("expected a list of replies; `read_replies` reads one from a file")
        new_entries: dict[str, Entry] = {}
        mined_ids = set()
        for number, reply in enumerate(replies):
            with add_error_location("the replies", number, "item"):
                entry = parse_entry(reply)
                if new_entries.setdefault(entry.id, entry) != entry:
                    raise DataError(f"two different entries have the id {entry.id!r}: {entry.text[:60]!r}")
                check_entry_count(len(new_entries))
            if isinstance(reply, Entry) and has_mined_form(entry):
                mined_ids.add(entry.id)
        with self._edit_lock:
            conflicts = [entry.id for entry in self.entries if new_entries.get(entry.id, entry) != entry]
            if conflicts and not replace:
                raise DataError(f"the id {conflicts[0]!r} belongs to another entry: use replace=True (--replace)")
            if not new_entries:
                return
            index = self._index.without_entries(new_entries.keys())
            check_entry_count(len(index.entries) + len(new_entries))
            self._check_model()
            # Mining an entry again neither resets its support nor withdraws its approval.
            provenance = self._index.provenance.without_support(new_entries.keys() - mined_ids)
            mined_ids -= {entry.id for entry in self.entries}
            self._index = dataclasses.replace(
                index,
                entries=(*index.entries, *new_entries.values()),
                vectors=torch.cat([index.vectors, self._encode_entries(new_entries.values(), progress)]),
                removed=index.removed - new_entries.keys(),
                provenance=provenance.with_inferred_support(new_entries[entry_id] for entry_id in sorted(mined_ids)),
            )
            self._get_index_with_triage()

    def add_mined(
        self,
        entries: Sequence[Entry],
        conversations: Sequence[Conversation],
        min_conversations: int,
        sources: Iterable[Any] = (),
        replace: bool = False,
        progress: bool = False,
    ) -> None:
        """Add mined entries, and record which conversations support them.

        Args:
            entries: The result of mining `conversations` with `min_conversations`.
            conversations: The mined conversations.
            min_conversations: The support below which an erasure removes an entry.
            sources: The files that `conversations` were read from.
            replace: Also add the entries that the user edited or removed, which undoes that.
            progress: Show a progress bar.
        """
        with self._edit_lock:
            existing_ids = {entry.id for entry in self.entries}
            skipped_ids = set() if replace else existing_ids | self._index.removed
            added_entries = [entry for entry in entries if entry.id not in skipped_ids]
            self.add(added_entries, replace, progress)
            new_entries = [entry for entry in added_entries if entry.id not in existing_ids]
            provenance = self._add_feedback_paths(sources).with_support(new_entries, min_conversations)
            self._set_provenance(provenance.with_conversations(self.entries, conversations))

    def approve(self, ids: Iterable[str]) -> None:
        """Approve all the entries with `ids` or, if one is unknown, none.

        They are no longer pending, and stay even if the conversations that they were mined from are erased.
        """
        with self._edit_lock:
            self._index = self._index.with_approved(ids)

    def mark_approved(self, ids: Iterable[str]) -> None:
        """Keep the entries with `ids` even if the conversations that they were mined from are erased."""
        with self._edit_lock:
            self._set_provenance(self._index.provenance.without_support(self._index.validate_ids(ids)))

    def remove(self, ids: Iterable[str]) -> None:
        """Remove all the entries with `ids` or, if one is unknown, none."""
        with self._edit_lock:
            entry_ids = self._index.validate_ids(ids)
            index = self._index.without_entries(entry_ids)
            self._index = dataclasses.replace(index, removed=index.removed | entry_ids)

    def apply_erasures(self, conversations: Sequence[Conversation], sources: Iterable[Any] = ()) -> list[Conversation]:
        """Remove the mined entries that have too little support without the erased conversations, and their variants.

        Args:
            conversations: Logs that may add to the entries' support. Absence from them is no erasure.
            sources: Their files. Erasures are read from these, and from the feedback files that the bank used before.

        Returns:
            Those of `conversations` that were not erased.
        """
        with self._edit_lock:
            provenance = self._add_feedback_paths(sources)
            erasures = read_erasures(map(Path, provenance.feedback_paths))
            entries = provenance.remove_erased_variants(self.entries, erasures)
            provenance = provenance.with_erasures(self.entries, erasures)
            self._index = dataclasses.replace(self._index, entries=entries)
            erased_ids = provenance.erased_conversation_ids
            remaining = [item for item in conversations if item.conversation_id not in erased_ids]
            provenance = provenance.with_conversations(self.entries, remaining)
            self._set_provenance(provenance)
            if entry_ids := {entry_id for entry_id, support in provenance.support.items() if not support.is_sufficient}:
                logger.warning("entries removed because their conversations were erased: %d", len(entry_ids))
                self._index = self._index.without_entries(entry_ids)
        return remaining

    def _get_index_with_triage(self) -> Index:
        """Train the triage model if it is missing. Adding and loading call this, so that no suggestion waits for it."""
        if self._index.triage is None and self._index.entries and self.ranker.text_encoder is not None:
            with self._edit_lock:
                if self._index.triage is None:
                    triage = train_triage(self.ranker.text_encoder, self._index.config)
                    self._index = dataclasses.replace(self._index, triage=triage)
        return self._index

    def _check_model(self) -> None:
        """The caller may have trained or reconfigured the model since the entries were encoded."""
        self._fingerprint.check_model(self.ranker.model, self._fingerprint.digests["tokenizer"])

    def _encode_entries(self, entries: Iterable[Entry], progress: bool) -> Tensor:
        """`(num_entries, hidden_size)` vectors, rounded as they are stored so that saving changes no suggestion."""
        texts = [entry.text for entry in entries]
        check_vocabulary_coverage(texts, self.ranker.model.processor, "the replies")
        log_truncated_texts(texts, self.ranker.model.processor, "the replies")
        return self._embedder.embed_replies(texts, progress).half().float()

    def _add_feedback_paths(self, sources: Iterable[Any]) -> Provenance:
        provenance = self._index.provenance
        paths = provenance.feedback_paths.union(map(str, find_feedback_paths(sources)))
        return dataclasses.replace(provenance, feedback_paths=paths)

    def _set_provenance(self, provenance: Provenance) -> None:
        self._index = dataclasses.replace(self._index, provenance=provenance)


def _read_file(path: str | os.PathLike[str]) -> tuple[StoredBank, dict[Path, str]]:
    """Return a bank file's content, and its revision by its resolved path."""
    file_path = Path(path).expanduser()
    # Hashed first, so that an edit between these two reads is a conflict at the next save.
    revisions = {file_path.resolve(): compute_revision(file_path)}
    return load_bank(path), revisions
