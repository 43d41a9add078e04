"""One way in for every kind of data."""

import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from mkge_jax.errors import UserError
from mkge_jax.files import PathLike
from mkge_jax.graph import controls
from mkge_jax.graph.graph import Entity, Graph
from mkge_jax.graph.labels import Index
from mkge_jax.io import archives, assemble, entity_files, feature_files, folders, locations, merges, removals, tables
from mkge_jax.io.file_roles import MERGED, REMOVED
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples.reader import WITHDRAWN, TripleReader
from mkge_jax.io.wide import entities as wide_entities
from mkge_jax.io.wide import sheets
from mkge_jax.io.wide.sheets import Sheet

Features = PathLike | Mapping[str, Any]


def load_graph(
    data: Any,
    *,
    id: str | None = None,
    images: PathLike | None = None,
    entities: Any = None,
    columns: str | None = None,
    text_features: Features | None = None,
    image_features: Features | None = None,
    holdout: float = 0.1,
    split_seed: int = 0,
    unseen: str | None = None,
    shuffle_images: bool = False,
) -> Graph:
    """Reads a graph.

    Args:
        data: a folder, a triples file, `wordnet`, `wn9`, `wn18rr`, `fb15k237` or `tfds:NAME`. A name wins over a
            folder called the same; write that as `./wn9`. Or triples in memory: rows of (head, relation, tail), an
            array, an Arrow table, a data frame, or a dict of `train`, `valid` and `test` to any of those. Or a
            `Graph`, which keeps its numbering and the splits that it has.
        id: says that `data` is a wide table with a row for each item, or a folder of such tables, and names the
            column of ids. `""` numbers the rows.
        images: a picture folder or `tfds:NAME`, in place of the data's own `images`.
        entities: more about the entities: a file, a table or a data frame, or a mapping of ids to `Entity`.
        columns: the order in the triples files, such as `head,tail,relation`. For a wide table, the columns that
            were misjudged, such as `zip=category,notes=text`.
        text_features: ready-made features: an `.npz` or safetensors file, or a mapping of ids to vectors.
            `image_features` likewise.
        holdout: the share of triples for each of valid and test, where the data lacks them.
        split_seed: the seed of that split.
        unseen: `text`, `image` or `both`: test on entities known only by that. See `controls.hide_entities`.
        shuffle_images: give each entity's pictures to another, as a control.
    """
    if not isinstance(holdout, numbers.Real) or not 0 <= holdout < 0.5:
        raise UserError(f"--holdout={holdout!r} must be a number that is at least 0 and below 0.5.")
    if not isinstance(split_seed, numbers.Integral) or split_seed < 0:
        raise UserError(f"--split_seed={split_seed!r} must be a whole number, 0 or more.")
    if not isinstance(unseen, str | None):
        raise UserError(f"--unseen={unseen!r} must be text, image or both.")
    if not isinstance(shuffle_images, bool):
        raise UserError(f"shuffle_images={shuffle_images!r} must be True or False.")
    if data is None:
        raise UserError("data must be a path, rows, an array or a table, not None.")
    parts = Parts()
    if id is None:
        _read(parts, data, columns)
    else:
        _read_wide(parts, data, id, columns, images)
        if not parts.triples:
            raise UserError(
                f"No column holds categories, lists or links, so there are no triples. They were read as: "
                f"{parts.origin.columns}. --columns=NAME=category corrects one."
            )
    _read_beside(parts, images, entities, {"text": text_features, "image": image_features})
    graph = assemble.assemble(parts, holdout, split_seed)
    del parts
    pa.default_memory_pool().release_unused()  # Arrow would keep several times the size of the graph.
    if unseen:
        graph = controls.hide_entities(graph, unseen, split_seed)
    return controls.shuffle_pictures(graph, split_seed) if shuffle_images else graph


def load_changes(
    data: Any,
    known_entities: Sequence[str],
    known_relations: Sequence[str],
    *,
    images: PathLike | None = None,
    entities: Any = None,
    columns: str | None = None,
    text_features: Features | None = None,
    image_features: Features | None = None,
    removed: Any = None,
    merged: Any = None,
) -> Graph:
    """Reads what is to change in a graph that has these ids. The arguments are those of `load_graph`.

    Nothing is split off, and there may be no triples at all: `data` may be None, or a zip file. The result's
    entities and relations are those that the changes mention, and its `false_triples["train"]` are to be withdrawn.

    Args:
        removed: the entities to remove: a list, a table or a file.
        merged: the entities to merge: pairs of (id, into), a dict, a table or a file.
    """

    def read(source: Any) -> Graph:
        parts = Parts(is_change=True, known_entities=Index(known_entities), known_relations=Index(known_relations))
        _read(parts, source, columns)
        _read_beside(parts, images, entities, {"text": text_features, "image": image_features})
        if _is_given(removed):
            removals.read(parts, removed)
        if _is_given(merged):
            merges.read(parts, merged)
        return assemble.changes(parts, known_entities, known_relations)

    graph = archives.read(Path(data).expanduser(), read) if archives.is_zip(data) else read(data)
    if not graph.entities and not graph.removed and not graph.merges:
        source = data if tables.is_path(data) else "The data"
        raise UserError(f"{source} holds no triples, entities, attributes or pictures. {' '.join(graph.origin.notes)}")
    return graph


