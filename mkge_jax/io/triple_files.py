"""A triples file as three columns of labels."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Origin
from mkge_jax.io import columns, ntriples, tables
from mkge_jax.io.parts import Labelled

_SAMPLE_ROWS = 50_000
_CHUNK_ROWS = 200_000


class TripleReader:
    """Reads the files of one graph. The first file's column order serves those without a header."""

    def __init__(self, origin: Origin, flag: str | None = None, relations: Collection[str] = ()):
        self._origin = origin
        self._flag = columns.from_flag(flag) if flag else None
        self._relations = relations
        self._order: columns.Order | None = None

    def read(self, path: Path) -> Labelled:
        self._origin.files.append(str(path))
        if ntriples.holds_statements(path):
            self._settle((0, 1, 2), "N-Triples")
            return collect(ntriples.rows(path), (0, 1, 2), path)
        rows = tables.rows(path, width=3)
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        header, sample = self._cut_header(path, sample)
        if not sample:
            return collect((), (0, 1, 2), path)
        order = self._choose(path, header, sample)
        body: Iterator[tables.Row] = itertools.chain(sample, rows)
        if header:  # Joined files repeat it.
            body = (row for row in body if row[1] != header)
        width = len(header) or collections.Counter(len(cells) for _, cells in sample).most_common(1)[0][0]
        return collect(body, order, path, width)

    def _cut_header(self, path: Path, sample: list[tables.Row]) -> tuple[list[str], list[tables.Row]]:
        for index, (line, cells) in enumerate(sample[: tables.MAX_TITLE_ROWS + 1]):
            is_schema = line == 0
            if is_schema or self._is_header(index, sample):
                if index:
                    self._origin.notes.append(f"{path.name}: the lines above line {line} are a title.")
                if not is_schema and not columns.from_header(cells):
                    self._origin.notes.append(f"{path.name}: line {line}, {cells}, was read as a header.")
                return cells, sample[index + 1 :]
        if len(sample) > 20 and _stands_alone(sample, 0, range(len(sample[0][1]))):
            self._origin.notes.append(
                f"{path.name}: the first row, {sample[0][1]}, was read as a triple. "
                "If it is a header, name its columns head, relation and tail."
            )
        return [], sample

    @staticmethod
    def _is_header(index: int, sample: list[tables.Row]) -> bool:
        cells = sample[index][1]
        roles = tables.header_roles(cells, columns.WORDS)
        if "relation" not in roles or len(cells) < 3:
            return False
        titled = all(sum(map(bool, above)) < 3 for _, above in sample[:index])
        if len(roles) == 3 and all(len(cells[c]) > 1 for c in roles.values()):
            return titled or _stands_alone(sample, index, roles.values())
        # `s,r,t` or `product,relation,maker` could be a fact, unless its labels occur nowhere else.
        named = len(roles) == 3 or bool(tables.header_roles(cells, {"relation": columns.RELATION_WORDS}))
        return titled and named and _stands_alone(sample, index, range(len(cells)))

    def _choose(self, path: Path, header: list[str], sample: list[tables.Row]) -> columns.Order:
        if self._flag:
            return self._settle(self._flag, "--columns")
        if order := columns.from_header(header):
            return self._settle(order, "the header")
        if self._order:
            return self._order
        for line, cells in sample:
            if sum(map(bool, cells)) < 3:
                raise _too_few(path, line, cells)
        if found := columns.from_content([cells for _, cells in sample], self._relations):
            return self._settle(*found)
        raise UserError(
            f"{path}: cannot tell which column holds the relation in rows like {sample[0][1]}. "
            "Give the order, as in --columns=head,relation,tail, with _ for a column to pass over."
        )

    def _settle(self, order: columns.Order, reason: str) -> columns.Order:
        if self._order is None:
            self._order = order
            self._origin.columns = f"{columns.describe(order)} (from {reason})"
        return order


def _stands_alone(sample: list[tables.Row], index: int, places: Iterable[int]) -> bool:
    """Whether no other row uses any of the labels that this row has in `places`."""
    own = sample[index][1]
    labels = {own[place] for place in places} - {""}
    return all(cells == own or labels.isdisjoint(cells) for _, cells in sample)


def _too_few(path: Path | str, line: int, cells: list[str]) -> UserError:
    return UserError(f"{path}, line {line}: expected a head, a relation and a tail, found {cells!r:.200}.")


def collect(rows: Iterable[tables.Row], order: columns.Order, path: Path | str, width: int = 3) -> Labelled:
    """Packs rows of up to `width` cells into Arrow columns, a chunk at a time so that few Python strings live."""
    h, r, t = order
    last = max(order)
    rows = iter(rows)
    chunks: list[list[pa.Array]] = [[], [], []]
    while True:
        flat: list[str] = []
        for line, cells in itertools.islice(rows, _CHUNK_ROWS):
            if len(cells) <= last or not (cells[h] and cells[r] and cells[t]):
                raise _too_few(path, line, cells)
            if len(cells) > width and any(cells[width:]):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} cells where other rows have {width}. "
                    "Take the tab out of the label, or name the extra column in a header."
                )
            flat += cells[h], cells[r], cells[t]
        if not flat:
            return Labelled(*(pa.chunked_array(column, pa.string()) for column in chunks))
        for place, column in enumerate(chunks):
            column.append(pa.array(flat[place::3], pa.string()))
