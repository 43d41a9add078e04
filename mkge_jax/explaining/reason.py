"""A reason as users get it, and the clue from which it is made."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

Phrase = Sequence[str | int]
"""Plain text, and entities by number."""


@dataclasses.dataclass(frozen=True)
class Part:
    """A piece of a reason's text. If it is the name of an entity, `entity` is the id."""

    text: str
    entity: str | None = None


@dataclasses.dataclass(frozen=True)
class Reason:
    """Something in the data that bears on a triple.

    Attributes:
        kind: `link`, `path`, `mention`, `shared_fact`, `shared_facts`, `similar`, `close`, `numbers`, `common` or
            `against`; or, with no counts, `stated`, `denied` or `none`.
        parts: its text, in pieces.
        hits: in how many of the `cases` with the same evidence the data has such a triple.
        sampled: whether the cases are a sample, because there were too many to count.
        weak: whether the counts are too low to rely on.
    """

    kind: str
    parts: tuple[Part, ...]
    hits: int = 0
    cases: int = 0
    sampled: bool = False
    weak: bool = False

    def __str__(self) -> str:
        return "".join(part.text for part in self.parts)


class Count(NamedTuple):
    hits: int
    cases: int
    sampled: bool = False

    def least_share(self, tried: int = 1) -> float:
        """Wilson's lower bound on the share of hits. The best of many `tried` counts may be luck, so it gets less."""
        if not self.hits:
            return 0.0
        z_squared = 2 * math.log(3 + tried)
        margin = math.sqrt(z_squared * (self.hits * (1 - self.hits / self.cases) + z_squared / 4))
        return (self.hits + z_squared / 2 - margin) / (self.cases + z_squared)


class Clue(NamedTuple):
    """A candidate reason.

    Attributes:
        strength: from 0 to 1.
        rests_on: two clues that have any of this in common say much the same, so only one is shown.
    """

    kind: str
    phrase: Phrase
    count: Count = Count(0, 0)  # type: ignore[assignment]
    strength: float = 0.0
    rests_on: frozenset[Hashable] = frozenset()
