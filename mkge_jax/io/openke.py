"""The OpenKE layout: `entity2id.txt` and `relation2id.txt`, and numbered triples under a count line."""

from collections.abc import Iterator
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import tables, triple_files


def _counted(path: Path) -> Iterator[tuple[int, str]]:
    """The lines under the count line, if there is one, which must be right."""
    promised, found = None, 0
    for number, line in enumerate(map(str.strip, tables.lines(path)), 1):
        if line.isdecimal() and promised is None and not found:
            promised = int(line)
        elif line:
            found += 1
            yield number, line
    if promised not in (None, found):
        raise UserError(f"{path}: its first line promises {promised:,} rows, but {found:,} follow.")


def read_labels(path: Path) -> dict[str, str]:
    """Labels by number, in the file's order. Either may come first on a line."""
    if tables.stem_and_suffix(path)[1] in (".csv", ".parquet"):
        label_first = list(tables.rows(path, width=2))
        number_first = [(number, cells[::-1]) for number, cells in label_first]
    else:
        lines = list(_counted(path))
        label_first = [(number, line.rsplit(None, 1)) for number, line in lines]
        number_first = [(number, line.split(None, 1)[::-1]) for number, line in lines]
    rows = max(label_first, number_first, key=lambda rows: sum(cells[-1].isdecimal() for _, cells in rows))
    has_header = len(rows) > 1 and not any(map(str.isdecimal, rows[0][1]))
    labels: dict[str, str] = {}
    for number, cells in rows[has_header:]:
        if len(cells) != 2 or not cells[1].isdecimal() or cells[1] in labels:
            raise UserError(f"{path}, line {number}: expected a label and a number of its own.")
        labels[cells[1]] = cells[0]
    return labels


def read_triples(path: Path, entities: dict[str, str], relations: dict[str, str]) -> triple_files.Labelled:
    def labelled() -> Iterator[tables.Row]:
        for number, line in _counted(path):
            try:
                head, tail, relation = line.split()
                yield number, [entities[head], relations[relation], entities[tail]]
            except (ValueError, KeyError):
                raise UserError(
                    f"{path}, line {number}: expected a head, a tail and a relation, "
                    "as numbers from entity2id.txt and relation2id.txt."
                ) from None

    return triple_files.collect(labelled(), (0, 1, 2), path)
