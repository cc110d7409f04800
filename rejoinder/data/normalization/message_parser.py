"""Conversion of one record to a `RawMessage`."""

import re
import reprlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from ..errors import DataError, FieldError, require_text
from ..options import NO_FIELD, ParseStats, ReadOptions
from .categories import UNKNOWN, VISIBLE, Attribute, extract_attributes, is_attribute_key
from .content import REASONING_BLOCKS, extract_text, has_hidden_parts, may_contain_reasoning, strip_reasoning
from .fields import FieldMapping, FieldResolver, get_value, resolve_path
from .markup import html_to_text
from .note_labels import has_private_label
from .quotations import strip_quotes_and_signature
from .raw_conversation import RawMessage, Timestamp, make_message
from .roles import get_party, is_non_speaker_role
from .timestamps import TimestampParser
from .values import CONTAINER_TYPES, MISSING, NULL_STRINGS, format_cell, parse_bool
from .vendors import Vendor
from .visibility import EVENT, NOTE, KeyType, VisibilityClassifier, is_marked_public, is_visibility_key

_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_TYPE_KEYS = ("type", "event", "message_type", "kind")
_ATTRIBUTE_CACHE_SIZE = 4096
_MAX_CACHE_KEY_LENGTH = 1000
_VISIBILITY_FIELDS = {"private": KeyType.PRIVATE, "public": KeyType.PUBLIC}


