"""Recognising the files of a data folder."""

from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import attributes, entity_files, feature_files, openke, tables
from mkge_jax.io.parts import Parts
from mkge_jax.io.triple_files import TripleReader
from mkge_jax.progress import some

_SPLIT_STEMS = {
    "train": ("train", "training", "triples"),
    "valid": ("valid", "validation", "dev", "val"),
    "test": ("test", "testing"),
}
_OTHER_STEMS = ("entity2id", "relation2id", "relations", "relation2text", "readme", "license", "licence", "credits")


def read_file(path: Path, columns: str | None) -> Parts:
    parts = Parts()
    parts.triples["train"] = TripleReader(parts.origin, columns).read(path)
    return parts


def read(folder: Path, columns: str | None) -> Parts:
    parts = Parts()
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    files = [p for p in entries if p.is_file() and tables.stem_and_suffix(p)[1] in tables.SUFFIXES]

    def named(*stems: str) -> list[Path]:
        return [path for stem in stems for path in files if tables.stem_and_suffix(path)[0] == stem]

    def only(*stems: str) -> Path | None:
        if len(found := named(*stems)) > 1:
            raise UserError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one of them.")
        return found[0] if found else None

    lists = [only("entity2id"), only("relation2id")]
    entities, relations = (openke.read_labels(path) if path else {} for path in lists)
    parts.origin.files += [str(path) for path in lists if path]
    parts.entities, parts.relations = list(entities.values()), list(relations.values())
    relation_list = set(parts.relations)
    for path in named("relations", "relation2text"):
        relation_list.update(cells[0] for _, cells in tables.rows(path, width=1))
        parts.origin.files.append(str(path))

    paths = {split: file for split, stems in _SPLIT_STEMS.items() if (file := only(*stems))}
    if "train" not in paths and only("train2id"):
        parts.origin.columns = "head,tail,relation (from the OpenKE layout)"
        for split in _SPLIT_STEMS:
            if file := only(f"{split}2id"):
                parts.triples[split] = openke.read_triples(file, entities, relations)
                parts.origin.files.append(str(file))
    else:
        known = named(*entity_files.STEMS, *_OTHER_STEMS, "attributes")
        paths = _completed(folder, paths, [p for p in files if p not in known])
        reader = TripleReader(parts.origin, columns, relation_list)
        parts.triples = {split: reader.read(paths[split]) for split in _SPLIT_STEMS if split in paths}
        for split, stems in _SPLIT_STEMS.items():
            for path in named(*(f"{stem}_negatives" for stem in stems)):
                parts.add_false(split, reader.read(path))

    for path in named("attributes"):
        parts.attributes[str(path)] = attributes.read(path, parts.origin.notes)
        parts.origin.files.append(str(path))

    for path in named(*entity_files.STEMS):
        describe(parts, path)
    for path in entries:
        if path.name == "entity2wikidata.json":
            wanted = set(parts.entities)
            records = entity_files.read_wikidata(path)
            parts.described[str(path)] = {k: v for k, v in records.items() if k in wanted or not wanted}
            parts.origin.files.append(str(path))
        elif path.stem in ("text_features", "image_features") and path.suffix in (".npz", ".safetensors"):
            parts.features[path.stem.removesuffix("_features")] = feature_files.read(path)
            parts.origin.files.append(str(path))
        elif path.is_dir() and path.name.lower() == "images":
            parts.images = path
        elif path.is_dir() and path.name == "features":
            parts.shipped_features = path
    used = {*map(Path, parts.origin.files), parts.images, parts.shipped_features}
    pictures = {image for described in parts.described.values() for e in described.values() for image in e.images}
    used |= {place for image in pictures for place in (image, *image.parents)}
    unread = [p.name for p in entries if p not in used and tables.stem_and_suffix(p)[0] not in _OTHER_STEMS]
    if unread:
        parts.origin.notes.append(f"Not read: {some(unread)}.")
    return parts


def describe(parts: Parts, path: Path) -> None:
    parts.described[str(path)] = entity_files.read(path, parts.origin.notes)
    parts.origin.files.append(str(path))


def _completed(folder: Path, plainly_named: dict[str, Path], files: list[Path]) -> dict[str, Path]:
    """Adds splits named like `wiki-train.txt`, or else the folder's one other table as train."""
    paths = dict(plainly_named)
    for split, stems in _SPLIT_STEMS.items():
        endings = tuple(mark + stem for stem in stems for mark in "-_.")
        found = [path for path in files if f"-{tables.stem_and_suffix(path)[0]}".endswith(endings)]
        if len(found) == 1:
            paths.setdefault(split, found[0])
    rest = [path for path in files if path not in paths.values()]
    if "train" not in paths and len(rest) != 1:
        held = f" It has {some([path.name for path in files])}." if files else ""
        raise UserError(f"{folder} has no train.tsv, train.csv or triples.csv.{held}")
    return paths if "train" in paths else paths | {"train": rest[0]}
