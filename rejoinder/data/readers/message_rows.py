"""Grouping of one-message records into conversations, by conversation id or by parent id."""

import marshal
import sqlite3
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..errors import DataError, FieldError
from ..normalization.fields import FieldMapping
from ..normalization.message_parser import MessageParser
from ..normalization.ordering import NULL_PARENT_IDS
from ..normalization.raw_conversation import RawConversation, make_message
from ..normalization.values import format_cell
from ..options import NO_FIELD

_INSERT_BATCH_SIZE = 10_000


class MessageRowStore:
    """Buffers messages in a temporary database until the last is read, because rows can be in any order."""

    def __init__(self, parser: MessageParser) -> None:
        self._parser = parser
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE posts (thread INTEGER, post BLOB)")
        self._batch: list[tuple[int | None, bytes]] = []
        self._row_count = 0
        self._first_rows: dict[str, int] = {}  # for each conversation id, its first row
        self._customers: dict[int, str] = {}
        self._links: list[tuple[int, str, str]] = []  # for each row without a conversation: it, its id, its parent's
        self._parent_column = ""

    def add(self, record: Mapping[str, Any]) -> None:
        """Parse `record` as one message, and store it."""
        mapping = self._parser.fields.get_mapping(record)
        if not self._row_count:
            for field, path in mapping.explicit_paths.items():
                if field != "messages" and path != NO_FIELD and not mapping.has(record, field):
                    raise mapping.make_missing_field_error(record, field)
        message, thread = self._parser.read(record, mapping), None
        self._row_count += 1
        if (name := self._get_conversation_id(record, mapping)) is not None:
            thread = self._first_rows.setdefault(name, self._row_count)
            if "customer" in mapping.paths and (customer := self._parser.get_customer(record, mapping)):
                self._customers.setdefault(thread, customer)
        elif message.id:
            self._links.append((self._row_count, message.id, message.parent))
        else:
            raise DataError("the message's id is empty")
        self._batch.append((thread, marshal.dumps(tuple(message))))
        if len(self._batch) == _INSERT_BATCH_SIZE:
            self._flush()

    def read_threads(self) -> Iterator[RawConversation]:
        """Return the conversations. Call this after the last `add`."""
        self._flush()
        return self._iterate_threads(self._resolve_links())

    def close(self) -> None:
        self._database.close()

    def _iterate_threads(self, roots: dict[int, str]) -> Iterator[RawConversation]:
        names = {row: name for name, row in self._first_rows.items()}
        for row, thread_rows in groupby(
            self._database.execute("SELECT * FROM posts ORDER BY thread, rowid"), itemgetter(0)
        ):
            name = roots[row] if row in roots else names[row]
            messages = [make_message(marshal.loads(message)) for _, message in thread_rows]
            location = f", conversation {name}" if name else ""
            yield RawConversation(
                messages, name or None, self._customers.get(row), is_tree=row in roots, location=location
            )

    def _get_conversation_id(self, record: Mapping[str, Any], mapping: FieldMapping) -> str | None:
        """Return `None` if only parent ids group the rows."""
        explicit_paths, vendor = mapping.explicit_paths, mapping.vendor
        one_channel = vendor is not None and vendor.one_channel
        if "conversation" in mapping.paths and ("parent" not in explicit_paths or "conversation" in explicit_paths):
            if (name := self._parser.get_identifier(record, mapping, "conversation")) or one_channel:
                return name
            id_text = format_cell(mapping.get(record, "conversation")).strip() or "empty"
            raise DataError(
                f"the conversation id is {id_text} in {mapping.paths['conversation'][0]!r}: every row needs one"
            )
        if "id" in mapping.paths and ("parent" in mapping.paths or self._links or (vendor and vendor.parent_prefix)):
            self._parent_column = self._parent_column or mapping.paths.get("parent", [""])[0]
            return None
        if one_channel or explicit_paths.get("conversation") == NO_FIELD:
            return ""
        raise mapping.make_missing_field_error(record, "id" if "parent" in explicit_paths else "conversation")

    def _flush(self) -> None:
        self._database.executemany("INSERT INTO posts VALUES (?, ?)", self._batch)
        self._batch = []

    def _resolve_links(self) -> dict[int, str]:
        """Assign each linked row to the conversation of its root message, and return the roots' ids by row number."""
        rows = {name: row for row, name, _ in reversed(self._links)}
        parents = {name: parent for _, name, parent in self._links if parent in rows and parent != name}
        missing_parents = [
            parent for _, _, parent in self._links if parent not in rows and parent not in NULL_PARENT_IDS
        ]
        if not parents and len(set(missing_parents)) < len(missing_parents):
            cause = f"{self._parent_column!r} names no message of this file, and may identify conversations"
            raise FieldError(cause, "conversation", candidates=[self._parent_column])
        self._parser.stats["replies to a message that isn't there, which start a conversation"] += len(missing_parents)

        roots = {name: name for name in rows if name not in parents}
        for name in parents:
            path = []
            while name not in roots:
                path.append(name)
                name = parents[name]
                if len(path) > len(parents):
                    raise DataError(f"message {name} is part of a cycle of parent ids")
            roots.update(dict.fromkeys(path, roots[name]))
        updates = ((rows[roots[name]], row) for row, name, _ in self._links)
        self._database.executemany("UPDATE posts SET thread = ? WHERE rowid = ?", updates)
        self._links = []
        return {rows[name]: name for name in rows if name not in parents}
