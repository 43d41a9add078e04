"""Numbers and dates as people and spreadsheets write them. A date becomes a year with a fraction."""

import calendar
import contextlib
import datetime
import math
import re
import unicodedata
from collections.abc import Collection, Iterable

from mkge_jax.errors import UserError

POINT, COMMA = "decimal point", "decimal comma"
DAY_FIRST, MONTH_FIRST = "day first", "month first"

Readings = dict[str, float]
"""What a text means in each style of writing that allows it."""

_MISSING = {"", "-", "--", "–", "—", "?", ".", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "unknown", "\\n"}
_UNITS = "$€£¥₹% "
_GROUPING = " '’"
_TIME = r"(?:[T ]\s*\d{1,2}:\d\d[\d:.]*\s*(?:[AaPp][Mm])?)?\s*(?:Z|UTC|[+-]\d\d:?\d\d)?"
_YEAR_FIRST = re.compile(rf"(-?\d{{4}})(?:-(\d\d|##)|([-/.])(\d\d?|##)\3(\d\d?|##)){_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{{4}}|\d\d){_TIME}")
_MONTH_BY_NAME = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y", "%d %b %y")


def value_of(text: str) -> float:
    """The number or date in a text that stands alone, such as a flag's. A point in it is a decimal point."""
    options = readings(text.strip())
    if not options:
        raise UserError(f"{text!r} is not a number or a date. Write it like 1234.5 or 2024-12-31.")
    value = settle(options, [POINT] if "." in text else [])
    if value is None:
        raise UserError(ambiguity(text, options))
    return value


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def readings(text: str) -> Readings:
    """Every meaning of a text: none if it is no number or date, and two that differ for `1,234` or `01/02/2024`."""
    if len(text) > 60 or not re.search(r"\d", text):
        return {}
    text = unicodedata.normalize("NFKC", text)  # Full-width digits and no-break spaces become plain ones.
    return _numbers(text) or _dates(text)


def styles_shown(all_readings: Iterable[Readings]) -> set[str]:
    """The styles that some value leaves no doubt about, as `2,5` and `31/12/2024` do."""
    return {style for options in all_readings if len(options) == 1 for style in options}


def settle(options: Readings, styles: Collection[str]) -> float | None:
    """The one meaning, given the styles that are known to be in use, or None if there is still doubt."""
    meanings = {value for style, value in options.items() if style in styles} or set(options.values())
    return meanings.pop() if len(meanings) == 1 else None


def ambiguity(text: str, options: Readings) -> str:
    """Says why a value cannot be settled, and how to write it."""
    if POINT in options:
        return f"{text!r} may be {options[POINT]:g} or {options[COMMA]:g}. Write numbers like 1234 or 1.2340."
    return f"{text!r} may have the day or the month first. Write dates like 2024-12-31."


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = f"[{thousands}{_GROUPING}]"
    whole = rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|\d+"
    return re.compile(rf"(?P<sign>[-+]?)(?P<whole>{whole})?(?:[{decimal}](?P<part>\d*))?(?P<power>[eE][-+]?\d+)?")


_NUMBERS = {POINT: _number_pattern(".", ","), COMMA: _number_pattern(",", ".")}


def _numbers(text: str) -> Readings:
    text = text.replace("−", "-")
    if text.startswith("(") and text.endswith(")"):  # Accountants write a negative amount so.
        text = "-" + text[1:-1]
    text = "-" + text[1:].strip(_UNITS) if text.startswith("-") else text.strip(_UNITS)
    found = {}
    for style, pattern in _NUMBERS.items():
        match = pattern.fullmatch(text)
        if match and (match["whole"] or match["part"]):
            whole = re.sub(r"\D", "", match["whole"] or "0")
            value = float(f"{match['sign']}{whole}.{match['part'] or 0}{match['power'] or ''}")
            if math.isfinite(value):
                found[style] = value
    return found


def _dates(text: str) -> Readings:
    """A time of day is dropped, and a month or day that is not known is the first."""
    if match := _YEAR_FIRST.fullmatch(text):
        month, day = (1 if part in (None, "##") else int(part) for part in (match[2] or match[4], match[5]))
        return _dated("year first", int(match[1]), month, day)
    if match := _YEAR_LAST.fullmatch(text):
        first, mark, second = int(match[1]), match[2], int(match[3])
        year = int(match[4]) if len(match[4]) == 4 else datetime.datetime.strptime(match[4], "%y").year
        if mark == ".":  # Nobody who writes dates with points puts the month first.
            return _dated("day and points", year, second, first)
        return _dated(DAY_FIRST, year, second, first) | _dated(MONTH_FIRST, year, first, second)
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-,./]", " ", text)
    for layout in _MONTH_BY_NAME if re.fullmatch(r"\s*(\d+\s+)?[^\W\d]{3,9}(\s+\d+){1,2}\s*", words) else ():
        with contextlib.suppress(ValueError):
            date = datetime.datetime.strptime(" ".join(words.split()), layout)
            return _dated("month by name", date.year, date.month, date.day)
    return {}


def _dated(style: str, year: int, month: int, day: int) -> Readings:
    """The reading of a date, or none if there is no such day."""
    like_year = 2000 if calendar.isleap(year) else 2001  # `datetime` has no years before 1.
    try:
        days_before = (datetime.date(like_year, month, day) - datetime.date(like_year, 1, 1)).days
    except ValueError:
        return {}
    return {style: year + days_before / (366 if calendar.isleap(year) else 365)}
