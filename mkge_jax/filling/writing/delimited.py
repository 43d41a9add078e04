"""Editing delimited text in place, so that its quoting, line ends, title and empty rows stay byte for byte."""

import re
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.filling.writing.edits import Cell, Edits
from mkge_jax.io.formats import text
from mkge_jax.io.wide.sheets import Sheet


def edited(sheet: Sheet, edits: Edits) -> bytes:
    with text.opened(Path(sheet.source), "rt", encoding="utf-8", newline="") as file:
        content = file.read()
    breaks = re.finditer("\n" if "\n" in content else "\r", content)
    starts = [int(content.startswith("\ufeff")), *(found.end() for found in breaks)]
    separator, width = sheet.table.separator, len(sheet.header)
    quoted_cell = re.compile(rf' *"([^"]*(?:""[^"]*)*)" *(?=[{separator}\r\n]|\Z)')
    bare_cell = re.compile(rf"[^{separator}\r\n]*")

    def written(line: int, cells: list[str]) -> tuple[int, int, list[str]]:
        """Where a row starts and ends, and its cells as they are written."""
        at, found = starts[line - 1], []
        for cell in cells:
            match = quoted_cell.match(content, at)
            if not match or match[1].replace('""', '"').split() != cell.split():
                match = bare_cell.match(content, at)
                if not match or match[0].split() != cell.split():
                    raise UserError(f"{sheet.table.where(line)} cannot be kept as it is. Write .xlsx or .parquet.")
            found.append(match[0])
            at = match.end() + 1
        return starts[line - 1], at - 1, found + [""] * (width - len(found))

    header, rows = written(*sheet.header_row), [written(*row) for row in sheet.table.rows()]

    def spelled(cell: Cell | None, beside: str = "") -> str:
        if cell is None:
            return ""
        beside = rows[cell.like[0]][2][cell.like[1]] if cell.like else beside
        is_special = re.search(f'[{separator}"\r\n]', cell.text)
        if is_special and separator in ",;" or quoted_cell.fullmatch(beside) and beside != cell.text:
            return '"' + cell.text.replace('"', '""') + '"'
        return re.sub(f"[{separator}\r\n]", " ", cell.text)

    changed = [(*header[:2], [*header[2], *(spelled(Cell(name), header[2][-1]) for name in edits.added)])]
    for row, (start, end, cells) in enumerate(rows):
        kept = [spelled(own[row]) if row in (own := edits.filled.get(p, {})) else cell for p, cell in enumerate(cells)]
        more = [spelled(own.get(row)) for own in edits.added.values()]
        changed.append((start, end, kept[:width] + more + kept[width:]))
    pieces, at = [], 0
    for start, end, cells in changed:
        pieces += [content[at:start], separator.join(cells)]
        at = end
    return "".join([*pieces, content[at:]]).encode()
