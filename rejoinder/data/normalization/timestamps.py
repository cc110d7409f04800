"""Parsing and sorting of timestamps."""

import math
import re
import reprlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, lru_cache
from itertools import pairwise

from dateutil import parser
lazy from dateparser.date import DateDataParser

from ..errors import DataError, format_flag
from ..options import DATE_ORDERS, NO_FIELD
from .raw_conversation import Timestamp

_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_NUMERIC_DATE = re.compile(r"\b(?<![\d./:-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)\b")
_TIME_OF_DAY = re.compile(r"(?<![\d:+])(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_DOTTED_TIME_OF_DAY = re.compile(r"(?<=\d[\s,])\s?(\d\d?)\.(\d\d)(?:\.(\d\d))?(?![\d.])")
_ZONE_NOISE = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\([^()]*\)$|\[[^\[\]]*\]$")  # dateutil reads GMT+5 as POSIX does: -5
_LANGUAGES = "en de fr es pt it nl sv da nb fi pl cs tr ru uk el ar he hi id vi th zh ja ko"
_MAX_LENGTH = 100
_HOUR, _DAY = 3600, 86_400
_EPOCH = datetime(1970, 1, 1)  # so that a time of day alone comes out as less than `_DAY`


class TimestampParser:
    """Parses the timestamps of one file, and infers whether its dates are day-first or month-first."""

    def __init__(self, dates: str | None = None) -> None:
        self._date_orders = {0, 1} if dates is None else {DATE_ORDERS.index(dates)}  # indexes into a `Timestamp`
        self._has_dateless_times = self._has_ambiguous_dates = False

    @property
    def is_date_order_ambiguous(self) -> bool:
        return self._has_ambiguous_dates and len(self._date_orders) == 2

    def read(self, text: str, turn: float = 0) -> Timestamp:
        """Return `text` in seconds under both date orders, with the `turn` number as a tie-breaker."""
        if ":" not in text and _NUMBER.fullmatch(text) and math.isfinite(seconds := float(text.replace(",", "."))):
            return seconds, seconds, turn
        try:
            seconds = _to_seconds(datetime.fromisoformat(text))
        except ValueError:
            return *self._parse_formatted(text), turn
        return seconds, seconds, turn

    def _parse_formatted(self, text: str) -> tuple[float, float]:
        hour, offset = _split_offset(text[: _MAX_LENGTH + 1])
        interpretations = _parse_both_orders(hour)
        valid_orders = {index for index, seconds in enumerate(interpretations) if seconds is not None}
        if not valid_orders:
            raise DataError(
                f"{reprlib.repr(text)} is not a time: write it as 2024-01-31 14:05, or keep the file's order with "
                f"{format_flag('field', 'time', NO_FIELD)}"
            )
        self._date_orders &= valid_orders
        if not self._date_orders:
            raise DataError(f"some dates begin with the day and others with the month, such as {text!r}")
        month_first, day_first = (
            interpretations[index if index in valid_orders else 1 - index] or 0 for index in (0, 1)
        )
        self._has_ambiguous_dates |= month_first != day_first
        self._has_dateless_times |= 0 <= month_first < _DAY
        return month_first + offset, day_first + offset

    def argsort(self, timestamps: Sequence[Timestamp | None]) -> list[int]:
        """Return the indexes of `timestamps`, oldest first. A message without one follows its predecessor."""
        if (last := next(filter(None, timestamps), None)) is None:
            return list(range(len(timestamps)))
        filled_timestamps = [last := timestamp or last for timestamp in timestamps]
        interpretations = self._date_orders if self._has_ambiguous_dates else {0}
        first, *other_orders = (
            self._sort_indexes([(timestamp[date_order], timestamp[2]) for timestamp in filled_timestamps])
            for date_order in interpretations
        )
        if other_orders and other_orders != [first]:
            choices = " or ".join(format_flag("dates", order_name) for order_name in reversed(DATE_ORDERS))
            raise DataError(f"its order depends on whether dates begin with the day or the month: pass {choices}")
        return first

    def _sort_indexes(self, times: list[tuple[float, float]]) -> list[int]:
        if self._has_dateless_times and max(times)[0] - min(times)[0] > _DAY / 2:
            # It ran past midnight if that makes its duration short, or matches the order of the file.
            shifted_times = [(time + _DAY * (time < _DAY / 2), turn) for time, turn in times]
            if max(shifted_times)[0] - min(shifted_times)[0] < 6 * _HOUR or shifted_times == sorted(shifted_times):
                times = shifted_times
        # Listed newest first, messages of the same minute are reversed too.
        is_reversed = times[0] > times[-1] and all(a >= b for a, b in pairwise(times))
        return sorted(range(len(times))[:: -1 if is_reversed else 1], key=times.__getitem__)


def _split_offset(text: str) -> tuple[str, float]:
    """Return `text` set to one o'clock of its half day, which is cached, and the offset from it in seconds."""
    if not (clock_match := _TIME_OF_DAY.search(text) or _DOTTED_TIME_OF_DAY.search(text)):
        return text, 0
    hour = int(clock_match[1])
    base = hour if hour % 12 == 0 or hour > 23 else hour // 12 * 12 + 1
    offset = (hour - base) * _HOUR + int(clock_match[2]) * 60 + float((clock_match[3] or "0").replace(",", "."))
    return f"{text[: clock_match.start(1)]}{base:02}:00:00{text[clock_match.end() :]}", offset


@lru_cache(maxsize=2**14)
def _parse_both_orders(text: str) -> tuple[float | None, float | None]:
    if not (date := _NUMERIC_DATE.search(text)):
        return (seconds := _parse_seconds(text)), seconds
    first, _, second, year = date.groups()

    def parse_date(month: str, day: str) -> float | None:
        iso = f"{year if len(year) == 4 else '20' + year}-{month:0>2}-{day:0>2}"
        return _parse_seconds(text[: date.start()] + iso + text[date.end() :]) if int(month) <= 12 else None

    return parse_date(first, second), parse_date(second, first)


def _parse_seconds(text: str) -> float | None:
    """Try dateutil, which is fast, and then dateparser, which has more time zones and languages."""
    if len(text) > _MAX_LENGTH + len(":00:00") or not re.search(r"\d", text):
        return None
    text = _ZONE_NOISE.sub(" ", text)
    with suppress(ValueError, ArithmeticError), warnings.catch_warnings(action="ignore"):
        with suppress(ValueError):
            return _to_seconds(parser.parse(text, default=_EPOCH, tzinfos=_require_numeric_zone))
        if time := _get_multilingual_parser().get_date_data(text).date_obj:
            return _to_seconds(time)
    return None


def _require_numeric_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)
    return offset


@cache
def _get_multilingual_parser() -> DateDataParser:
    settings = {"PARSERS": ["absolute-time"], "RELATIVE_BASE": _EPOCH}
    return DateDataParser(_LANGUAGES.split(), settings=settings)


def _to_seconds(time: datetime) -> float:
    return (time - _EPOCH).total_seconds() if time.tzinfo is None else time.timestamp()