def load_tables(
    data: Any,
    *,
    id: str | None = None,
    images: PathLike | None = None,
    columns: str | None = None,
    text_features: Features | None = None,
    image_features: Features | None = None,
) -> tuple[list[Sheet], Graph]:
    """Wide tables, and the same as a graph with nothing split off. Without `id`, the likeliest column is taken."""
    parts = Parts()
    found = _read_wide(parts, data, id, columns, images)
    _read_beside(parts, images, None, {"text": text_features, "image": image_features})
    return found, assemble.changes(parts, (), ())


def _read_wide(parts: Parts, data: Any, id: str | None, columns: str | None, images: Any) -> list[Sheet]:
    found = sheets.read(data, id, columns, parts.origin.notes)
    if images and tables.is_path(images):
        parts.images = str(images)
    elif tables.is_path(data) and (pictures := Path(data).expanduser() / "images").is_dir():
        parts.images = pictures
    wide_entities.add(parts, found)
    return found


def _read(parts: Parts, data: Any, columns: Any) -> None:
    if not isinstance(columns, str | None):
        raise UserError(f"columns={columns!r} must be text, such as 'head,tail,relation'.")
    if isinstance(data, Graph):
        parts.add_graph(data)
    elif isinstance(data, str) and data.startswith("tfds:"):
        _read_tfds(parts, data.removeprefix("tfds:"))
    elif tables.is_path(data):
        locations.read(parts, data, columns)
    elif data is not None:
        _read_memory(parts, data, columns)


def _read_beside(parts: Parts, images: Any, entities: Any, features: Mapping[str, Any]) -> None:
    """Reads what is given apart from the data."""
    if images is not None and not tables.is_path(images):
        raise UserError(
            f"images must be a folder, not {type(images).__name__}. To list each entity's pictures, use entities."
        )
    if isinstance(entities, Mapping) and (not entities or any(isinstance(e, Entity) for e in entities.values())):
        parts.described["entities"] = entity_files.checked(entities)
    elif _is_given(entities):
        folders.describe(parts, entities)
    if images:
        parts.images = str(images)
    for modality, source in features.items():
        if isinstance(source, Mapping):
            parts.features[modality] = feature_files.from_mapping(source, f"{modality}_features")
        elif _is_given(source):
            if not tables.is_path(source):
                raise UserError(f"{modality}_features must be a file or a mapping of ids to vectors.")
            parts.features[modality] = feature_files.read(Path(source).expanduser())


def _is_given(argument: Any) -> bool:
    """An empty flag counts as none. An array cannot be asked for its truth."""
    return argument is not None and not (isinstance(argument, str) and not argument)


def _read_tfds(parts: Parts, name: str) -> None:
    from mkge_jax.io import tfds, tfds_wn9  # TFDS takes seconds to import.

    if name == "wn9_img" and tfds.prepared(name) is None:
        tfds_wn9.prepare()
    tfds.read(parts, name)


def _read_memory(parts: Parts, data: Any, columns: str | None) -> None:
    """A mapping is one of splits if any key names a split, and otherwise one of columns."""
    reader = TripleReader(parts, columns)
    splits = {stem: split for split, stems in folders.SPLIT_STEMS.items() for stem in stems} | {WITHDRAWN: WITHDRAWN}
    for role, read in {REMOVED: removals.read, MERGED: merges.read}.items():
        if parts.is_change and isinstance(data, Mapping) and role in data:
            read(parts, data[role])
            if not (data := {key: rows for key, rows in data.items() if key != role}):
                return
    if isinstance(data, Mapping) and any(key in splits for key in data):
        given = [splits.get(key) for key in data]
        if None in given or len(set(given)) < len(given):
            raise UserError(f"The splits {list(data)} must be among train, valid, test and withdrawn, once each.")
        for key in sorted(data, key=list(splits).index):
            reader.read(data[key], splits[key], name=f"data[{key!r}]")
    else:
        reader.read(data, "train")
    reader.finish()
