"""Detection of private notes and events from a message's metadata."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache
from types import NoneType
from typing import Any

from ..errors import DataError, format_flag
from ..options import ReadOptions, matches_patterns
from .categories import is_attribute_key
from .note_labels import is_note_phrase
from .values import CONTAINER_TYPES, NULL_STRINGS, format_cell, make_word_set, normalize_key, parse_bool, tokenize_key

# Why a message is hidden, which is also the key under which it is counted.
NOTE, EVENT = "private notes left out", "events and notices left out"


class KeyType(Enum):
    """How the values under a key are interpreted, inferred from the key's name."""

    PRIVATE = auto()  # True hides the message, and an unknown value is an error.
    PUBLIC = auto()  # False hides it, likewise.
    AUDIENCE = auto()  # As `PUBLIC`, but 0 and 1 could be any tool's codes.
    POSSIBLY_PRIVATE = auto()  # True hides it, but the field may hold something else.
    POSSIBLY_PUBLIC = auto()
    SYSTEM = auto()  # True makes it an event.
    MESSAGE_TYPE = auto()  # It names the type of the entry.
    TAGS = auto()
    METADATA = auto()  # It describes the author or the channel, where "private" means something else.
    CONTENT = auto()
    OTHER = auto()


_VISIBILITY_KEY_TYPES = (KeyType.PRIVATE, KeyType.PUBLIC, KeyType.AUDIENCE)
_PRIVATE_WORDS = make_word_set(
    "private internal whisper whispered confidential hidden restricted stealth intern privat"
)
_PUBLIC_WORDS = make_word_set("public visible facing öffentlich")
_AUDIENCE_WORDS = make_word_set("visibility audience sichtbarkeit visibilité visibilidad")
_STAFF_WORDS = make_word_set("agent agents staff team admin admins administrators operators employees")
_PUBLIC_AUDIENCES = make_word_set(
    """public all everyone everybody anyone external visible published shared open normal default customer customers
    client clients requester user users both öffentlich"""
)
_MESSAGE_WORDS = make_word_set("message msg comment note notes post reply entry visible facing")
_TYPE_WORDS = make_word_set("type subtype kind event element typ")
_MESSAGE_TYPE_WORDS = _TYPE_WORDS | make_word_set(
    "message msg comment entry item record thread activity content sub name"
)
_CONTENT_WORDS = make_word_set(
    """id ids uuid url uri link date time at on count number key ip email name metrics score ref code text body html
    content subject title summary description value phone address"""
)
_METADATA_WORDS = make_word_set(
    """author sender user from to by actor recipient chat channel room group subreddit profile account model team
    department company organization attachments files reactions mentions quoted referenced parent replies children"""
)
_PRIVATE_TYPE = re.compile(r"\b(?:notes?|private|internal|whisper\w*|confidential|restricted|hidden|draft)\b")
_PUBLIC_TYPE = re.compile(r"\b(?:public|not|non|voice|video|audio|credit|delivery|release)\b")
_EVENT_TYPE = re.compile(
    r"""system\b.*|.*\bpinned\b.*
    |(?!.*\b(?:message|comment|reply)\b)(?:service|action|line\ ?item|log|audit|change|typing|slot
    |(?:.*\ )?(?:event|activity|notice|notification|join(?:ed)?|leave|left|assign(?:ed|ment)?|transfer(?:red)?)
    |.+\ (?:changed?|updated?|added|removed|closed|opened|started|ended))""",
    re.VERBOSE,
)
_PRIVATE_HINT = re.compile(
    r"not[eia]|priv|intern|whisper|only|hidden|draft|confid|memo|内部|社内|заметка", re.IGNORECASE
)
_ORIGINS = ("source", "origin", "via", "type")
_CACHED_TYPES = frozenset({bool, int, NoneType})
_MAX_VALUE_LENGTH = 60
_MAX_DEPTH = 4


