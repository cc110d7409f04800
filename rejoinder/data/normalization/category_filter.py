"""Exclusion of messages by type, status and channel, which depends on the other messages of the file."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..errors import DataError, format_flag
from .categories import ANNOTATION, AUTOMATED, FLAG_VALUE, UNDELIVERED, UNKNOWN, WITHDRAWN, Attribute
from .raw_conversation import RawMessage

_TICKET_STATES = frozenset({"open", "closed", "solved", "resolved"})
_MAX_LISTED_VALUES = 20


class CategoryFilter:
    """Tracks the attribute values of one file, and rejects unknown ones that divide the answering party's messages."""

    def __init__(self) -> None:
        self._reply_count = 0
        self._value_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by path, among the replies
        self._unknown: set[Attribute] = set()
        self._safe: set[Attribute] = set()
        self._ticket_state_paths: set[str] = set()
        self.has_manual_replies = False

    def observe(self, messages: Sequence[RawMessage], answering: Sequence[bool] | None) -> list[str | None]:
        """Record the attributes of a conversation.

        Args:
            messages: The conversation, without notes and events.
            answering: For each message, whether it is the answering party's. `None` among peers.

        Returns:
            For each message, the reason to exclude it, or `None`.
        """
        # Most messages have the same attributes, so each group is classified once.
        indexes_by_group: defaultdict[tuple[tuple[Attribute, ...], bool], list[int]] = defaultdict(list)
        for index, is_reply in enumerate(answering or [True] * len(messages)):
            indexes_by_group[messages[index].attributes, is_reply].append(index)
        # A value that all messages share describes the conversation, as the status of a ticket does.
        shared = set(messages[0].attributes).intersection(*(attributes for attributes, _ in indexes_by_group))
        self._safe |= shared
        reasons: list[str | None] = [None] * len(messages)
        manual_speakers: set[str | None] = set()
        for (attributes, is_reply), indexes in indexes_by_group.items():
            if reason := get_exclusion_reason(attributes, shared, is_reply):
                for index in indexes:
                    reasons[index] = reason
            if not is_reply:  # The asking party can only use real channels and message types.
                self._safe.update(attributes)
            elif reason is None:
                manual_speakers.update(messages[index].speaker for index in indexes)
                self._count_replies(attributes, len(indexes))
        self.has_manual_replies |= len(manual_speakers) >= (2 if answering is None else 1)
        if self.has_manual_replies:
            return reasons
        # In a chatbot's log, the automatic messages are the replies.
        return [None if reason == AUTOMATED else reason for reason in reasons]

    def check_unknown_values(self) -> None:
        """Raise `DataError` if a value of unknown meaning marks some of the observed replies and not others."""
        suspects = sorted(self._unknown - self._safe)
        for path, value, _ in suspects:
            counts = self._value_counts[path]
            if counts[value] == self._reply_count or path in self._ticket_state_paths:
                continue
            values = [other_value for other_path, other_value, _ in suspects if other_path == path]
            if sum(map(counts.__getitem__, values)) == self._reply_count:
                values.remove(max(values, key=counts.__getitem__))  # The most frequent value marks ordinary replies.
            value_list = ",".join(values[:_MAX_LISTED_VALUES])
            raise DataError(
                f"the field {path!r} divides the replies, and the meaning of {value_list!r} is unknown: pass "
                f"{format_flag('private', path, value_list)} if the customer did not see those messages, or "
                f"{format_flag('public', path, '*')} to keep all"
            )

    def _count_replies(self, attributes: Sequence[Attribute], count: int) -> None:
        self._reply_count += count
        for attribute in attributes:
            path, value, category = attribute
            self._value_counts[path][value] += count
            if category == UNKNOWN:
                self._unknown.add(attribute)
            elif value.casefold() in _TICKET_STATES and path.casefold().endswith(("status", "state")):
                self._ticket_state_paths.add(path)


def get_exclusion_reason(attributes: Sequence[Attribute], shared: set[Attribute], is_reply: bool) -> str | None:
    """Return the category that excludes a message, or `None`.

    Args:
        attributes: The message's attributes.
        shared: The attributes that all messages of its conversation have.
        is_reply: Whether the message is the answering party's or a peer's.
    """
    reason = None
    for attribute in attributes:
        _, value, category = attribute
        if attribute in shared and not (category == WITHDRAWN and value == FLAG_VALUE):
            continue
        if category in (WITHDRAWN, ANNOTATION) or (category == UNDELIVERED and is_reply):
            return category
        if category == AUTOMATED and is_reply:
            reason = category
    return reason
