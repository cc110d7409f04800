"""Detection of private notes by speaker labels and text prefixes."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from .values import tokenize_key

_PRIVATE = r"(?:private|internal|confidential|hidden|interne?[rs]?|intern[ao]|priv[ée]e?|privad[ao])"
_STAFF = r"(?:agents?|staff|team|admins?|work|supervisor|side)"
_NOTE = r"(?:notes?|notiz|nota|memo)"
_MESSAGE_NOUN = rf"(?:{_NOTE}|comments?|remarks?|message|msg|reply|discussion|only)"
_NOTE_PHRASE = (
    rf"{_PRIVATE} ?{_MESSAGE_NOUN}|{_MESSAGE_NOUN} {_PRIVATE}|{_STAFF} ?(?:{_NOTE}|only)"
    rf"|whisper(?:s|ed|ing)?(?: {_MESSAGE_NOUN})?"
    rf"|staff comments?|interner kommentar"
    rf"|{_NOTE} (?:to|for) (?:self|{_STAFF})|not visible to (?:the )?customers?|only visible to {_STAFF}"
    r"|内部(?:备注|メモ)|社内メモ|внутренняя заметка"
)
_NOTE_PHRASE_PATTERN = re.compile(_NOTE_PHRASE)
_NOTE_LABEL_PATTERN = re.compile(rf"\b(?:{_NOTE_PHRASE})\b|^{_NOTE} (?:from|by|added)\b|\b(?:added|left) a note\b")
_PRIVATE_WORD_PATTERN = re.compile(rf"{_PRIVATE}|privately|internally")
_LABEL_SEPARATOR = re.compile(r"[()\[\]<>|,/•·]| [-\u2013\u2014] ")
_TAG = re.compile(
    r"[\s*_]{0,4}+(?:[\[(<]([^\[\]()<>\n]{4,60})[\])>]|#(\w{4,20})"
    r"|((?:internal|private|whisper|work|agent|staff|note )[^:\n]{0,40}?)(?::| [-\u2013\u2014] ))",
    re.IGNORECASE,
)


def _normalize_phrase(text: str) -> str:
    return " ".join(tokenize_key(text))


def is_note_phrase(text: str) -> bool:
    """Return whether all of `text`, such as `internal-note`, unambiguously names a private note."""
    return bool(_NOTE_PHRASE_PATTERN.fullmatch(_normalize_phrase(text)))


@lru_cache(maxsize=4096)
def is_note_label(label: str) -> bool:
    """Whether a speaker's label is one such as `Note`, `Internal note from Ann` or `Ann (private)`."""
    parts = map(_normalize_phrase, _LABEL_SEPARATOR.split(label[:200]))
    return any(
        part == "note" or _PRIVATE_WORD_PATTERN.fullmatch(part) or _NOTE_LABEL_PATTERN.search(part) for part in parts
    )


def any_has_private_label(speakers: Iterable[str | None], texts: Sequence[str]) -> bool:
    """Return whether `has_private_label` holds for any message, faster than a call for each."""
    tags = filter(None, map(_TAG.match, texts))
    return any(map(is_note_label, filter(None, set(speakers)))) or any(map(_is_private_tag, tags))


def has_private_label(speaker: str | None, text: str) -> bool:
    """Whether the speaker's label marks a note, or the text opens with a tag such as `[internal]`."""
    if speaker and is_note_label(speaker):
        return True
    return (tag := _TAG.match(text)) is not None and _is_private_tag(tag)


def _is_private_tag(tag: re.Match[str]) -> bool:
    label = tag[1] or tag[2] or tag[3]
    # "(Note)" leads into an ordinary remark, and "[Private message](…)" is a link.
    return is_note_label(label) and _normalize_phrase(label) != "note" and not tag.string.startswith("(", tag.end())