class VisibilityClassifier:
    """Classifies the messages of one file under the user's `--private` and `--public` options."""

    def __init__(self, options: ReadOptions) -> None:
        self._private = {normalize_key(column): values for column, values in options.private.items()}
        self._public = {normalize_key(column): values for column, values in options.public.items()}
        self._declared = self._private.keys() | self._public.keys()
        self._with_public_values: set[str] = set()
        self._classify_key_cached = lru_cache(maxsize=4096)(self._classify_key)
        self.unmatched = {normalize_key(column): column for column in (*options.private, *options.public)}

    def classify_record(self, record: Mapping[str, Any], keys: Iterable[str], prefix: str = "") -> str | None:
        """Return `NOTE`, `EVENT` or `None` for the values under `keys` of `record`, whose path is `prefix`."""
        reason = None
        for key in keys:
            value = record[key]
            is_short = len(value) <= _MAX_VALUE_LENGTH if type(value) is str else type(value) in _CACHED_TYPES
            if key_reason := (self._classify_key_cached if is_short else self._classify_key)(prefix, key, value):
                if key_reason == NOTE:
                    return NOTE
                reason = key_reason
        return None if prefix else reason  # A nested `type` is that of a part.

    def is_declared(self, path: str, value: str) -> bool:
        """Return whether `--public` lists this value of `path`."""
        return matches_patterns(value, self._public.get(normalize_key(path), ()))

    def is_overridden(self, path: str) -> bool:
        """Return whether `--private` or `--public` names `path`, which settles its unknown values."""
        return normalize_key(path) in self._declared

    def _classify_key(self, prefix: str, key: Any, value: Any) -> str | None:
        return self.classify_field(f"{prefix}{key}", value, _classify_key_name(key))

    def classify_field(self, path: str, value: Any, key_type: KeyType) -> str | None:
        """Return `NOTE`, `EVENT` or `None` for the `value` at `path`, interpreted as `key_type`."""
        if self._declared and normalize_key(path) in self._declared:
            return self._classify_declared(path, format_cell(value).strip(), key_type)
        if isinstance(value, CONTAINER_TYPES):
            return self._classify_nested(path, value, key_type)
        if key_type is KeyType.CONTENT or value is None:
            return None
        text = format_cell(value)
        if text.casefold() == "system" and normalize_key(path).endswith(_ORIGINS):
            return EVENT
        if key_type in (KeyType.OTHER, KeyType.METADATA) and (
            len(text) > _MAX_VALUE_LENGTH or not _PRIVATE_HINT.search(text)
        ):
            return None
        try:
            reason = _classify_value(text[:_MAX_VALUE_LENGTH].strip(), key_type, _is_message_type_path(path))
        except LookupError:
            raise self._make_unknown_value_error(path, text.strip()) from None
        if reason is None and text and key_type in _VISIBILITY_KEY_TYPES:
            self._with_public_values.add(path)
        return reason

    def _make_unknown_value_error(self, path: str, text: str) -> DataError:
        """List the likelier flag first: a conversation starts with a public message."""
        pattern = text if len(text) <= _MAX_VALUE_LENGTH else "*"
        flag_names = ("private", "public") if path in self._with_public_values else ("public", "private")
        choices = " or ".join(format_flag(flag_name, path, pattern) for flag_name in flag_names)
        return DataError(f"{reprlib.repr(text)} in {path!r} doesn't say whether the message is private: pass {choices}")

    def _classify_nested(self, path: str, value: dict[str, Any] | list[Any], key_type: KeyType) -> str | None:
        if key_type is KeyType.METADATA or path.count(".") >= _MAX_DEPTH:
            return None
        if isinstance(value, dict):
            if key_type is KeyType.AUDIENCE and value.get("type") in ("role", "group"):  # as Jira restricts a comment
                return NOTE
            if key_type not in (KeyType.OTHER, KeyType.CONTENT) and "value" in value:
                return self.classify_field(f"{path}.value", value["value"], key_type)
            return self.classify_record(value, value, f"{path}.")
        if key_type in (KeyType.OTHER, KeyType.CONTENT):
            return None
        reasons = [self.classify_field(path, item, key_type) for item in value if not isinstance(item, list)]
        # An audience that includes the customer is public.
        return (
            NOTE
            if reasons and (all if key_type in (KeyType.PUBLIC, KeyType.AUDIENCE) else any)(v == NOTE for v in reasons)
            else None
        )

    def _classify_declared(self, path: str, text: str, key_type: KeyType) -> str | None:
        column = normalize_key(path)
        self.unmatched.pop(column, None)
        if matches_patterns(text, self._private.get(column, ())):
            return NOTE
        if matches_patterns(text, self._public.get(column, ())):
            return None
        if (
            column not in self._public
            and key_type not in _VISIBILITY_KEY_TYPES
            and is_attribute_key(path.rpartition(".")[2])
        ):
            return _classify_value(text[:_MAX_VALUE_LENGTH], key_type, _is_message_type_path(path))
        try:
            return _classify_value(
                text[:_MAX_VALUE_LENGTH], key_type if key_type is KeyType.PRIVATE else KeyType.AUDIENCE, False
            )
        except LookupError:
            return NOTE if column in self._public else None


def is_visibility_key(key: str) -> bool:
    """Return whether `key` is named like a flag for private or public messages."""
    return _classify_key_name(key) in _VISIBILITY_KEY_TYPES


