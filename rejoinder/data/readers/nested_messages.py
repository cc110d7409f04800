"""Conversations from JSON in which messages are nested in a ticket or in each other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import require_text
from ..normalization.content import extract_text, strip_reasoning
from ..normalization.fields import FieldMapping, get_value
from ..normalization.message_parser import MessageParser
from ..normalization.raw_conversation import RawConversation, RawMessage
from ..normalization.roles import get_party
from ..normalization.values import MISSING, format_cell, normalize_key
from .pagination import check_single_conversation, is_page
from .responses import extract_response, get_response_keys
from .tickets import Ticket

_REPLY_KEYS = ("replies", "children")
_COMPARED_CHARACTER_COUNT = 60


def read_ticket(ticket: Ticket, parser: MessageParser) -> Iterator[RawConversation | Mapping[str, Any]]:
    """Yield the conversation of `ticket` or, if its list mixes several conversations, each message's record."""
    fields, ticket_fields = parser.fields, ticket.fields
    if isinstance(ticket_fields.get("ticket"), dict):  # It may stand beside its messages.
        ticket_fields = {**ticket_fields, **ticket_fields["ticket"]}
    mapping = fields.get_mapping(ticket_fields)
    entries = [entry if isinstance(entry, dict) else _convert_to_record(entry, parser) for entry in ticket.entries]
    text_entries, entry_mappings = _select_text_entries(entries, parser)
    if entries and not text_entries and not any(fields.has(entry, "text") for entry in entries):
        first = entries[0] if isinstance(entries[0], Mapping) else {}
        raise fields.get_mapping(first).make_missing_field_error(first, "text")
    parser.stats["entries without text left out"] += len(entries) - len(text_entries)
    parser.unmatched -= {"messages"} if entries else set()
    names = [
        parser.get_identifier(entry, entry_mapping, "conversation")
        for entry, entry_mapping in zip(text_entries, entry_mappings, strict=True)
        if "conversation" in entry_mapping.paths
    ]
    if len(set(names)) + (len(names) < len(text_entries)) > 1:
        yield from text_entries
        return

    if fields.has(ticket_fields, "conversation", "time", "id") and (
        "events" in ticket_fields or "child_events" in ticket_fields
    ):
        # One change of a ticket, as in Zendesk's audits. Its events take its ticket and time.
        yield from (
            {mapping.paths[f][0]: mapping.get(ticket_fields, f) for f in ("conversation", "time")} | e
            for e in text_entries
        )
        return

    name = parser.get_identifier(ticket_fields, mapping, "conversation") or require_text(
        format_cell(get_value(ticket_fields, "id")), "the id"
    )
    if not name and not names:
        check_single_conversation(text_entries, fields)
    if not mapping.is_reported:
        parser.report_unused_fields(
            ticket_fields, mapping, [key for key in ticket_fields if isinstance(ticket_fields[key], dict | list)]
        )
    customer = parser.get_customer(ticket_fields, mapping)
    is_nested = any(_get_replies(entry) for entry in text_entries if "replies" in entry or "children" in entry)
    if is_nested:
        messages = _flatten_tree(text_entries, parser)
    else:
        messages = list(map(parser.read, text_entries, entry_mappings, strict=True))
    thread = RawConversation(messages, name or None, customer, is_tree=is_nested)
    thread.opening = _find_opening_message(ticket_fields, messages, customer, parser)
    _set_parties(thread, ticket_fields.get("users"))
    if "response" in fields.explicit_paths or get_response_keys(tuple(ticket_fields)):
        _append_response(thread, ticket_fields, parser)
    if not is_nested and is_page(ticket_fields, thread):
        thread.ticket_id = name or (names[0] if names else "")
    yield thread


def _append_response(thread: RawConversation, ticket: Mapping[str, Any], parser: MessageParser) -> None:
    roles = [message.speaker for message in thread.messages]
    if not (path := parser.fields.explicit_paths.get("response")):
        if not roles or not (party := get_party(roles[-1])) or party.is_answering:
            return
        # An API also wraps the ticket itself in a key such as `response`.
        ticket = {
            key: value
            for key, value in ticket.items()
            if isinstance(value, str) or (isinstance(value, dict) and ("role" in value or "choices" in value))
        }
    for response in extract_response(ticket, roles, path):
        parser.unmatched.discard("response")
        text = strip_reasoning(extract_text(response["content"], "the response", parser.stats), response["role"])
        thread.messages.append(RawMessage(response["role"], text))


