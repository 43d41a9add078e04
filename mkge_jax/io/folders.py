"""Recognising the files of a data folder."""

import json
from collections.abc import Iterable
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, entity_files, feature_files, file_roles, removals, tables
from mkge_jax.io.formats import rdf
from mkge_jax.io.formats.text import stem_and_suffix
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import name_maps
from mkge_jax.io.triples.name_maps import NameMap
from mkge_jax.io.triples.reader import WITHDRAWN, TripleReader
from mkge_jax.progress import some

SPLIT_STEMS = {
    "train": ("train", "training", "triples"),
    "valid": ("valid", "validation", "dev", "val"),
    "test": ("test", "testing"),
}
_MAP_STEMS = {
    "entities": ("entity2id", "ent2id", "entity_ids", "ent_ids", "id2entity", "id2ent"),
    "relations": ("relation2id", "rel2id", "relation_ids", "rel_ids", "id2relation", "id2rel"),
}
HELD_OUT_FILE = "held_out.json"
"""In an exported graph: the splits that we took from the user's triples."""
_RELATION_STEMS = ("relations", "relation2text")
_PROSE_STEMS = ("readme", "license", "licence", "credits")
_NO_TRIPLES = ("entity2wikidata", "stat", "stats", "statistics", *_PROSE_STEMS)
_MAIN_SUFFIXES = ("", ".tsv", ".txt", ".csv", ".tab", ".parquet", ".nt")
"""A file in another format is most likely a copy, or the original, if one of these has the same name."""


class _Folder:
    """The entries of a folder.

    Attributes:
        tables: those that may be tables, other than the ones in `roles`.
        roles: the tables whose names say that they hold no facts, each with its role from `file_roles`.
    """

    def __init__(self, path: Path, is_change: bool):
        self.path = path
        self.entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "~$")))
        readable = (*tables.SUFFIXES, *rdf.SUFFIXES)
        self.tables = [entry for entry in self.entries if entry.is_file() and stem_and_suffix(entry)[1] in readable]
        roles = {path: file_roles.of_change(path) if is_change else _role_in_whole_data(path) for path in self.tables}
        self.roles = {path: role for path, role in roles.items() if role != file_roles.FACTS}
        if not is_change and len(self.tables) == 1 and stem_and_suffix(self.tables[0])[0] not in self.roles.values():
            self.roles = {}  # A lone `withdrawn-drugs.csv` is the graph itself.
        self.tables = [path for path in self.tables if path not in self.roles]

    def holding(self, role: str) -> list[Path]:
        """The tables with this role. Of `entity_files.STEMS`, the later ones come later, since they win."""
        found = [path for path, own in self.roles.items() if own == role and stem_and_suffix(path)[1] != ".dict"]
        stems = dict.fromkeys([*entity_files.STEMS, *(stem_and_suffix(path)[0] for path in found)])
        return [path for stem in stems for path in _preferred(p for p in found if stem_and_suffix(p)[0] == stem)]

    def named(self, *stems: str) -> list[Path]:
        """The tables with any of these names, in the order of the names."""
        found = [path for stem in stems for path in _preferred(p for p in self.tables if stem_and_suffix(p)[0] == stem)]
        return [path for path in found if stem_and_suffix(path)[1] != ".dict"]

    def only(self, *stems: str) -> Path | None:
        found = _preferred(self.named(*stems))
        if len(found) > 1:
            raise UserError(f"{self.path} has both {found[0].name} and {found[1].name}. Keep one of them.")
        return found[0] if found else None


def _role_in_whole_data(path: Path) -> str:
    """Stricter than in an update, since a data folder often holds other files too."""
    stem = stem_and_suffix(path)[0]
    if file_roles.words(path)[:1] == [WITHDRAWN]:
        return WITHDRAWN
    if stem in entity_files.STEMS and path.name != "entities.dict":
        return file_roles.ENTITIES
    return stem if stem in (file_roles.ATTRIBUTES, file_roles.REMOVED) else file_roles.FACTS


