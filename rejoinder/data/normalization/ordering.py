"""Ordering of a conversation's messages by timestamp and parent id, with edits applied and duplicates removed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

from ..errors import DataError
from ..examples import MAX_CONTEXT_TURNS
from ..options import ParseStats
from .categories import ANNOTATION
from .raw_conversation import RawConversation, RawMessage
from .timestamps import TimestampParser

NULL_PARENT_IDS = ("", "0", "-1")


def order_messages(
    thread: RawConversation, timestamp_parser: TimestampParser, stats: ParseStats, keep_quotes: bool
) -> Iterator[RawConversation]:
    """Yield the sorted conversation or, if its messages form a tree, each branch.

    Args:
        thread: The conversation, which is modified in place.
        timestamp_parser: The parser that read the file's timestamps.
        stats: Counts what is dropped.
        keep_quotes: Whether to keep a quotation above a reply.
    """
    if any(map(attrgetter("edited_id"), thread.messages)):
        thread.messages = _apply_edits(thread.messages, timestamp_parser, stats)
    messages = _deduplicate_messages(thread.messages)
    if len(messages) < len(thread.messages):
        stats["repeated rows left out"] += len(thread.messages) - len(messages)
    is_linked = thread.is_tree or any(map(attrgetter("parent"), messages))
    messages_by_id = {message.id: message for message in messages} if is_linked else {}
    if thread.is_tree and len(messages_by_id) < len(messages):
        duplicate_id = Counter(message.id for message in messages).most_common(1)[0][0]
        raise DataError(f"two different messages have the id {duplicate_id}")
    is_linked = len(messages_by_id) == len(messages) and any(
        message.parent in messages_by_id for message in messages if message.parent
    )
    if is_linked and (thread.is_tree or _is_tree(messages, messages_by_id)):
        yield from _split_branches(thread, messages, messages_by_id, timestamp_parser)
        return
    messages = _sort_messages(messages, timestamp_parser)
    if is_linked and not any(message.timestamp for message in messages):
        messages = _orient_by_links(messages)
    thread.messages = [thread.opening, *messages] if thread.opening else messages
    if not keep_quotes:
        _strip_leading_quotes(thread.messages, stats)
    yield thread


def _sort_messages(messages: list[RawMessage], timestamp_parser: TimestampParser) -> list[RawMessage]:
    return [messages[index] for index in timestamp_parser.argsort([message.timestamp for message in messages])]


def _apply_edits(messages: list[RawMessage], timestamp_parser: TimestampParser, stats: ParseStats) -> list[RawMessage]:
    """Give each edited message its latest text, and drop the edits."""
    original_ids = {message.id for message in messages if message.id and not message.edited_id}
    # A message that is only marked as edited has its own id as `edited_id`, and is an edit only beside its original.
    edits = [
        message
        for message in messages
        if message.edited_id and (message.edited_id != message.id or message.id in original_ids)
    ]
    if not edits:
        return messages
    stats[ANNOTATION] += len(edits)
    ordered_edits = _sort_messages(edits, timestamp_parser)
    texts = {(edit.edited_id, edit.speaker): edit.text for edit in ordered_edits if not edit.hidden}
    edit_set = set(edits)
    return [
        message._replace(text=texts.get((message.id, message.speaker), message.text))
        for message in messages
        if message not in edit_set
    ]


def _strip_leading_quotes(messages: list[RawMessage], stats: ParseStats) -> None:
    """Remove, in place, a block of `>` lines above a reply if its last line repeats a recent message."""
    for index, message in enumerate(messages):
        if not message.text.startswith(">"):
            continue
        lines = message.text.split("\n")
        quote_length = next((number for number, line in enumerate(lines) if not line.startswith(">")), 0)
        quoted = lines[quote_length - 1].lstrip("> ").strip() if quote_length else ""
        recent_texts = (other.text for other in messages[max(0, index - MAX_CONTEXT_TURNS) : index] if other.text)
        if quoted and any(text.endswith(quoted) or quoted.endswith(text) for text in recent_texts):
            messages[index] = message._replace(text="\n".join(lines[quote_length:]).strip())
            stats["messages whose quoted mail or signature was left out"] += 1


def _deduplicate_messages(messages: list[RawMessage]) -> list[RawMessage]:
    """Merge equal rows only if an id or a timestamp proves it, because a speaker can say "yes" twice."""
    if len({message.text for message in messages}) == len(messages):
        return messages
    ids = {message.id for message in messages}
    if "" not in ids and len(ids) == len({(message.id, message.text) for message in messages}):
        if len(ids) == len(messages):
            return messages
        return list(
            (
                {message.id: message for message in messages}
                | {message.id: message for message in messages if message.hidden}
            ).values()
        )
    unique_messages = list(dict.fromkeys(messages))
    if len(unique_messages) == len(messages) or len({message.timestamp for message in unique_messages}) == 1:
        return messages
    if 1 not in Counter(messages).values():
        return unique_messages
    seen: set[RawMessage] = set()
    retained = []
    for message in messages:
        if message not in seen:
            retained.append(message)
        if message.timestamp and (
            message.timestamp[0] % 60 or message.timestamp[2]
        ):  # to the second, or with a turn's number
            seen.add(message)
    return retained


def _is_tree(messages: list[RawMessage], messages_by_id: dict[str, RawMessage]) -> bool:
    """Return `False` if only some messages have a parent, as in a messenger, or if all point to the first."""
    if sum(message.parent in NULL_PARENT_IDS and message.parent not in messages_by_id for message in messages) > 1:
        return False
    parents = {message.parent for message in messages} & messages_by_id.keys()
    if len(parents) > 1:
        return True
    first = messages_by_id[parents.pop()]
    return not any(message.speaker == first.speaker for message in messages if message is not first)


def _orient_by_links(messages: list[RawMessage]) -> list[RawMessage]:
    """Reverse `messages` if all parents come after their children."""
    indexes = {message.id: index for index, message in enumerate(messages)}
    offsets = [indexes[message.parent] - index for index, message in enumerate(messages) if message.parent in indexes]
    return messages[::-1] if min(offsets) > 0 else messages


def _split_branches(
    thread: RawConversation,
    messages: list[RawMessage],
    messages_by_id: dict[str, RawMessage],
    timestamp_parser: TimestampParser,
) -> Iterator[RawConversation]:
    """Yield each branch. Messages that branches share are replies only in the first."""
    children: dict[str | None, list[RawMessage]] = {}
    for message in messages:
        children.setdefault(
            message.parent if message.parent in messages_by_id and message.parent != message.id else None, []
        ).append(message)
    for parent, siblings in children.items():
        if len(siblings) > 1:
            children[parent] = _sort_messages(siblings, timestamp_parser)

    roots, opening = children.pop(None, []), [thread.opening] if thread.opening else []
    stack = [(root, opening) for root in reversed(roots)]
    while stack:
        message, history = stack.pop()
        branch = list(history)
        while True:
            if not message.hidden:
                branch.append(message)
            if message.id not in children:
                break
            message, *other_children = children.pop(message.id)
            if other_children:
                shared_history = branch[-MAX_CONTEXT_TURNS:]
                stack += [(other, shared_history) for other in reversed(other_children)]
        if len(branch) > len(history):
            yield replace(thread, messages=branch, first_reply=len(history) if history is not opening else 0)
    if children:
        raise DataError(f"message {next(iter(children))} is part of a cycle of parent ids")