def read_tree(record: Mapping[str, Any], parser: MessageParser) -> RawConversation | None:
    """Return the conversation of a message with nested replies or of a ChatGPT export, and otherwise `None`."""
    if isinstance(record.get("mapping"), dict):
        return _read_node_graph(record, parser)
    root = record["prompt"] if isinstance(record.get("prompt"), dict) else record  # as OpenAssistant wraps it
    if not (replies := _get_replies(root)) or not parser.fields.has(root, "speaker", "text"):
        return None
    if not all(parser.fields.has(reply, "speaker", "text") for reply in replies):
        return None
    if any(key in reply for reply in replies for key in _REPLY_KEYS):
        messages = _flatten_tree([root], parser)
        return RawConversation(
            messages, format_cell(parser.fields.get_mapping(root).get(root, "id")) or None, is_tree=True
        )
    return RawConversation(list(map(parser.read, replies)), opening=parser.read(root))


def read_listings(listings: list[Any], parser: MessageParser) -> RawConversation:
    """Return the conversation of a Reddit page, whose `listings` hold the post and its comments."""
    entries = [entry for listing in listings for entry in _get_replies({"replies": listing})]
    thread = RawConversation(_flatten_tree([entry for entry in entries if "body" in entry], parser), is_tree=True)
    for message in (entry for entry in entries if "selftext" in entry):
        thread.opening = parser.read(message)
        thread.name = require_text(format_cell(message.get("id")), "the id") or None
    return thread


def _read_node_graph(record: Mapping[str, Any], parser: MessageParser) -> RawConversation:
    """Read the path from the root to `current_node`. The other branches were edited or regenerated."""
    nodes = {name: node for name, node in record["mapping"].items() if isinstance(node, dict)}
    path: dict[str, dict[str, Any]] = {}
    name = format_cell(record.get("current_node")) or next(reversed(nodes), "")
    while name in nodes and name not in path:
        path[name] = nodes[name]
        name = format_cell(nodes[name].get("parent"))
    parser.stats["messages of abandoned branches left out"] += len(nodes) - len(path)
    node_messages = [node["message"] for node in reversed(path.values()) if isinstance(node.get("message"), dict)]
    messages = [message for message in map(parser.read_verbatim, node_messages) if message.text]
    name = format_cell(record.get("conversation_id") or record.get("id"))
    return RawConversation(messages, require_text(name, "the id") or None, in_order=True)


