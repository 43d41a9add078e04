"""Recognising the files of a data folder."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import (
    attributes,
    contents,
    entity_files,
    feature_files,
    file_roles,
    headers,
    merges,
    removals,
    sorting,
    tables,
)
from mkge_jax.io.formats import rdf
from mkge_jax.io.formats.text import stem_and_suffix
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import columns as triple_columns
from mkge_jax.io.triples import name_maps
from mkge_jax.io.triples.name_maps import NameMap
from mkge_jax.io.triples.reader import SPLIT_STEMS, WITHDRAWN, TripleReader
from mkge_jax.progress import some

_MAP_STEMS = {
    "entities": ("entity2id", "ent2id", "entity_ids", "ent_ids", "id2entity", "id2ent"),
    "relations": ("relation2id", "rel2id", "relation_ids", "rel_ids", "id2relation", "id2rel"),
}
HELD_OUT_FILE = "held_out.json"
"""In an exported graph: the splits that we took from the user's triples."""
_RELATION_STEMS = ("relations", "relation2text")
_PROSE_STEMS = ("readme", "license", "licence", "credits")
_NO_TRIPLES = ("entity2wikidata", "held_out", "stat", "stats", "statistics", *_PROSE_STEMS)
_SPLIT_WORDS = [stem for stems in SPLIT_STEMS.values() for stem in stems]
_GRAPH_FOLDERS = ("nodes", "vertices", "entities", "edges", "relationships", "relations", "links", *_SPLIT_WORDS)


class _Folder:
    """The entries of a folder.

    Attributes:
        tables: those that may be tables, other than the ones in `roles`.
        roles: the tables whose names say that they hold no facts, each with its role from `file_roles`.
    """

    def __init__(self, path: Path, is_change: bool):
        self.path = path
        self.entries = _entries(path)
        self.tables = list(_tables(path))
        roles = {path: file_roles.of_change(path) if is_change else self._role(path) for path in self.tables}
        self.roles = {path: role for path, role in roles.items() if role != file_roles.FACTS}
        if not is_change and len(self.tables) == 1 and stem_and_suffix(self.tables[0])[0] not in self.roles.values():
            self.roles = {}  # A lone `withdrawn-drugs.csv` is the graph itself.
        self.tables = [path for path in self.tables if path not in self.roles]

    def stem(self, path: Path) -> str:
        """The name of the table that a file holds or is a part of. Any file in `train/` is a part of train."""
        top = path.relative_to(self.path).parts[0].lower()
        if top in _SPLIT_WORDS:
            return top
        name = tables.name_of(path).lower()
        return "" if name == self.path.absolute().stem.lower() and not top.startswith(name) else name

    def _role(self, path: Path) -> str:
        """Stricter than in an update, since a data folder often holds other files too."""
        stem = stem_and_suffix(path)[0]
        if file_roles.words(path)[:1] == [WITHDRAWN]:
            return WITHDRAWN
        if stem == file_roles.MERGED and merges.has_merges(path):
            return file_roles.MERGED
        if stem in entity_files.STEMS and path.name != "entities.dict":
            return file_roles.ENTITIES
        return stem if stem in (file_roles.ATTRIBUTES, file_roles.REMOVED) else file_roles.FACTS

    def holding(self, role: str) -> list[Path]:
        """The tables with this role. Of `entity_files.STEMS`, the later ones come later, since they win."""
        found = [path for path, own in self.roles.items() if own == role and stem_and_suffix(path)[1] != ".dict"]
        stems = dict.fromkeys([*entity_files.STEMS, *(stem_and_suffix(path)[0] for path in found)])
        return [path for stem in stems for path in _preferred(p for p in found if stem_and_suffix(p)[0] == stem)]

    def named(self, *stems: str) -> list[Path]:
        """The tables with any of these names, in the order of the names."""
        found = [path for stem in stems for path in _preferred(p for p in self.tables if stem_and_suffix(p)[0] == stem)]
        return [path for path in found if stem_and_suffix(path)[1] != ".dict" and path.parent == self.path]

    def only(self, *stems: str) -> list[Path]:
        """The one table with any of these names, which may be in parts."""
        found = _preferred(self.named(*stems))
        if len(found) > 1:
            raise UserError(f"{self.path} has both {found[0].name} and {found[1].name}. Keep one of them.")
        return found or _preferred(path for path in self.tables if self.stem(path) in stems)

    def ending_in(self, stems: Iterable[str]) -> list[Path]:
        """The tables that are named by one of `stems`, alone or after a prefix as in `wiki-train.txt`."""
        endings = tuple(mark + stem for stem in stems for mark in "-_.")
        return _preferred(path for path in self.tables if f"-{self.stem(path)}".endswith(endings))


