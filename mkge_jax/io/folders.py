"""Recognising the files of a data folder."""

from collections.abc import Iterable
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, entity_files, feature_files, tables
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
_FALSE = ("negatives", "negative", "neg", "false")
_RELATION_STEMS = ("relations", "relation2text")
_PROSE_STEMS = ("readme", "license", "licence", "credits")
_NO_TRIPLES = ("attributes", WITHDRAWN, "entity2wikidata", "stat", "stats", "statistics", *_PROSE_STEMS)
_MAIN_SUFFIXES = ("", ".tsv", ".txt", ".csv", ".tab", ".parquet", ".nt")
"""A file in another format is most likely a copy, or the original, if one of these has the same name."""


class _Folder:
    """The entries of a folder, and those among them that may be tables."""

    def __init__(self, path: Path):
        self.path = path
        self.entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "~$")))
        readable = (*tables.SUFFIXES, *rdf.SUFFIXES)
        self.tables = [entry for entry in self.entries if entry.is_file() and stem_and_suffix(entry)[1] in readable]

    def named(self, *stems: str) -> list[Path]:
        """The tables with any of these names, in the order of the names."""
        found = [path for stem in stems for path in _preferred(p for p in self.tables if stem_and_suffix(p)[0] == stem)]
        return [path for path in found if stem_and_suffix(path)[1] != ".dict"]

    def only(self, *stems: str) -> Path | None:
        found = _preferred(self.named(*stems))
        if len(found) > 1:
            raise UserError(f"{self.path} has both {found[0].name} and {found[1].name}. Keep one of them.")
        return found[0] if found else None


def _preferred(paths: Iterable[Path]) -> list[Path]:
    paths = list(paths)
    return [path for path in paths if stem_and_suffix(path)[1] in _MAIN_SUFFIXES] or paths


def read_file(parts: Parts, path: Path, columns: str | None) -> None:
    """Reads one file of triples. Among changes, its name may say that it holds something else, as in a folder."""
    stem = stem_and_suffix(path)[0] if parts.is_change else ""
    if stem in entity_files.STEMS:
        describe(parts, path)
    elif stem == "attributes":
        _read_attributes(parts, path)
    else:
        split = next((split for split, stems in SPLIT_STEMS.items() if stem in stems), "train")
        reader = TripleReader(parts, columns)
        reader.read(path, WITHDRAWN if stem == WITHDRAWN else split, is_negatives=stem.endswith("_negatives"))
        reader.finish()


def read(parts: Parts, path: Path, columns: str | None) -> None:
    """Reads all that a folder holds, and names what it does not read."""
    folder = _Folder(path)
    _read_triples(parts, folder, columns)
    for file in folder.named(*entity_files.STEMS):
        describe(parts, file)
    for file in folder.named("attributes"):
        _read_attributes(parts, file)
    for entry in folder.entries:
        if entry.name == "entity2wikidata.json":
            wanted = set(parts.entities)
            records = entity_files.read_wikidata(entry)
            parts.described[str(entry)] = {k: v for k, v in records.items() if k in wanted or not wanted}
            parts.origin.files.append(str(entry))
        elif entry.stem in ("text_features", "image_features") and entry.suffix in (".npz", ".safetensors"):
            parts.features[entry.stem.removesuffix("_features")] = feature_files.read(entry)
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
        for file in _ending_in(folder, [stem + mark + word for stem in stems for mark in "_-" for word in _FALSE]):
            reader.read(file, split, is_negatives=True)
    for file in folder.named(WITHDRAWN):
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
    other_stems |= {stem_and_suffix(path)[0] for path in (*paths.values(), *_ending_in(folder, _FALSE))}
    rest = _preferred(path for path in folder.tables if stem_and_suffix(path)[0] not in other_stems)
    if parts.is_change and not rest:
        return paths
    largest_split = max((path.stat().st_size for path in paths.values()), default=0)
    if len(rest) != 1 or rest[0].stat().st_size < largest_split and not parts.is_change:
        held = f" It has {some([path.name for path in folder.tables])}." if folder.tables else ""
        raise UserError(
            f"{folder.path} has no train.tsv, train.csv or triples.csv, so the training triples are missing.{held}"
        )
    return {"train": rest[0]} | paths
