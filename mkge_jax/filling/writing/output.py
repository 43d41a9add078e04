"""Where a filled table goes, and which writer takes it there."""

import functools
import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mkge_jax import files
from mkge_jax.errors import UserError, require
from mkge_jax.filling.writing import converted, delimited, frames
from mkge_jax.filling.writing.edits import Edits
from mkge_jax.filling.writing.workbook import Workbook
from mkge_jax.io import tables
from mkge_jax.io.formats import text
from mkge_jax.io.wide.sheets import Sheet

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMATS = (*_SEPARATORS, ".parquet", ".xlsx")


class Output:
    """One table's way back: as an object, and into the file `path`, if there is one."""

    def __init__(self, sheet: Sheet, path: Path | None):
        self._sheet, self.path = sheet, path
        self._own_suffix = text.stem_and_suffix(Path(sheet.source))[1] if tables.is_path(sheet.source) else None
        self._suffix = text.stem_and_suffix(path)[1] if path else None
        self._is_in_place = path and self._suffix == self._own_suffix and (sheet.table.separator or self._is_workbook)
        if path is None:
            return
        if path.is_dir() or not self._is_in_place and self._suffix not in _FORMATS:
            raise UserError(f"--output={path} must be a file that ends in one of {', '.join(_FORMATS)}.")
        if self._own_suffix is not None and path.exists() and path.samefile(sheet.source):
            raise UserError(f"--output={path} is the input, which is never overwritten. Give another name.")
        if not files.can_write_in(path.parent):
            raise UserError(f"--output={path} is in a folder that cannot be written to.")

    @property
    def _is_workbook(self) -> bool:
        return self._own_suffix in (".xlsx", ".xlsm")

    @functools.cached_property
    def _workbook(self) -> Workbook:
        return Workbook(self._sheet)

    def taken(self) -> set[tuple[int, int]]:
        """The line and place of the cells that look blank and must stay so."""
        if hasattr(frame := self._sheet.source, "itertuples"):  # Its index is read as the last columns.
            places = range(len(frame.columns), len(self._sheet.header))
            return {(line, place) for place in places for line in self._sheet.table.lines.tolist()}
        return self._workbook.taken() if self._is_workbook else set()

    def table(self, edits: Edits) -> Any:
        """A data frame of the kind that was given, and an Arrow table for anything else."""
        import pyarrow.parquet

        sheet, source = self._sheet, self._sheet.source
        if hasattr(source, "itertuples"):
            return frames.edited_pandas(source, sheet, edits)
        if self._own_suffix == ".parquet":
            with text.opened(Path(source), "rb") as file:
                return frames.edited_arrow(pyarrow.parquet.ParquetFile(file).read(), sheet.table.lines - 1, edits)
        if not hasattr(source, "__arrow_c_stream__"):
            return converted.arrow(sheet, edits)
        table = frames.edited_arrow(pa.table(source), sheet.table.lines - 1, edits)
        return type(source)(table) if hasattr(source, "to_arrow") else table

    def write(self, edits: Edits) -> None:
        if self.path:
            content = self._content(edits)
            files.write(self.path, gzip.compress(content) if self.path.suffix.lower() == ".gz" else content)

    def _content(self, edits: Edits) -> bytes:
        import pyarrow.parquet

        if self._is_in_place:
            return self._workbook.edited(edits) if self._is_workbook else delimited.edited(self._sheet, edits)
        if self._suffix in _SEPARATORS:
            return converted.delimited(self._sheet, edits, _SEPARATORS[self._suffix])
        if self._suffix == ".xlsx":
            return converted.spreadsheet(self._sheet, edits)
        content = pa.BufferOutputStream()
        try:
            table = pa.table(self.table(edits))
        except (pa.ArrowException, TypeError, ValueError):  # Parquet cannot hold a pandas column of mixed types.
            table = converted.arrow(self._sheet, edits)
        pyarrow.parquet.write_table(table, content)
        return content.getvalue().to_pybytes()


def outputs(sheets: Sequence[Sheet], output: files.PathLike | None, is_folder: bool) -> list[Output]:
    """For a folder of tables, `output` is a folder too."""
    if output is None:
        return [Output(sheet, None) for sheet in sheets]
    require(output, (str, Path), "output", "a path")
    if files.is_remote(output):
        raise UserError(f"--output={output} must be a local path.")
    path = Path(output).expanduser()
    if not is_folder or len(sheets) == 1 and path.suffix:
        return [Output(sheets[0], path)]
    if path.suffix.lower() in _FORMATS or path.is_file():
        raise UserError(f"--output={path} must be a folder, since --data is a folder of several tables.")
    return [Output(sheet, path / Path(sheet.source).name) for sheet in sheets]