def _entries(folder: Path) -> list[Path]:
    """In order, but a header before its parts. Marks such as Spark's `_SUCCESS` are passed over."""
    found = [
        entry
        for entry in folder.iterdir()
        if not re.match(r"\.|~\$|_(SUCCESS|started|committed|\w*metadata)", entry.name)
    ]
    return sorted(found, key=lambda entry: ("header" not in entry.name, entry))


def _tables(folder: Path) -> Iterator[Path]:
    """The files that may be tables, also from the folders within that are named for a part of a graph or hold parts."""
    for entry in _entries(folder):
        if entry.is_file() and stem_and_suffix(entry)[1] in (*tables.SUFFIXES, *rdf.SUFFIXES):
            yield entry
        elif entry.is_dir() and entry.name.lower() not in ("images", "features"):
            has_parts = "=" in entry.name or any(entry.glob("part[-._]*")) or any(entry.glob("*-of-[0-9]*"))
            if has_parts or entry.stem.lower() in _GRAPH_FOLDERS:
                yield from _tables(entry)


def _preferred(paths: Iterable[Path]) -> list[Path]:
    paths = list(paths)
    return [path for path in paths if stem_and_suffix(path)[1] in tables.MAIN_SUFFIXES] or paths


def read_file(parts: Parts, path: Path, columns: str | None) -> None:
    """Reads one file of triples. Among changes, its name may say that it holds something else, as in a folder."""
    stem = stem_and_suffix(path)[0] if parts.is_change else ""
    role = file_roles.of_change(path) if parts.is_change else file_roles.FACTS
    if role == file_roles.ENTITIES:
        describe(parts, path)
    elif role == file_roles.ATTRIBUTES:
        _read_attributes(parts, path)
    elif role == file_roles.REMOVED:
        removals.read(parts, path)
    elif role == file_roles.MERGED:
        merges.read(parts, path)
    else:
        split = next((split for split, stems in SPLIT_STEMS.items() if stem in stems), "train")
        reader = TripleReader(parts, columns)
        reader.read(path, WITHDRAWN if role == WITHDRAWN else split)
        reader.finish()


def read(parts: Parts, path: Path, columns: str | None) -> None:
    """Reads all that a folder holds, and names what it does not read."""
    folder = _Folder(path, parts.is_change)
    _read_triples(parts, folder, columns)
    for file in folder.holding(file_roles.ENTITIES):
        describe(parts, file)
    for file in folder.holding(file_roles.ATTRIBUTES):
        _read_attributes(parts, file)
    for file in folder.holding(file_roles.REMOVED) if parts.is_change else ():
        removals.read(parts, file)
    for file in folder.holding(file_roles.MERGED):
        merges.read(parts, file)
    for entry in folder.entries:
        if entry.name == "entity2wikidata.json":
            wanted = set(parts.entities)
            records = entity_files.read_wikidata(entry)
            parts.described[str(entry)] = {k: v for k, v in records.items() if k in wanted or not wanted}
            parts.origin.files.append(str(entry))
        elif entry.stem in ("text_features", "image_features") and entry.suffix in (".npz", ".safetensors"):
            parts.features[entry.stem.removesuffix("_features")] = feature_files.read(entry)
            parts.origin.files.append(str(entry))
        elif entry.name == HELD_OUT_FILE:
            parts.held_out = _held_out(entry)
            parts.origin.files.append(str(entry))
        elif entry.is_dir() and entry.name.lower() == "images":
            parts.images = entry
        elif entry.is_dir() and entry.name == "features":
            parts.shipped_features = entry
    used = {
        *(place for file in map(Path, parts.origin.files) for place in (file, *file.parents)),
        parts.images,
        parts.shipped_features,
    }
    pictures = {image for described in parts.described.values() for e in described.values() for image in e.images}
    used |= {place for image in pictures for place in (image, *image.parents)}
    everything = dict.fromkeys(sorted(folder.entries) + [file for file in folder.tables if file.parent in used])
    if unread := [
        str(p.relative_to(path)) for p in everything if p not in used and stem_and_suffix(p)[0] not in _PROSE_STEMS
    ]:
        parts.origin.notes.append(f"Not read: {some(unread)}.")


def describe(parts: Parts, source: object) -> None:
    """Adds a table of entities, from a file or from memory."""
    entity_files.describe(parts, [source])


def _held_out(path: Path) -> tuple[str, ...]:
    try:
        splits = json.loads(path.read_bytes())
    except ValueError:
        splits = None
    if not isinstance(splits, list) or any(split not in ("valid", "test") for split in splits):
        raise UserError(f'{path} must be a list of splits, such as ["valid", "test"].')
    return tuple(splits)


def _read_attributes(parts: Parts, path: Path) -> None:
    parts.attributes[str(path)] = attributes.read(path, parts.origin.notes)
    parts.origin.files.append(str(path))


