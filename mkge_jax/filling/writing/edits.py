"""What is to be written into a table, whatever its format."""

import dataclasses
from typing import Any, NamedTuple


class Cell(NamedTuple):
    """
    Attributes:
        value: a number, date or list, for formats with types. None means the value of the cell `like`.
        like: the row and place of a given cell, whose type and style this one takes.
    """

    text: str
    value: Any = None
    like: tuple[int, int] | None = None

    def typed(self, given: Any) -> Any:
        """The value to store, where `given` is stored in the cell `like`."""
        return self.text if isinstance(given, str) else given if self.value is None else self.value


@dataclasses.dataclass
class Edits:
    """Cells by row: for the table's own columns by place, and for further columns by name."""

    filled: dict[int, dict[int, Cell]] = dataclasses.field(default_factory=dict)
    added: dict[str, dict[int, Cell]] = dataclasses.field(default_factory=dict)
