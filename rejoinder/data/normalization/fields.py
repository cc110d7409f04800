"""Mapping of a record's keys to fields such as `text` and `speaker`, by default names or explicit paths."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from ..errors import DataError, FieldError
from ..options import NO_FIELD
from .categories import is_attribute_key
from .time_detection import find_timestamp_path
from .values import MISSING, format_cell, make_word_set, normalize_key, tokenize_key
from .vendors import detect_vendor

_AUTHOR_KEYS = """speaker/author/sender/from speaker_name author_name sender_name from_name sent_by user_name user
    participant actor created_by name author_email sender_email speaker_id author_id sender_id user_id created_by_id
    actor_id"""

_CONVERSATION_IDS = " ".join(
    f"{noun}_{suffix}"
    for noun in ("conversation", "conv", "chat", "dialogue", "dialog", "thread", "ticket", "case", "session")
    for suffix in ("sid", "uuid", "guid", "key", "ref", "no", "number", "identifier")
)

# In order of preference. Names that are joined by a slash are equally good, so a record with two of them is ambiguous.
_DEFAULT_KEYS = {
    "conversation": f"""conversation_id conv_id convo_id chat_id dialogue_id dialog_id thread_id ticket_id case_id
        session_id interaction_id conversation chat dialogue dialog thread ticket_number ticket case_number session
        conversations_thread_id {_CONVERSATION_IDS}""",
    "speaker": f"""role author_role sender_role speaker_role user_role author_type sender_type speaker_type user_type
        actor_type {_AUTHOR_KEYS} direction""",
    "author": _AUTHOR_KEYS,
    "text": """stripped_text plain_body plain_text body_text text_body text/message/content/body/utterance/msg
        message_text message_body message_content full_text comment_body comment_text comment value html_body body_html
        html parts message_parts selftext""",
    "time": "timestamp created_at sent_at date_time created_time message_time time created sent ts create_time",
    "date": "date",
    "turn": "turn turn_id turn_index turn_number message_index sequence seq position index",
    "id": "tweet_id message_id comment_id post_id utterance_id id",
    "parent": """in_response_to_tweet_id in_reply_to_status_id in_reply_to_id in_reply_to in_response_to reply_to_id
        reply_to_message_id reply_to parent_message_id parent_comment_id parent_id parent""",
    "edit_target": "edit_of edit_of_id replaces replaces_id replaces_message_id edited_message_id edits_message_id",
    "edit_flag": "is_edit is_edited edited edited_at edit_date",
    "inbound": "inbound is_inbound incoming is_incoming from_customer is_from_customer is_customer direction",
    "outbound": "outbound is_outbound outgoing is_outgoing from_agent is_agent is_staff is_from_me from_me",
    "weight": "weight",
    "customer": """customer_id requester_id contact_id visitor_id client_id customer_email requester_email customer
        requester reporter contact visitor customer_name requester_name""",
    "messages": """messages conversations comments conversation_parts turns conversation dialogue dialog transcript
        chat_transcript utterances threads chat_messages original""",
    "opening": "source conversation_message first_message description_text description",
    "private": "",
    "public": "",
}
_PERSON_KEYS = "name display_name login username email id user"
_NESTED_KEYS = {
    "speaker": f"role type {_PERSON_KEYS}",
    "author": _PERSON_KEYS,
    "customer": f"id {_PERSON_KEYS}",
    "conversation": "id",
    "parent": "id message_id",
    "time": "date iso utc timestamp seconds unix epoch value",
}

_ORDER_FIELDS = frozenset({"time", "date", "turn"})
_MAPPING_CACHE_SIZE = 4096

_TIME_WORDS = make_word_set(
    """time timestamp datetime ts stamp unixtime epoch created creation sent posted received submitted inserted logged
    added occurred written when zeit uhrzeit zeitstempel heure hora horodatage"""
)
_DATE_WORDS = make_word_set("date day datum fecha")
_MESSAGE_WORDS = make_word_set("message msg comment reply event post")
_TIME_FILLERS = make_word_set("at on of utc gmt local ms unix iso sys create send start") | _MESSAGE_WORDS


@lru_cache(maxsize=4096)
def _match_keys(names: str, keys: tuple[str, ...]) -> list[list[str]]:
    """Return the `keys` that match `names`, in tiers of equal preference, best first."""
    normalized_keys = {key: normalize_key(str(key)) for key in keys}
    tiers = ({normalize_key(name) for name in tier.split("/")} for tier in names.split())
    return [matching_keys for tier in tiers if (matching_keys := [key for key in keys if normalized_keys[key] in tier])]


def get_value(record: Any, name: str) -> Any:
    """Return `record[name]`, ignoring case and separators in the key, or `MISSING`."""
    if not isinstance(record, Mapping):
        return MISSING
    if name in record:
        return record[name]
    matching_keys = _match_keys(normalize_key(name), tuple(record))
    return record[matching_keys[0][0]] if matching_keys else MISSING


def resolve_path(record: Mapping[str, Any], path: str) -> Any:
    """Return the value at the dotted `path` in `record`, or `MISSING`."""
    if (value := get_value(record, path)) is not MISSING:  # A column's own name may have a dot.
        return value
    if "+" in path:  # The unordered pair of two columns, such as a sender and a recipient.
        values = [resolve_path(record, name) for name in path.split("+")]
        return MISSING if MISSING in values else " ".join(sorted(map(format_cell, values)))
    value = record
    for name in path.split("."):
        value = None if value is None else get_value(value, name)
    return value


class FieldMapping:
    """The path of each field in all records that have the same keys.

    Args:
        record: The first such record.
        explicit_paths: The user's paths, by field.
    """

    def __init__(self, record: Mapping[str, Any], explicit_paths: Mapping[str, str]) -> None:
        self.explicit_paths, self.vendor = explicit_paths, detect_vendor(map(str, record))
        reserved_keys = {
            normalize_key(name)
            for field, name in explicit_paths.items()
            if field not in ("customer", "speaker") and "+" not in name
        }
        available_keys = tuple(key for key in record if normalize_key(str(key)) not in reserved_keys)
        self._tiers = {field: _match_keys(names, available_keys) for field, names in _DEFAULT_KEYS.items()}
        if "speaker" in explicit_paths:
            available_keys = tuple(
                key for key in available_keys if normalize_key(str(key)) != normalize_key(explicit_paths["speaker"])
            )
            self._tiers |= {
                field: _match_keys(_DEFAULT_KEYS[field], available_keys) for field in ("text", "conversation", "id")
            }
        if text_tiers := self._tiers["text"]:  # A string takes precedence over the same text as a list of parts.
            self._tiers["text"] = [
                [key for key in text_tiers[0] if not isinstance(record[key], list)] or text_tiers[0],
                *text_tiers[1:],
                [key for key in text_tiers[0] if isinstance(record[key], list)],
            ]
        self.paths = {field: [key for tier in tiers for key in tier] for field, tiers in self._tiers.items() if tiers}
        self._find_times(record, [key for key in available_keys if isinstance(key, str)])
        for field, path in self.vendor.fields.items() if self.vendor else ():
            if get_value(record, path.partition(".")[0]) is not MISSING and ("." in path or field not in self.paths):
                self._set_path(
                    field, path if resolve_path(record, path) is not MISSING else self.paths.get(field, [path])[0]
                )
        text_key = self.paths["text"][0] if "text" in self.paths else ""
        if "role" not in record and isinstance(body := record.get(text_key), dict) and "role" in body:
            self._set_path("speaker", f"{text_key}.role")  # The record wraps a chat message.
        for field, path in explicit_paths.items():
            self._set_path(field, path)
        used_keys = {
            self.paths[f][0] for f in ("conversation", "speaker", "time", "date", "id", "parent") if f in self.paths
        }
        used_keys |= {key for key in record if normalize_key(str(key)) in reserved_keys}
        used_keys |= {key for key in self.paths.get("text", ()) if isinstance(record.get(key), str)}
        self.ambiguous_field = next(
            (f for f in ("speaker", "text") if self._tiers[f] and len(self._tiers[f][0]) > 1), None
        )
        self.other_keys = [key for key in record if key not in used_keys]  # Any of them might mark a note.
        self.attribute_keys = [
            key for key in self.other_keys if is_attribute_key(key) or isinstance(record[key], dict | None)
        ]
        self.has_time = not _ORDER_FIELDS.isdisjoint(self.paths)
        # Most messages have only a speaker, a text and a time, and their parser skips all other fields.
        self.has_other_fields = bool(self.vendor or self.paths.keys() - _ORDER_FIELDS - {"speaker", "text"})
        self.is_reported = False  # whether its unused fields have been recorded

    def _set_path(self, field: str, path: str) -> None:
        self._tiers[field], self.paths[field] = [], [path]
        if path == NO_FIELD:
            for name in (field, "date", "turn") if field == "time" else (field,):
                self.paths.pop(name, None)

    def _find_times(self, record: Mapping[str, Any], keys: list[str]) -> None:
        """Find the time and date by the words in a key, or else by the value, since their names are
        too many to list.
        """
        for key in keys:
            parts = set(tokenize_key(re.sub(r"\(.*\)", "", key)))
            if parts <= _TIME_WORDS | _DATE_WORDS | _TIME_FILLERS and parts & (_TIME_WORDS | _DATE_WORDS):
                field = "date" if parts & _DATE_WORDS and not parts & {"time", "unixtime"} else "time"
                time_keys = self.paths.setdefault(field, [])
                time_keys.insert(0 if parts & _MESSAGE_WORDS else len(time_keys), key)
        has_time = not self.paths.keys().isdisjoint(("time", "date"))
        other_keys = (key for key in keys if key not in self.paths.get("text", ()))
        if not has_time and (path := find_timestamp_path(record, other_keys)):
            self.paths["time"] = [path]
        # Beside a `Comment date`, a `created_at` is the ticket's.
        message_words = {
            f: _MESSAGE_WORDS.intersection(tokenize_key(self.paths[f][0])) for f in ("time", "date") if f in self.paths
        }
        if (
            message_words.get("date")
            and message_words.get("time") == set()
            and normalize_key(self.paths["time"][0]) != "time"
        ):
            del self.paths["time"]
        # A `sent` that is true or false is no time.
        for field in self.paths.keys() & {"time", "date"}:
            self.paths[field] = [
                key for key in self.paths[field] if str(record.get(key)).lower() not in ("true", "false")
            ]
            if not self.paths[field]:
                del self.paths[field]

    def get(self, record: Mapping[str, Any], field: str) -> Any:
        """Return the value of `field` in `record`, or `MISSING` if it has no key for it."""
        if field not in self.paths:
            return MISSING
        path = self.paths[field][0]
        value = record[path] if path in record else resolve_path(record, path)
        return _get_nested_value(value, _NESTED_KEYS[field]) if type(value) is dict and field in _NESTED_KEYS else value

    def get_all(self, record: Mapping[str, Any], field: str) -> list[Any]:
        """Return the values of all keys of `record` that can be `field`, best first."""
        return [record[path] if path in record else resolve_path(record, path) for path in self.paths.get(field, ())]

    def has(self, record: Mapping[str, Any], field: str) -> bool:
        """Return whether `record` has a key for `field`."""
        return field in self.paths and (field not in self.explicit_paths or self.get(record, field) is not MISSING)

    def has_value(self, record: Mapping[str, Any], field: str) -> bool:
        """Return whether any key of `record` that can be `field` has a value other than `None`."""
        for path in self.paths.get(field, ()):
            value = record[path] if path in record else resolve_path(record, path)
            if value is not None and value is not MISSING:
                return True
        return False

    def make_ambiguity_error(self, field: str) -> DataError:
        """Return the error for two keys that match `field` equally well."""
        first, second, *_ = candidates = self._tiers[field][0]
        return FieldError(f"{first!r} and {second!r} could each be the {field}", field, candidates=candidates)

    def make_missing_field_error(self, record: Mapping[str, Any], field: str) -> DataError:
        """Return the error for a `record` without `field`."""
        key_list = reprlib.Repr(maxlist=20).repr(list(record))
        if field in self.explicit_paths:
            return DataError(f"the path {self.explicit_paths[field]!r} of the {field} matches none of {key_list}")
        # The sender is also half of a conversation id that is made of the sender and the recipient.
        keys = [*self.other_keys, *self.paths.get("speaker", ())[:1]] if field == "conversation" else self.other_keys
        unassigned = {key: record[key] for key in keys if key in record}
        return FieldError(f"none of {key_list} is known as the {field}", field, unassigned)

    def list_unused_keys(self, record: Mapping[str, Any]) -> list[str]:
        """Return the keys of `record` that supply no field."""
        roots = {
            normalize_key(str(name))
            for paths in self.paths.values()
            for name in (paths[0], *re.split("[.+]", paths[0]))
        }
        return [key for key in self.other_keys if normalize_key(str(key)) not in roots]


class FieldResolver:
    """A cache of the field mappings of one file, by the keys of a record."""

    def __init__(self, explicit_paths: Mapping[str, str]) -> None:
        self.explicit_paths = explicit_paths
        self._mappings: dict[tuple[str, ...], FieldMapping] = {}

    def get_mapping(self, record: Mapping[str, Any]) -> FieldMapping:
        """Return the mapping for the keys of `record`."""
        if (mapping := self._mappings.get(keys := tuple(record))) is None:
            if len(self._mappings) > _MAPPING_CACHE_SIZE:
                self._mappings.clear()
            mapping = self._mappings[keys] = FieldMapping(record, self.explicit_paths)
        return mapping

    def has(self, record: Any, *fields: str) -> bool:
        """Return whether `record` has a key for the field, or for each field if several are passed."""
        mapping = self.get_mapping(record) if isinstance(record, (dict, Mapping)) else None
        return mapping is not None and all(mapping.has(record, field) for field in fields)

    def is_header(self, names: Iterable[str]) -> bool:
        """Return whether `names` include a text column and a speaker, conversation, time or id column."""
        row = dict.fromkeys(names)
        present_fields = {field for field in _DEFAULT_KEYS if self.has(row, field)}
        return bool(
            present_fields & {"speaker", "conversation", "time", "id"} and present_fields & {"text", "messages"}
        )


def _get_nested_value(value: dict[str, Any], names: str) -> Any:
    for tier in _match_keys(names, tuple(value)):
        if (inner := value[tier[0]]) is not None:
            return _get_nested_value(inner, names) if isinstance(inner, dict) else inner
    return value