def _read_triples(parts: Parts, folder: _Folder, columns: str | None) -> None:
    splits = {split: files for split, stems in SPLIT_STEMS.items() if (files := _split_files(folder, stems))}
    is_openke = not folder.only(*SPLIT_STEMS["train"]) and bool(folder.only("train2id"))
    other_stems = {*_NO_TRIPLES, *_MAP_STEMS["entities"], *_MAP_STEMS["relations"], *_RELATION_STEMS}
    taken = [*(file for files in splits.values() for file in files), *folder.ending_in(file_roles.FALSE_WORDS)]
    other_stems |= set(map(folder.stem, taken)) | {f"{split}2id" for split in SPLIT_STEMS}
    free = dict.fromkeys(stem for path in folder.tables if (stem := folder.stem(path)) not in other_stems)
    rest = [path for stem in free for path in _preferred(p for p in folder.tables if folder.stem(p) == stem)]
    rest = [path for path in rest if stem_and_suffix(path)[1] != ".dict"]
    if "train" not in splits and not is_openke:
        edges = [file for file in folder.only("relations") if not rest or not _lists_relations(file, parts)]
        folder.tables = [file for file in folder.tables if file not in edges]
        if rest + edges or not parts.is_change:
            splits, rest = {"train": _checked_as_train(folder, rest + edges, splits, parts)} | splits, []

    maps = {noun: _name_map(folder, noun) for noun in _MAP_STEMS}
    relation_list: set[str] = set()
    if relation_map := maps["relations"]:
        relation_list.update(relation_map.labels, relation_map.labels.values())
    for file in _preferred(folder.named(*_RELATION_STEMS)):
        if stem_and_suffix(file)[1] != ".json":
            relation_list.update(cells[0] for _, cells in tables.rows(file, width=1))
            parts.origin.files.append(str(file))

    reader = TripleReader(parts, columns, relation_list, maps["entities"], relation_map)
    for split in SPLIT_STEMS:
        if is_openke and (numbered := folder.only(f"{split}2id")):
            reader.read_openke(numbered[0], split)
        elif split in splits and not is_openke:
            reader.read_files(splits[split], split)
    reader.offer(rest)
    for split, stems in SPLIT_STEMS.items():
        endings = [stem + mark + word for stem in stems for mark in "_-" for word in file_roles.FALSE_WORDS]
        for file in folder.ending_in(endings):
            reader.read(file, split, is_negatives=True)
    for file in folder.holding(WITHDRAWN):
        reader.read(file, WITHDRAWN)
    reader.finish()

    for noun, name_map in maps.items():
        # OpenKE's maps also set the order of labels. Any other serves only triples that are numbered.
        if name_map and (reader.uses_numbers(noun) or _is_openke_map(name_map.path)):
            parts.origin.files.append(str(name_map.path))
            if "train" in parts.triples and not parts.is_change:
                train = parts.triples["train"]
                if noun == "entities":
                    parts.entities = name_map.spelled_as_in(train.heads, train.tails)
                else:
                    parts.relations = name_map.spelled_as_in(train.relations)


def _is_openke_map(path: Path) -> bool:
    return stem_and_suffix(path)[0] in ("entity2id", "relation2id") and stem_and_suffix(path)[1] != ".json"


def _name_map(folder: _Folder, noun: str) -> NameMap | None:
    """The folder's map of entities or of relations. A table that merely has a map's name is not one."""
    candidates = folder.named(*_MAP_STEMS[noun]) + [path for path in folder.tables if path.name == f"{noun}.dict"]
    if noun == "relations":
        candidates += folder.named("relations")
    for path in candidates:
        try:
            return name_maps.read(path)
        except UserError:
            if _is_openke_map(path):
                raise
    return None


def _split_files(folder: _Folder, stems: Iterable[str]) -> list[Path]:
    prefixed = folder.ending_in(stems)
    return folder.only(*stems) or (prefixed if len(set(map(folder.stem, prefixed))) == 1 else [])


def _lists_relations(path: Path, parts: Parts) -> bool:
    """Whether `relations.*` has a row for each relation, and not one for each edge."""
    table = headers.cut(tables.read(path, width=2), parts)
    return not triple_columns.named_ends(table) and contents.variety(table, 0) == 1


def _checked_as_train(folder: _Folder, files: list[Path], splits: dict[str, list[Path]], parts: Parts) -> list[Path]:
    """Without a table that is named for train, the others hold it, unless they are too small to."""
    largest_split = max((sum(file.stat().st_size for file in own) for own in splits.values()), default=0)
    if not files or sum(file.stat().st_size for file in files) < largest_split and not parts.is_change:
        held = f" It has {some([entry.name for entry in folder.entries], 10)}." if folder.entries else ""
        if not splits and (described := folder.holding(file_roles.ENTITIES)):
            found = [headers.cut(tables.read(file, width=1), parts, are_nodes=True) for file in described]
            held += f" {sorting.as_wide(found)}" if all(table.names for table in found) else ""
        raise UserError(f"{folder.path} has no table of edges to train on: the training triples are missing.{held}")
    return files