def _preferred(paths: Iterable[Path]) -> list[Path]:
    paths = list(paths)
    return [path for path in paths if stem_and_suffix(path)[1] in _MAIN_SUFFIXES] or paths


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
    used = {*map(Path, parts.origin.files), parts.images, parts.shipped_features}
    pictures = {image for described in parts.described.values() for e in described.values() for image in e.images}
    used |= {place for image in pictures for place in (image, *image.parents)}
    if unread := [p.name for p in folder.entries if p not in used and stem_and_suffix(p)[0] not in _PROSE_STEMS]:
        parts.origin.notes.append(f"Not read: {some(unread)}.")


def describe(parts: Parts, source: object) -> None:
    """Adds a table of entities, from a file or from memory."""
    name = str(source) if tables.is_path(source) else "entities"
    parts.described[name] = entity_files.read(
        source, parts.origin.notes, parts.has_entity, {*parts.kinds, *parts.known_entities}
    )
    if tables.is_path(source):
        parts.origin.files.append(name)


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
    maps = {noun: _name_map(folder, noun) for noun in _MAP_STEMS}
    relation_list: set[str] = set()
    if relation_map := maps["relations"]:
        relation_list.update(relation_map.labels, relation_map.labels.values())
    for file in _preferred(folder.named(*_RELATION_STEMS)):
        if stem_and_suffix(file)[1] != ".json":
            relation_list.update(cells[0] for _, cells in tables.rows(file, width=1))
            parts.origin.files.append(str(file))

    reader = TripleReader(parts, columns, relation_list, maps["entities"], relation_map)
    if not folder.only(*SPLIT_STEMS["train"]) and folder.only("train2id"):
        for split in SPLIT_STEMS:
            if numbered := folder.only(f"{split}2id"):
                reader.read_openke(numbered, split)
    else:
        for split, file in _split_files(folder, parts).items():
            reader.read(file, split)
    for split, stems in SPLIT_STEMS.items():
        endings = [stem + mark + word for stem in stems for mark in "_-" for word in file_roles.FALSE_WORDS]
        for file in _ending_in(folder, endings):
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


def _ending_in(folder: _Folder, stems: Iterable[str]) -> list[Path]:
    """The tables that are named by one of `stems`, alone or after a prefix as in `wiki-train.txt`."""
    endings = tuple(mark + stem for stem in stems for mark in "-_.")
    return _preferred(path for path in folder.tables if f"-{stem_and_suffix(path)[0]}".endswith(endings))


def _split_files(folder: _Folder, parts: Parts) -> dict[str, Path]:
    """The file of each split. Without one that is named for train, the folder's one other table is that."""
    paths = {}
    for split, stems in SPLIT_STEMS.items():
        prefixed = _ending_in(folder, stems)
        if file := folder.only(*stems) or (prefixed[0] if len(prefixed) == 1 else None):
            paths[split] = file
    if "train" in paths:
        return paths
    other_stems = {
        *entity_files.STEMS,
        *_RELATION_STEMS,
        *_NO_TRIPLES,
        *_MAP_STEMS["entities"],
        *_MAP_STEMS["relations"],
    }
    other_stems |= {stem_and_suffix(path)[0] for path in (*paths.values(), *_ending_in(folder, file_roles.FALSE_WORDS))}
    rest = _preferred(path for path in folder.tables if stem_and_suffix(path)[0] not in other_stems)
    if parts.is_change and not rest:
        return paths
    largest_split = max((path.stat().st_size for path in paths.values()), default=0)
    if len(rest) != 1 or rest[0].stat().st_size < largest_split and not parts.is_change:
        names = sorted(path.name for path in (*folder.tables, *folder.roles))
        held = f" It has {some(names)}." if names else ""
        raise UserError(
            f"{folder.path} has no train.tsv, train.csv or triples.csv, so the training triples are missing.{held}"
        )
    return {"train": rest[0]} | paths