def _get_replies(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    replies = entry.get("replies") or entry.get("children")
    if isinstance(replies, dict):  # Reddit wraps each list and each comment.
        replies = get_value(replies.get("data"), "children")
    if not isinstance(replies, list):
        return []
    replies = [
        reply.get("data") if get_value(reply, "kind") is not MISSING and "data" in reply else reply for reply in replies
    ]
    return [reply for reply in replies if isinstance(reply, dict)]


def _flatten_tree(roots: Sequence[Mapping[str, Any]], parser: MessageParser) -> list[RawMessage]:
    """Return the messages depth-first, with new ids and parent ids that encode the nesting."""
    messages: list[RawMessage] = []
    stack = [(root, "") for root in reversed(roots)]
    while stack:
        entry, parent = stack.pop()
        if parser.fields.has(entry, "text"):
            messages.append(parser.read(entry)._replace(id=f"#{len(messages)}", parent=parent))
            stack += [(reply, messages[-1].id) for reply in reversed(_get_replies(entry))]
    return messages


def _convert_to_record(entry: Any, parser: MessageParser) -> Any:
    """Corpora write a turn as its text alone, or as a speaker and a text."""
    speaker, text = (parser.fields.explicit_paths.get(field, field) for field in ("speaker", "text"))
    match entry:
        case str():
            return {speaker: None, text: entry}
        case [str() | int(), str()]:
            return {speaker: entry[0], text: entry[1]}
    return entry


def _select_text_entries(entries: list[Any], parser: MessageParser) -> tuple[list[dict[str, Any]], list[FieldMapping]]:
    """Return the entries that have a text, and their mappings. The others are events, such as a change of status."""
    text_entries, mappings = [], []
    for entry in entries:
        if isinstance(entry, dict) and (mapping := parser.fields.get_mapping(entry)).has_value(entry, "text"):
            text_entries.append(entry)
            mappings.append(mapping)
    return text_entries, mappings


def _has_text(entry: Any, parser: MessageParser) -> bool:
    return isinstance(entry, dict) and parser.fields.get_mapping(entry).has_value(entry, "text")


def _find_opening_message(
    ticket_fields: Mapping[str, Any], messages: list[RawMessage], customer: str | None, parser: MessageParser
) -> RawMessage | None:
    """The first message, where the ticket holds it outside the list."""
    mapping = parser.fields.get_mapping(ticket_fields)
    for key, value in zip(mapping.paths.get("opening", ()), mapping.get_all(ticket_fields, "opening"), strict=True):
        if parser.fields.has(value, "speaker", "text"):
            return _drop_if_duplicate(parser.read(value), messages[:1] + messages[-1:])
        if (
            not value
            or not isinstance(value, str | dict)
            or ("opening" not in mapping.explicit_paths and key == "source" and not _has_text(value, parser))
        ):
            continue  # A `source` may also be the channel.
        parties = [get_party(message.speaker) for message in messages]
        if normalize_key(key) == "description" and "opening" not in mapping.explicit_paths:
            # It may describe a channel, or sum up what the customer's first message says.
            is_ticket = customer or any(
                get_value(ticket_fields, marker_key) is not MISSING for marker_key in ("subject", "summary")
            )
            if not is_ticket or (parties and parties[0] and not parties[0].is_answering):
                continue
        asking_speakers = (
            message.speaker
            for message, party in zip(messages, parties, strict=True)
            if party and not party.is_answering
        )
        speaker = next(asking_speakers, None) or customer or ("customer" if any(parties) else None)
        direction = False if any(parties) or any(message.is_answering is not None for message in messages) else None
        return _drop_if_duplicate(RawMessage(speaker, parser.clean_text(value), is_answering=direction), messages)
    if parser.fields.has(ticket_fields, "speaker", "text") and isinstance(mapping.get(ticket_fields, "text"), str):
        scalar_fields = {key: value for key, value in ticket_fields.items() if not isinstance(value, list)}
        return _drop_if_duplicate(parser.read(scalar_fields), messages)
    return None


def _drop_if_duplicate(opening: RawMessage, messages: list[RawMessage]) -> RawMessage | None:
    """Zendesk repeats the first comment as the description, even if that is a private note."""
    start = _normalize_prefix(opening.text)
    return None if not start or any(_normalize_prefix(message.text) == start for message in messages) else opening


def _normalize_prefix(text: str) -> str:
    return re.sub(r"\W+", "", text[: 10 * _COMPARED_CHARACTER_COUNT])[:_COMPARED_CHARACTER_COUNT] or text


def _set_parties(thread: RawConversation, users: Any) -> None:
    """Set each message's party from the list of `users`, or by comparing its speaker with the ticket's customer."""
    parties: dict[str | None, bool] = {}
    if customer := thread.customer:
        speakers = {message.speaker or "" for message in thread.messages}
        if customer in speakers or (customer.isdecimal() and all(map(str.isdecimal, speakers))):
            parties = {name: name != customer for name in (customer, *speakers) if name and not get_party(name)}
    for user in users if isinstance(users, list) else ():
        if party := get_party(format_cell(get_value(user, "role")) or format_cell(get_value(user, "type"))):
            parties[format_cell(get_value(user, "id"))] = party.is_answering

    def set_party(message: RawMessage) -> RawMessage:
        return (
            message._replace(is_answering=parties[message.speaker])
            if message.is_answering is None and message.speaker in parties
            else message
        )

    if len(set(parties.values())) == 2 or customer in parties:
        thread.messages = list(map(set_party, thread.messages))
        thread.opening = thread.opening and set_party(thread.opening)
