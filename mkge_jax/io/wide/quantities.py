"""A column of numbers or dates, with or without units: its values, and how to write a new one as the others are."""

import calendar
import collections
import dataclasses
import datetime
import math
import re
from collections.abc import Sequence

import numpy as np

from mkge_jax.io import attributes, values
from mkge_jax.io.formats.table import Table

_CONVERTIBLE: list[dict[str, float]] = [
    {"mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6, "oz": 28.349523125, "lb": 453.59237, "lbs": 453.59237},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3, "in": 0.0254, "ft": 0.3048, "mi": 1609.344},
    {"ml": 1e-3, "mL": 1e-3, "cl": 1e-2, "dl": 0.1, "l": 1, "L": 1},
    {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "mins": 60, "h": 3600, "hr": 3600, "hrs": 3600},
    {"kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12},
    {"W": 1, "kW": 1e3, "MW": 1e6},
    {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "bn": 1e9},
]
_WITH_UNIT = re.compile(r"(.*?\d)\s*((?:[^\W\d_]|°)(?:[^\W\d_]|[/·. ]|(?<=m)[23])*|\")(?:\s*\(.*\))?")
"""`6.9 kg`, `80 km/h`, `12 m2` and `6.9 kg (15.2 lbs)`."""
_AROUND_DIGITS = re.compile(r"[-+−]?(\D*?)[-+−]?([.,]?\d(?:[\d.,\s'’]*\d)?)(\D*?)(?:\s*\(.*\))?")
_DATE_LAYOUTS = [
    *(f"{{0:%Y}}{mark}{{0:%m}}{mark}{{0:%d}}" for mark in "-/."),
    *(
        f"{{0{first}}}{mark}{{0{second}}}{mark}{{0:{year}}}"
        for first, second in ((":%d", ":%m"), (":%m", ":%d"), (".day", ".month"), (".month", ".day"))
        for mark in "./-"
        for year in ("%Y", "%y")
    ),
    *(
        layout.replace("DAY", day).replace("MONTH", month)
        for layout in ("DAY MONTH {0:%Y}", "MONTH DAY {0:%Y}", "MONTH DAY, {0:%Y}", "DAY-MONTH-{0:%y}", "MONTH {0:%Y}")
        for day in ("{0:%d}", "{0.day}")
        for month in ("{0:%b}", "{0:%B}")
    ),
    "{0:%Y-%m}",
]
_MARKS = [(".", ""), (".", ","), (",", ""), (",", "."), *((point, gap) for point in ".," for gap in " \xa0\u202f'’")]
"""A decimal mark, and what separates thousands."""
_SAMPLE = 300
_MIN_SHARE = 0.8


@dataclasses.dataclass(frozen=True)
class NumberStyle:
    """How a column writes its numbers. With `padded`, each has all its `decimals`, as in `4.50`."""

    decimals: int = 0
    padded: bool = False
    point: str = "."
    thousands: str = ""
    before: str = ""
    after: str = ""

    def value(self, number: float, rounding: str = "nearest") -> float:
        """The number with the column's decimals. `rounding` may also be `up` or `down`."""
        scale = 10**self.decimals
        whole = _whole(number * scale, rounding)
        return whole / scale if self.decimals else whole

    def text(self, number: float) -> str:
        digits = f"{abs(number):,.{self.decimals}f}"
        if self.decimals and not self.padded:
            digits = digits.rstrip("0").rstrip(".")
        digits = digits.translate({ord("."): self.point, ord(","): self.thousands})
        return f"{'-' * (number < 0)}{self.before}{digits}{self.after}"


@dataclasses.dataclass(frozen=True)
class DateStyle:
    """How a column writes its dates, as a format string."""

    layout: str = _DATE_LAYOUTS[0]

    def value(self, number: float, rounding: str = "nearest") -> datetime.date:
        """The day of a year with a fraction."""
        year = min(max(math.floor(number), datetime.MINYEAR), datetime.MAXYEAR - 1)
        days = _whole(number % 1 * (365 + calendar.isleap(year)), rounding)
        return datetime.date(year, 1, 1) + datetime.timedelta(days)

    def text(self, date: datetime.date) -> str:
        return self.layout.format(date)


def _whole(number: float, rounding: str) -> int:
    number = round(float(number), 6)  # What floats lose must not push a whole number up or down.
    return math.ceil(number) if rounding == "up" else math.floor(number) if rounding == "down" else round(number)


@dataclasses.dataclass(frozen=True, eq=False)
class Quantities:
    """`numbers` has one for each row, in `unit`, and NaN where there is none. A date is a year with a fraction."""

    numbers: np.ndarray
    unit: str
    style: NumberStyle | DateStyle


def _split(text: str) -> tuple[str, str]:
    """A cell's number or date, and its unit."""
    if not values.readings(text) and len(text) < 60 and (match := _WITH_UNIT.fullmatch(text)):
        return match[1], match[2].strip()
    return text, ""


def _factors(units: Sequence[str]) -> dict[str, float]:
    """The commonest unit, and then those that convert to it, each with its factor. A bare number is in that unit."""
    usual = collections.Counter(units).most_common(1)[0][0]
    family = next((family for family in _CONVERTIBLE if usual in family), {usual: 1})
    return {usual: 1, "": 1, usual + "s": 1, usual.removesuffix("s"): 1} | {
        unit: size / family[usual] for unit, size in family.items()
    }


def sample_of(cells: Sequence[str]) -> list[str]:
    """Cells from all over a column, less the empty ones and the likes of `n/a`."""
    present = [cell for cell in cells if not values.is_missing(cell)]
    return present[:: len(present) // _SAMPLE + 1]


def are_quantities(sample: Sequence[str]) -> bool:
    """Whether nearly all are numbers or dates, in units that convert to each other. Seats `12A` and `3F` are not."""
    if not sample:
        return False
    numbers, units = zip(*map(_split, sample), strict=True)
    factors = _factors(units)
    readable = sum(unit in factors and bool(values.readings(text)) for text, unit in zip(numbers, units, strict=True))
    return readable >= _MIN_SHARE * len(sample)


def read(table: Table, columns: dict[str, int], notes: list[str]) -> dict[str, Quantities]:
    """Reads these columns, by name and place. One that cannot be read is left out."""
    lines, cells, scales, units = table.lines.tolist(), {}, {}, {}
    for name, place in columns.items():
        texts = table.column(place).to_pylist()
        parts = {text: _split(text) for text in set(texts)}
        factors = _factors([parts[text][1] for text in sample_of(texts)] or [""])
        bare = {text: number if unit in factors else text for text, (number, unit) in parts.items()}
        cells[name] = [attributes.Cell(lines[row], str(row), bare[text]) for row, text in enumerate(texts)]
        scales[name], units[name] = np.array([factors.get(parts[text][1], 1) for text in texts]), next(iter(factors))
    exact = [name for name, place in columns.items() if place in table.exact]
    numbers = {name: np.full(len(table), np.nan) for name in columns}
    for row, own in attributes.from_columns(table, cells, exact, notes, required=False).items():
        for name, number in own.items():
            numbers[name][int(row)] = number
    found = {}
    for name, place in columns.items():
        if not np.isnan(numbers[name]).all():
            usual = np.flatnonzero(~np.isnan(numbers[name]) & (scales[name] == 1))
            usual = usual[:: len(usual) // _SAMPLE + 1]
            style = _style(table.column(place).take(usual).to_pylist(), numbers[name][usual].tolist())
            found[name] = Quantities(numbers[name] * scales[name], units[name], style)
    return found


def _style(texts: Sequence[str], numbers: Sequence[float]) -> NumberStyle | DateStyle:
    """The style that would write most of these numbers as they are written."""
    are_dates = [not values.readings(_split(text)[0]).keys() & {values.POINT, values.COMMA} for text in texts]
    if 2 * sum(are_dates) > len(texts):
        return _date_style(texts, [DateStyle().value(number) for number in numbers])
    matches = [match for text in texts if (match := _AROUND_DIGITS.fullmatch(text))]
    around = collections.Counter((match[1], match[3]) for match in matches).most_common(1)
    needed = sorted(len(np.format_float_positional(n, 8, fractional=False).partition(".")[2]) for n in numbers) or [2]
    decimals = needed[len(needed) * 9 // 10]
    styles = [
        NumberStyle(places, padded, *marks, *(around[0][0] if around else ()))
        for places, padded in ((decimals, False), (decimals, True), (decimals + 1, True), (decimals + 2, True))
        for marks in _MARKS
    ]
    return max(styles, key=lambda style: sum(style.text(n) == text for n, text in zip(numbers, texts, strict=True)))


def _date_style(texts: Sequence[str], dates: Sequence[datetime.date]) -> DateStyle:
    days = [re.sub(r"[T ]\s*\d?\d:\d\d.*", "", text) for text in texts]
    layout = max(_DATE_LAYOUTS, key=lambda own: sum(own.format(d) == day for d, day in zip(dates, days, strict=True)))
    time = texts[0].removeprefix(days[0])  # Where the others have a time of day, a new date gets midnight.
    return DateStyle(layout + re.sub(r"\d", "0", time) if re.fullmatch(r"[T \d:.Z+-]*", time) else layout)
