"""Dates as text, in the spellings that can mean only one day."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number for number, name in enumerate(_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})"
_YEAR = r"(?P<year>\d{4})"
_GAP = r"[-/., ]"
_TIME = r"(?:(?:[T:]|,? +)(?P<time>.+))?"

_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?")
_UNAMBIGUOUS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_WEEKDAY}{_DAY}{_GAP}*{_MONTH}{_GAP}*{_YEAR}{_TIME}",  # 23 Sep 2024
        rf"{_WEEKDAY}{_MONTH}{_GAP}*{_DAY}{_GAP}+{_YEAR}{_TIME}",  # September 23rd, 2024
        rf"{_WEEKDAY}{_MONTH} +{_DAY} (?P<time>\d\d:.+) {_YEAR}",  # Mon Sep 23 10:00:00 2024
        rf"{_YEAR}{_GAP}{_MONTH}{_GAP}{_DAY}{_TIME}",  # 2024-Sep-23
        rf"{_YEAR}(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?){_TIME}",  # 2024/9/23
    )
]
# These are dates too, but their order, century or language is not known.
_AMBIGUOUS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(,?[ T].*)?",  # 01/02/2024
        rf"{_DAY}{_GAP}*{_MONTH}{_GAP}*\d\d{_TIME}",  # 23-Sep-24
        rf"{_MONTH}{_GAP}*{_DAY}{_GAP}+\d\d{_TIME}",  # Sep 23, 24
        r"\d\d?\.? [^\W\d]{3,}\.? (19|20)\d\d",  # 23 octobre 2024
    )
]
_TWELVE_HOURS = re.compile(r"(0?[1-9]|1[0-2])(:[\d:.]+)\s?([AP])M(.*)", re.IGNORECASE)


def looks_like_date(text: str) -> bool:
    if not any(map(str.isdigit, text)):
        return False
    return any(pattern.fullmatch(text) for pattern in (_ISO, *_UNAMBIGUOUS, *_AMBIGUOUS))


def parse(texts: Iterable[str]) -> "pandas.Series":
    """Times in UTC, with NaT for a text that is no date, or might be one of several."""
    import pandas

    spelled = pandas.Series(list(map(_in_iso_8601, texts)), dtype=object)
    return pandas.to_datetime(spelled, format="ISO8601", utc=True, errors="coerce")


def _in_iso_8601(text: str) -> str | None:
    if _ISO.fullmatch(text) and text[-1].isdigit():
        return text
    for pattern in _UNAMBIGUOUS:
        found = pattern.fullmatch(text)
        if found:
            month = _MONTHS.get(found["month"].casefold()) or int(found["month"])
            date = f"{found['year']}-{month:02}-{int(found['day']):02}"
            return f"{date} {_in_24_hours(found['time'])}" if found["time"] else date
    return None


def _in_24_hours(time: str) -> str:
    time = re.sub(" ?(UTC|GMT)$", "Z", time)
    found = _TWELVE_HOURS.fullmatch(time)
    if not found:
        return time
    hour, minutes, half, zone = found.groups()
    return f"{int(hour) % 12 + 12 * (half.upper() == 'P'):02}{minutes}{zone}"
