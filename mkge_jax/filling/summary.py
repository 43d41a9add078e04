"""What `fill` did in each column, and what can be expected of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkge_jax.filling.guesses import Guesses
from mkge_jax.filling.numbers import COVERAGE
from mkge_jax.filling.rows import MIN_GIVEN
from mkge_jax.io.wide import roles
from mkge_jax.io.wide.sheets import Column
from mkge_jax.report.printing import Table


class Outcome(NamedTuple):
    """
    Attributes:
        expected: the share of the filled cells that should be right.
        accuracy: on hidden cells, however unsure. `commonest` is that of the commonest value.
        error: for numbers, the mean absolute error on hidden cells. `median_error` is that of the median.
        left_alone: why, if the column was.
    """

    column: str
    role: str
    blanks: int
    filled: int
    expected: float | None = None
    accuracy: float | None = None
    commonest: float | None = None
    error: float | None = None
    median_error: float | None = None
    left_alone: str = ""

    def sentence(self) -> str:
        if self.left_alone:
            return f"{self.column}: left alone. {self.left_alone}"
        expected, tested, baseline = _figures(self)
        rival = "the commonest value" if self.error is None else "the median"
        return (
            f"{self.column}: filled {self.filled:,} of {self.blanks:,} blanks{f', {expected} right' * bool(expected)}. "
            f"On hidden cells: {tested}, and {baseline} for {rival}."
        )


def outcome(column: Column, blanks: int, guesses: Guesses | None, places: Sequence[int]) -> Outcome:
    result = Outcome(column.name, column.role, blanks, len(places))
    if guesses is None:
        return result._replace(left_alone=_why_not(column) if blanks else "")
    tested, baseline = float(guesses.tested.mean()), float(guesses.baseline.mean())
    if column.quantities:
        result = result._replace(error=tested, median_error=baseline)
    else:
        result = result._replace(accuracy=tested, commonest=baseline)
    if not guesses.beats_baseline:
        rival = "its median" if column.quantities else "its commonest value"
        return result._replace(left_alone=f"It cannot be predicted clearly better than by {rival}.")
    if not places:
        return result._replace(
            left_alone=f"No cell has enough confidence: the best has {guesses.confidence.max():.3f}."
        )
    return result._replace(expected=float(guesses.confidence[places].mean()))


def _why_not(column: Column) -> str:
    if column.blank.all():
        return "It has no values to learn from."
    if not column.is_relation and not column.quantities:
        return f"It was read as {column.role}, and only categories, lists, links, numbers and dates are filled."
    if (~column.blank).sum() < MIN_GIVEN:
        return f"It has fewer than {MIN_GIVEN} values to learn from."
    if len(set(column.cells) - {""}) == 1:
        return "All its cells have the same value, so a blank may well mean another."
    return "Its blank rows have nothing to predict it from."


def _figures(outcome: Outcome) -> list[str]:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.0%}"

    def error(value: float) -> str:
        digits = (
            f"{float(f'{value:.3g}'):,.0f}"
            if value >= 100
            else np.format_float_positional(value, 2, fractional=False, trim="-")
        )
        return f"off by {digits}{' years' * (outcome.role == roles.DATE)}"

    if outcome.error is None or outcome.median_error is None:
        return [share(outcome.expected), share(outcome.accuracy), share(outcome.commonest)]
    return [share(outcome.expected), error(outcome.error), error(outcome.median_error)]


def table(title: str, outcomes: Sequence[Outcome]) -> tuple[Table, list[list[str]]]:
    """The columns that had blanks, and the lines to go under each."""
    shown = [own for own in outcomes if own.blanks]
    rows = [[own.column, f"{own.blanks:,}", f"{own.filled:,}", *_figures(own)] for own in shown]
    note = "Expect right: of the filled cells. The last two columns are measured on hidden cells, sure or not."
    if any(own.error is not None for own in shown):
        note += f" A number is right if it lies in its {COVERAGE:.0%} interval, and its rival is the median."
    header = ["column", "blanks", "filled", "expect right", "accuracy", "commonest value"]
    below = [[f"Left alone. {own.left_alone}"] if own.left_alone else [] for own in shown]
    return Table(title, header, rows, note=note) if shown else Table(title, [], [["It has no blanks."]]), below