def is_marked_public(record: Mapping[str, Any], keys: Iterable[str]) -> bool:
    """Return whether a flag such as `internal` or `public` explicitly says that the customer saw the message."""
    return any(
        parse_bool(record[key]) is (_classify_key_name(key) is KeyType.PUBLIC)
        for key in keys
        if _classify_key_name(key) in (KeyType.PRIVATE, KeyType.PUBLIC)
        and not {"private", "internal", "public"}.isdisjoint(tokenize_key(str(key)))
    )


@lru_cache(maxsize=4096)
def _classify_key_name(key: Any) -> KeyType:
    tokens = [token for token in tokenize_key(str(key)) if token not in ("is", "was", "has")] or [""]
    token_set = set(tokens)
    if token_set & _AUDIENCE_WORDS and tokens[0] not in _METADATA_WORDS and tokens[-1] not in ("at", "date", "time"):
        return KeyType.AUDIENCE
    if tokens[-1] == "privacy" or tokens == ["privacy", "level"]:
        return KeyType.PRIVATE
    if token_set & _TYPE_WORDS and tokens[0] not in _METADATA_WORDS and tokens[-1] not in _CONTENT_WORDS - {"name"}:
        return KeyType.MESSAGE_TYPE
    if (
        tokens[-1] in _CONTENT_WORDS
        or tokens[0] == "score"
        or (len(tokens) == 1 and tokens[0] in ("message", "comment", "msg"))
    ):
        return KeyType.CONTENT
    if not token_set & _MESSAGE_WORDS and (
        tokens[0] in _METADATA_WORDS - _STAFF_WORDS or tokens[-1] in _METADATA_WORDS - _STAFF_WORDS
    ):
        return KeyType.METADATA
    is_negated = bool(token_set & {"not", "non"})
    if (
        token_set & _PRIVATE_WORDS
        or is_note_phrase(" ".join(tokens))
        or ("only" in token_set and token_set & _STAFF_WORDS)
    ):
        return KeyType.PUBLIC if is_negated else KeyType.PRIVATE
    if token_set & _PUBLIC_WORDS and not token_set & _STAFF_WORDS:
        return KeyType.PRIVATE if is_negated else KeyType.PUBLIC
    if token_set & {"note", "draft"} and not _PUBLIC_TYPE.search(" ".join(tokens)):
        return KeyType.POSSIBLY_PRIVATE
    if token_set & {"published", "external", "recipients", "scope", "access"} or (
        token_set & {"show", "shown", "sent", "shared"} and token_set & {"customer", "requester", "client", "portal"}
    ):
        return KeyType.POSSIBLY_PUBLIC
    if tokens[0] == "system":
        return KeyType.SYSTEM
    return KeyType.TAGS if token_set & {"tags", "labels", "flags", "properties", "attributes"} else KeyType.OTHER


@lru_cache(maxsize=4096)
def _is_message_type_path(path: str) -> bool:
    """Return whether `path` is like `message_type`, where "change" is an event, and not `issue_type`."""
    return _MESSAGE_TYPE_WORDS.issuperset(tokenize_key(path))


def _classify_value(text: str, key_type: KeyType, is_message_type: bool) -> str | None:
    """Return `NOTE`, `EVENT` or `None`. Raise `LookupError` for an unknown value of a visibility field."""
    if text.casefold() in NULL_STRINGS:
        return None
    tokens, boolean = tokenize_key(text), parse_bool(text)
    phrase = " ".join(tokens)
    is_private = is_note_phrase(text) or (bool(_PRIVATE_TYPE.search(phrase)) and not _PUBLIC_TYPE.search(phrase))
    match key_type:
        case KeyType.METADATA:
            return NOTE if is_private and "note" in phrase else None
        case KeyType.TAGS:
            return NOTE if any(_classify_value(tag, KeyType.OTHER, False) for tag in re.split("[,;|]", text)) else None
        case KeyType.OTHER:
            return NOTE if is_note_phrase(text) or (is_private and len(tokens) == 1) else None
        case KeyType.MESSAGE_TYPE:
            return NOTE if is_private else EVENT if is_message_type and _EVENT_TYPE.fullmatch(phrase) else None
        case KeyType.SYSTEM:
            return EVENT if boolean else None
    if boolean is not None and not (key_type is KeyType.AUDIENCE and text[0].isdigit()):
        return NOTE if boolean == (key_type in (KeyType.PRIVATE, KeyType.POSSIBLY_PRIVATE)) else None
    audience = set(tokens) - {"only", "and", "to", "end", "visible", "reply", "comment", "message"} or set(tokens)
    if (is_private and len(tokens) <= 3) or (audience and audience <= _STAFF_WORDS):
        return NOTE
    if key_type in _VISIBILITY_KEY_TYPES and not (audience and audience - _STAFF_WORDS - {"note"} <= _PUBLIC_AUDIENCES):
        raise LookupError(text)
    return None