class MessageParser:
    """Parses the messages of one file.

    Args:
        options: How to interpret the records.
        stats: Counts what is dropped.
    """

    def __init__(self, options: ReadOptions, stats: ParseStats) -> None:
        self.options, self.stats = options, stats
        self.fields, self.timestamp_parser, self.visibility = (
            FieldResolver(options.fields),
            TimestampParser(options.dates),
            VisibilityClassifier(options),
        )
        self._visibility_paths = [
            (field, path) for field, path in options.fields.items() if field in _VISIBILITY_FIELDS
        ]
        self._attribute_cache: dict[tuple[FieldMapping, str], tuple[Attribute, ...]] = {}
        # A mistyped path to the visibility field must not be mistaken for a file without notes.
        self.unmatched = {field for field, path in options.fields.items() if path != NO_FIELD}
        self.unmatched &= {"messages", "time", "private", "public", "inbound", "response"}

    def check_options(self) -> None:
        """Raise `DataError` for an option that matched no record. Call this after the last record."""
        for field in sorted(self.unmatched):
            raise DataError(f"the field {field}={self.options.fields[field]} matches no record")
        for column in self.visibility.unmatched.values():
            raise DataError(f"--private or --public names {column!r}, which no message has")

    def read(self, record: Mapping[str, Any], mapping: FieldMapping | None = None) -> RawMessage:
        """Return the message in `record`, with markup, quotations and reasoning removed from its text.

        Args:
            record: One message.
            mapping: The mapping of `record`, if the caller has already looked it up.
        """
        mapping = mapping or self.fields.get_mapping(record)
        if mapping.ambiguous_field:
            raise mapping.make_ambiguity_error(mapping.ambiguous_field)
        speaker = self._get_speaker(record, mapping)
        try:
            text = self._get_text(record, mapping, speaker)
        except FieldError as error:
            if not self._get_exclusion_reason(record, mapping):  # The content of an event need not be text.
                error.record = error.record or record
                raise
            text = ""
        message = self.parse_metadata(record, mapping, speaker or None, text)
        if speaker is None and not message.hidden:
            if message.is_answering is None:
                raise mapping.make_missing_field_error(record, "speaker")
            return message._replace(speaker="agent" if message.is_answering else "customer")
        return message

    def read_verbatim(self, record: Mapping[str, Any]) -> RawMessage:
        """Like `read`, but keep markup and quotations, which chat models write about."""
        mapping = self.fields.get_mapping(record)
        speaker = self._get_speaker(record, mapping)
        text = extract_text(mapping.get(record, "text"), stats=self.stats)
        return self.parse_metadata(record, mapping, speaker, strip_reasoning(text, speaker))

    def report_unused_fields(
        self, record: Mapping[str, Any], mapping: FieldMapping, used_keys: Collection[str] = ()
    ) -> None:
        """Add the keys of `record` that supply no field and are not in `used_keys` to the statistics."""
        if not mapping.is_reported:
            mapping.is_reported = True
            self.stats.unused_fields.update(
                str(key) for key in mapping.list_unused_keys(record) if key not in used_keys
            )

    def parse_metadata(
        self, record: Mapping[str, Any], mapping: FieldMapping, speaker: str | None, text: str
    ) -> RawMessage:
        """Return a message with `speaker` and `text`, and with the other fields that `mapping` finds in `record`."""
        paths, vendor = mapping.paths, mapping.vendor
        if self.unmatched:
            self.unmatched -= {field for field in self.unmatched - {"messages"} if mapping.has(record, field)}
        if hidden := self._get_exclusion_reason(record, mapping) or (has_private_label(speaker, text) and NOTE):
            self.stats[hidden] += 1
        if not mapping.is_reported:
            checked_keys = [key for key in mapping.other_keys if is_attribute_key(key) or is_visibility_key(key)]
            self.report_unused_fields(record, mapping, checked_keys)
        attributes = self._get_attributes(record, mapping) if mapping.attribute_keys and not hidden else ()
        timestamp = self._get_timestamp(record, mapping) if mapping.has_time else None
        if not mapping.has_other_fields:
            return make_message((speaker, text, bool(hidden), None, False, None, "", "", timestamp, attributes, ""))
        edited_id = ""
        if vendor and vendor.edit_paths and isinstance(edited_text := resolve_path(record, vendor.edit_paths[1]), str):
            edited_id = format_cell(resolve_path(record, vendor.edit_paths[0]))
            text = self.clean_text(edited_text)
        elif "edit_target" in paths or "edit_flag" in paths:
            edited_id = self._get_edited_id(record, mapping)
        parent = self.get_identifier(record, mapping, "parent") if "parent" in paths else ""
        fields = (
            speaker,
            text,
            bool(hidden),
            self._get_direction(record, mapping, speaker)
            if vendor or "inbound" in paths or "outbound" in paths
            else None,
            "weight" in paths and parse_bool(mapping.get(record, "weight")) is False,
            _parse_name(mapping.get(record, "author")) if "author" in paths else None,
            self.get_identifier(record, mapping, "id", exact="parent" in paths) if "id" in paths else "",
            vendor.parent_prefix.sub("", parent) if vendor and vendor.parent_prefix else parent,
            timestamp,
            attributes,
            edited_id,
        )
        return make_message(fields)

    def _get_edited_id(self, record: Mapping[str, Any], mapping: FieldMapping) -> str:
        if (target_id := self.get_identifier(record, mapping, "edit_target")) not in ("", "0"):
            return target_id
        edit_flag = format_cell(mapping.get(record, "edit_flag"))
        is_edited = edit_flag.casefold() not in NULL_STRINGS and parse_bool(edit_flag) is not False
        return self.get_identifier(record, mapping, "id", exact=False) if is_edited else ""

    def _get_attributes(self, record: Mapping[str, Any], mapping: FieldMapping) -> tuple[Attribute, ...]:
        # The values recur, and `repr` makes nested ones hashable in less time than it takes to traverse them.
        values_text = repr([record[key] for key in mapping.attribute_keys])
        if (attributes := self._attribute_cache.get((mapping, values_text))) is None:
            extracted = extract_attributes(record, mapping.attribute_keys)
            attributes = tuple(self._resolve_category(attribute, mapping.vendor) for attribute in extracted)
            if len(self._attribute_cache) < _ATTRIBUTE_CACHE_SIZE and len(values_text) < _MAX_CACHE_KEY_LENGTH:
                self._attribute_cache[mapping, values_text] = attributes
        return attributes

    def _resolve_category(self, attribute: Attribute, vendor: Vendor | None) -> Attribute:
        """Apply the user's flags and the vendor's codes to an attribute."""
        path, value, category = attribute
        if self.visibility.is_declared(path, value) or (category == UNKNOWN and self.visibility.is_overridden(path)):
            return path, value, VISIBLE
        if vendor and (vendor_category := vendor.classify_code(path, value)):
            return path, value, vendor_category
        return attribute

    def clean_text(self, body: Any, speaker: str | None = None) -> str:
        """Return the visible plain text of `body`. Inline reasoning is removed unless `speaker` is the asking party."""
        text = require_text(body, "the text") if type(body) is str else extract_text(body, stats=self.stats)
        if may_contain_reasoning(text) and (answer := strip_reasoning(text, speaker)) != text:
            self.stats[REASONING_BLOCKS] += 1
            text = answer
        text = html_to_text(text, self.options.html, self.options.keep_quotes).strip()
        if (
            "\n" in text
            and not self.options.keep_quotes
            and (stripped_text := strip_quotes_and_signature(text)) != text
        ):
            self.stats["messages whose quoted mail or signature was left out"] += 1
            return stripped_text
        return text

    def get_identifier(self, record: Mapping[str, Any], mapping: FieldMapping, field: str, exact: bool = True) -> str:
        """Return the id in `field`, or an empty string. If `exact`, an id that a spreadsheet rounded is an error."""
        value = mapping.get(record, field)
        if type(value) is int:
            return str(value)
        text = format_cell(value).strip()
        if text.isdecimal() and not isinstance(value, float):
            return text
        if _ROUNDED_ID.fullmatch(text) or (isinstance(value, float) and value >= 1e15):
            if exact:
                raise DataError(f"a spreadsheet has rounded the id {text}: export it again, with ids as text")
            return ""
        if text.endswith(".0") and text[:-2].isdecimal():
            return text[:-2]
        return "" if text.casefold() in NULL_STRINGS else require_text(text, f"the {field}")

    def get_customer(self, record: Mapping[str, Any], mapping: FieldMapping) -> str | None:
        """Return the customer that `record` names, or `None`."""
        return _parse_name(mapping.get(record, "customer")) if "customer" in mapping.paths else None

    def _get_speaker(self, record: Mapping[str, Any], mapping: FieldMapping) -> str | None:
        """Return an empty string if the field is empty, and `None` if the record has no such field."""
        speaker = mapping.get(record, "speaker")
        if type(speaker) is str:
            return require_text(speaker, "the speaker").strip()
        if speaker is MISSING:
            if mapping.explicit_paths.get("speaker") == NO_FIELD:
                return ""
            # Rasa and LangChain give the role as the kind of entry.
            type_values = (
                format_cell(get_value(record, key)) for key in _TYPE_KEYS if "speaker" not in mapping.explicit_paths
            )
            return next(
                (type_value for type_value in type_values if get_party(type_value) or is_non_speaker_role(type_value)),
                None,
            )
        if isinstance(speaker, CONTAINER_TYPES) and speaker:
            key = mapping.paths["speaker"][0]
            raise FieldError(f"the speaker is the object {reprlib.repr(speaker)}", "speaker", {key: speaker})
        return "" if isinstance(speaker, CONTAINER_TYPES) else require_text(format_cell(speaker), "the speaker").strip()

    def _get_text(self, record: Mapping[str, Any], mapping: FieldMapping, speaker: str | None) -> str:
        if (body := mapping.get(record, "text")) is MISSING:
            raise mapping.make_missing_field_error(record, "text")
        if len(mapping.paths["text"]) > 1:
            # A plain copy of a list of parts can include the parts that are not visible.
            bodies = mapping.get_all(record, "text")
            body = next(filter(has_hidden_parts, bodies), None) or next(filter(None, bodies), body)
        text = self.clean_text(body, speaker)
        if mapping.vendor and mapping.vendor.title_key:
            text = f"{self.clean_text(get_value(record, mapping.vendor.title_key))}\n{text}".strip()
        if mapping.vendor and mapping.vendor.escaped_bytes:
            with suppress(UnicodeError):
                return text.encode("latin-1").decode()
        return text

    def _get_exclusion_reason(self, record: Mapping[str, Any], mapping: FieldMapping) -> str | None:
        for field, path in self._visibility_paths:
            if self.visibility.classify_field(path, mapping.get(record, field), _VISIBILITY_FIELDS[field]):
                return NOTE
        reason = self.visibility.classify_record(record, mapping.other_keys) if mapping.other_keys else None
        if reason == NOTE and is_marked_public(record, mapping.other_keys):  # Some help desks have public notes.
            keys = [
                key
                for key in mapping.other_keys
                if format_cell(record[key]).casefold() != "note" or self.visibility.is_overridden(str(key))
            ]
            reason = self.visibility.classify_record(record, keys)
        if vendor := mapping.vendor:
            return (
                NOTE
                if _matches_any(record, vendor.private)
                else reason or (EVENT if _matches_any(record, vendor.events) else None)
            )
        return reason

    def _get_direction(self, record: Mapping[str, Any], mapping: FieldMapping, speaker: str | None) -> bool | None:
        if vendor := mapping.vendor:
            for is_answering, patterns in ((False, vendor.asking), (True, vendor.answering)):
                if _matches_any(record, patterns):
                    return is_answering
        # A role takes precedence over a `direction`, which may be that of the whole call.
        if (party := get_party(speaker)) and party.is_certain and "inbound" not in mapping.explicit_paths:
            return None
        for field in ("inbound", "outbound"):
            value = mapping.get(record, field)
            if (boolean := parse_bool(value)) is not None:
                return boolean == (field == "outbound")
            if party := get_party(format_cell(value).partition("-")[0]):
                return party.is_answering
        return None

    def _get_timestamp(self, record: Mapping[str, Any], mapping: FieldMapping) -> Timestamp | None:
        text = format_cell(mapping.get(record, "time")).strip()
        if text.casefold() in NULL_STRINGS:
            text = ""
        if "date" in mapping.paths and (not text or _TIME_OF_DAY.match(text)):
            date = mapping.get(record, "date")
            day = format_cell(date.date() if text and isinstance(date, datetime) else date).strip()
            if day.casefold() not in NULL_STRINGS:
                day = day.removesuffix(" 00:00:00") if text else day
                text = day if ":" in day else f"{day} {text}".strip()
        turn = format_cell(mapping.get(record, "turn")).strip().removesuffix(".0") if "turn" in mapping.paths else ""
        if turn.isdecimal():
            return self.timestamp_parser.read(text or "0", float(turn))
        return self.timestamp_parser.read(text) if text else None


def _parse_name(value: Any) -> str | None:
    text = "" if isinstance(value, CONTAINER_TYPES) else format_cell(value).strip()
    return None if text.casefold() in NULL_STRINGS else require_text(text, "a name")


def _matches_any(record: Mapping[str, Any], patterns: Mapping[str, str]) -> bool:
    return any(re.fullmatch(pattern, format_cell(resolve_path(record, path))) for path, pattern in patterns.items())
