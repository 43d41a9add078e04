"""What a column of a wide table is: judged from its values and its name, or as `--columns` says."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, picture_files, tables, values
from mkge_jax.io.wide import lists, quantities

ID, NAME, TEXT, CATEGORY, LIST, LINK = "id", "name", "text", "category", "list", "link"
NUMBER, DATE, PICTURE, IGNORE = "number", "date", "picture", "ignore"
CHOICES = (CATEGORY, LIST, LINK, NUMBER, DATE, NAME, TEXT, PICTURE, IGNORE)

_NAME_WORDS = ("name", "title", "label")
_TEXT_WORDS = ("description", "desc", "text", "summary", "abstract", "overview", "definition", "notes", "comment")
_LINK_WORDS = r"(?i:parent|manager|supervisor|reports.?to)|(?i:[\W_]ids?)$|[a-z]I[dD]s?$"
_MAX_LABEL_WORDS = 6
_MIN_REPEATED = 0.3
"""The share of a category's cells whose value is in another cell too."""
_FEW_CELLS = 20
"""Among fewer cells than this, a category's values need not repeat."""
_MIN_LINKED = 0.8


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
    if 2 * sum(picture_files._is_picture(cell) for cell in sample) > len(sample):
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


def linked_table(name: str, items: Collection[str], ids: Mapping[str, Collection[str]], own: str) -> str | None:
    """The table whose ids a column holds, if any. Any count is some row's number, so for numbers the name must agree.

    Args:
        items: the column's distinct values.
        ids: each table's ids, by the table's name.
        own: the table that the column is in.
    """
    items = [item for item in items if not values.is_missing(item)]
    shares = {table: sum(item in known for item in items) / max(len(items), 1) for table, known in ids.items()}
    holding = sorted((table for table in ids if shares[table] >= _MIN_LINKED), key=lambda table: -shares[table])
    named = [table for table in holding if table != own and _is_named_after(name, table)]
    if named or not all(map(values.readings, items)):
        return next(iter(named + holding), None)
    if re.search(r"(?i)parent|manager|supervisor|reports.?to", name) or _is_named_after(name, own):
        return own if own in holding and re.search(_LINK_WORDS, name) else None
    return None


def _is_named_after(name: str, table: str) -> bool:
    """`supplier_id` and `main_supplier` are named after `suppliers`, and `supplier_count` is not."""
    stem = re.sub(r"(ies|es|s|y|e)$", "", tables.plain_name(table))
    return bool(
        stem and re.search(rf"{re.escape(stem)}(ies|es|s|y|e)?(ids?|key|no|number|code)?$", tables.plain_name(name))
    )


def _mostly(cells: Sequence[str], pattern: str) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells)


def _repeat(cells: Sequence[str]) -> bool:
    return sum(count for count in collections.Counter(cells).values() if count > 1) >= _MIN_REPEATED * len(cells)
