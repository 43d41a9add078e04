"""What a column of a wide table is: judged from its values and its name, or as `--columns` says."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, picture_files, tables, values
from mkge_jax.io.wide import lists, quantities

ID, NAME, TEXT, CATEGORY, LIST, LINK = "id", "name", "text", "category", "list", "link"
NUMBER, DATE, PICTURE, IGNORE = "number", "date", "picture", "ignore"
CHOICES = (CATEGORY, LIST, LINK, NUMBER, DATE, NAME, TEXT, PICTURE, IGNORE)

_NAME_WORDS = ("name", "title", "label")
_TEXT_WORDS = ("description", "desc", "text", "summary", "abstract", "overview", "definition", "notes", "comment")
_RELATIVES = "parent|mother|father|spouse|manager|supervisor|boss|reportsto|successor|predecessor"
_MAX_LABEL_WORDS = 6
_MIN_REPEATED = 0.3
"""The share of a category's cells whose value is in another cell too."""
_FEW_CELLS = 8
"""Among fewer cells than this, a category's values need not repeat."""
_MIN_LINKED = 0.8


class Key(NamedTuple):
    """A table's column of ids, and its values."""

    column: str
    ids: set[str]

    @property
    def counts(self) -> bool:
        """Whether the ids are small numbers, which a count or a price may equal by chance."""
        return any(label.isdecimal() and len(label) < 10 and int(label) <= len(self.ids) for label in self.ids)


def corrections(columns: str | None) -> dict[str, str]:
    """The roles in `zip=category,notes=text`, by column."""
    pattern = rf"\s*(.+?)\s*[=:]\s*({'|'.join(CHOICES)})\s*(?:,|$)"
    if columns and not (isinstance(columns, str) and re.fullmatch(f"(?:{pattern})+", columns)):
        raise UserError(
            f"--columns={columns} must be like zip=category,notes=text for a wide table. "
            f"A column may be any of {', '.join(CHOICES)}."
        )
    return dict(re.findall(pattern, columns or ""))


def of_values(name: str, cells: Sequence[str]) -> str:
    """The role of a column that is no link. `cells` are those that are not empty. Several columns may seem names."""
    sample = quantities.sample_of(cells)
    if not sample or _mostly(sample, r"(?i)(https?://|data:).*") and not _repeat(cells):
        return IGNORE
    if 2 * sum(picture_files.is_picture(cell) for cell in sample) > len(sample):
        return PICTURE
    if quantities.are_quantities(sample):
        is_code = attributes.is_identifier(name) or any(re.fullmatch(r"0\d+", cell) for cell in sample)
        if set(sample) <= {"0", "1"} or is_code:
            return CATEGORY if _repeat(cells) else IGNORE
        return NUMBER
    last_word = (re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""])[-1]
    is_varied = 2 * len(set(cells)) > len(cells)
    if last_word in _TEXT_WORDS and is_varied:
        return TEXT
    if tables.plain_name(name) in _NAME_WORDS and is_varied:
        return NAME
    if lists.style_of(cells):
        return LIST
    # Scripts without spaces have about three characters to a word, and take three bytes for each.
    words = sum(max(len(cell.split()), len(cell.encode()) / 9) for cell in sample) / len(sample)
    if words > _MAX_LABEL_WORDS:
        return TEXT if 5 * len(set(cells)) > len(cells) else CATEGORY
    if _repeat(cells) or len(cells) < _FEW_CELLS and last_word not in _NAME_WORDS:
        return CATEGORY
    return IGNORE if are_codes(sample) else NAME


def best_name(names: Sequence[str]) -> str:
    """Of the columns that seem names, the one that says so, or else the first."""
    return min(names, key=lambda name: (tables.plain_name(name) not in _NAME_WORDS, "name" not in name.lower()))


def are_codes(cells: Sequence[str]) -> bool:
    """Whether these are like `p101` or `a@b.org`, in which a text encoder finds no meaning."""
    return _mostly(cells, r"\S*[\d@]\S*")


def linked_table(name: str, items: Collection[str], keys: Mapping[str, Key], own: str) -> str | None:
    """The table whose ids a column holds, if any. Where ids count from 1, any count is an id, so the name must agree.

    Args:
        items: the column's distinct values.
        keys: each table's ids, by the table's name.
        own: the table that the column is in.
    """
    items, plain = [item for item in items if not values.is_missing(item)], tables.plain_name(name)
    shares = {table: sum(item in key.ids for item in items) / max(len(items), 1) for table, key in keys.items()}
    holding = sorted((table for table in keys if shares[table] >= _MIN_LINKED), key=lambda table: -shares[table])
    for table in holding:
        stem = re.escape(re.sub(r"(ies|es|s|y|e)$", "", tables.plain_name(table)) or table) + "(ies|es|s|y|e)?"
        words = f"{stem}|{_RELATIVES}" if table == own else stem
        if re.search(f"({words})(ids?|key|no|number|code)?$", plain) or plain == tables.plain_name(keys[table].column):
            return table
    are_numbers = all(map(values.readings, items))
    return next((table for table in holding if not are_numbers or len(items) > 2 and not keys[table].counts), None)


def _mostly(cells: Sequence[str], pattern: str) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells)


def _repeat(cells: Sequence[str]) -> bool:
    return sum(count for count in collections.Counter(cells).values() if count > 1) >= _MIN_REPEATED * len(cells)
