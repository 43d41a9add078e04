"""Editing one sheet of an `.xlsx` file in place.

Its XML is edited, since a library that writes the workbook anew drops the results of formulas, and most drawings.
"""

import datetime
import io
import posixpath
import re
import zipfile
from pathlib import Path
from xml.dom import minidom

from mkge_jax.filling.writing.edits import Cell, Edits
from mkge_jax.io.formats import text
from mkge_jax.io.wide.sheets import Sheet

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def as_xml_text(cell: str) -> str:
    return _NOT_XML.sub(" ", cell)


def _all(parent: minidom.Element | minidom.Document, name: str) -> list[minidom.Element]:
    return list(parent.getElementsByTagNameNS("*", name))


def _text(element: minidom.Element) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text))


def _position(reference: str) -> tuple[int, int]:
    """The line, from 1, and the place, from 0, of a cell such as `B7`."""
    from openpyxl.utils import coordinate_to_tuple

    line, column = coordinate_to_tuple(reference)
    return line, column - 1


def _reference(line: int, place: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(place + 1)}{line}"


class Workbook:
    """The file of a table, with the sheet that was read, which is the largest, open for editing."""

    def __init__(self, sheet: Sheet):
        import python_calamine

        with text.opened(Path(sheet.source), "rb") as file:
            content = file.read()
        self._sheet, self._archive = sheet, zipfile.ZipFile(io.BytesIO(content))
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        name = max(
            book.sheet_names,
            key=lambda name: (own := book.get_sheet_by_name(name, load_merged_cells=False)).height * own.width,
        )
        index, links = (self._parsed(part) for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"))
        entry = next(own for own in _all(index, "sheet") if own.getAttribute("name") == name)
        key = next(value for (_, attribute), value in entry.attributes.itemsNS() if attribute == "id")
        target = next(own for own in _all(links, "Relationship") if own.getAttribute("Id") == key)
        self._part = posixpath.normpath(posixpath.join("/xl", target.getAttribute("Target"))).lstrip("/")
        self._document = self._parsed(self._part)
        is_1904 = any(own.getAttribute("date1904") in ("1", "true") for own in _all(index, "workbookPr"))
        self._epoch = datetime.datetime(1904, 1, 1) if is_1904 else datetime.datetime(1899, 12, 30)
        self._rows: dict[int, minidom.Element] = {}
        self._cells: dict[int, dict[int, minidom.Element]] = {}
        line = 0
        for row in _all(self._document, "row"):  # A row or a cell that does not say where it is follows the last.
            line, place = int(row.getAttribute("r") or line + 1), -1
            self._rows[line], self._cells[line] = row, {}
            for cell in _all(row, "c"):
                place = _position(cell.getAttribute("r"))[1] if cell.hasAttribute("r") else place + 1
                cell.setAttribute("r", _reference(line, place))
                self._cells[line][place] = cell

    def _parsed(self, part: str) -> minidom.Document:
        return minidom.parseString(self._archive.read(part))

    def taken(self) -> set[tuple[int, int]]:
        """The line and place of each cell that may look blank and is not: a formula, an error or a merged one."""
        cells = ((line, place, cell) for line, own in self._cells.items() for place, cell in own.items())
        taken = {(line, place) for line, place, cell in cells if _all(cell, "f") or cell.getAttribute("t") == "e"}
        for merged in _all(self._document, "mergeCell"):
            corners = [_position(corner) for corner in merged.getAttribute("ref").split(":")]
            (top, left), (bottom, right) = corners[0], corners[-1]
            places = range(left, min(right + 1, len(self._sheet.header)))
            taken |= {(line, place) for line in range(top, min(bottom, max(self._rows)) + 1) for place in places}
        return taken

    def edited(self, edits: Edits) -> bytes:
        lines, width, header_line = self._sheet.table.lines.tolist(), len(self._sheet.header), self._sheet.header_row[0]
        for place, name in enumerate(edits.added, width):
            self._put(header_line, place, Cell(name), self._cells[header_line].get(width - 1), is_text=True)
        for place, cells in [*edits.filled.items(), *enumerate(edits.added.values(), width)]:
            for row, cell in cells.items():
                like = self._cells[lines[cell.like[0]]][cell.like[1]] if cell.like else None
                is_text = like.getAttribute("t") in ("s", "str", "inlineStr", "d") if like else cell.value is None
                self._put(lines[row], place, cell, like, is_text)
        for dimension in _all(self._document, "dimension"):
            last_place = max(place for own in self._cells.values() for place in own)
            dimension.setAttribute("ref", f"A1:{_reference(max(self._rows), last_place)}")
        result = io.BytesIO()
        with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
            for part in self._archive.namelist():
                archive.writestr(
                    part, self._document.toxml("utf-8") if part == self._part else self._archive.read(part)
                )
        return result.getvalue()

    def _put(self, line: int, place: int, cell: Cell, like: minidom.Element | None, is_text: bool) -> None:
        """Text is written as a string, so that one that starts with `=` is no formula."""
        from openpyxl.utils.datetime import to_excel

        row, cells = self._rows[line], self._cells[line]

        def child(parent: minidom.Element, name: str) -> minidom.Element:
            return parent.appendChild(self._document.createElementNS(row.namespaceURI, row.tagName[:-3] + name))

        element, old = child(row, "c"), cells.pop(place, None)
        element.setAttribute("r", _reference(line, place))
        is_date = isinstance(cell.value, datetime.date)  # A date shows as a number unless its style says otherwise.
        if styled := next((own for own in ([like] if is_date else [old, like]) if own and own.hasAttribute("s")), None):
            element.setAttribute("s", styled.getAttribute("s"))
        if is_text:
            element.setAttribute("t", "inlineStr")
            child(child(element, "is"), "t").appendChild(self._document.createTextNode(as_xml_text(cell.text)))
        elif cell.value is None and like:
            element.setAttribute("t", like.getAttribute("t") or "n")
            child(element, "v").appendChild(self._document.createTextNode(_text(_all(like, "v")[0])))
        else:
            number = to_excel(cell.value, self._epoch) if is_date else cell.value
            child(element, "v").appendChild(self._document.createTextNode(str(number)))
        if old:
            row.removeChild(old)
        if later := [other for other in cells if other > place]:
            row.insertBefore(element, cells[min(later)])
        cells[place] = element
        if row.hasAttribute("spans"):
            row.removeAttribute("spans")
