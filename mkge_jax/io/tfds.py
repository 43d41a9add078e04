"""Triples and pictures from prepared TensorFlow Datasets, without TensorFlow."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Entity, Picture
from mkge_jax.io import picture_decoding
from mkge_jax.io.formats.table import Table
from mkge_jax.io.parts import Parts
from mkge_jax.io.triples import columns
from mkge_jax.io.triples.reader import TripleReader
from mkge_jax.progress import some

_READING = threading.Lock()  # Pictures are read from many threads, and a data source has one file position.
_SPLITS = {"train": "train", "validation": "valid", "valid": "valid", "dev": "valid", "test": "test"}


def prepared(name: str) -> Any | None:
    """Opens prepared files only: `tfds.builder` would look the name up on the network."""
    try:
        if Path(name, "dataset_info.json").exists():
            return tfds.builder_from_directory(name)
        return read_only_builder.builder_from_files(name)
    except (tfds.core.DatasetNotFoundError, ValueError):
        return None


def _open(name: str) -> Any:
    if (builder := prepared(name)) is None:
        raise UserError(
            f"No prepared TFDS data set {name!r} is under TFDS_DATA_DIR (by default ~/tensorflow_datasets). "
            f"Prepare it with `tfds build {name}`."
        )
    return builder


class _TfRecords:
    """TFDS reads its default file format only through TensorFlow. A record is its length, its bytes and two CRCs."""

    def __init__(self, builder: Any, split: str, decoders: dict[str, Any]):
        self._parse = functools.partial(builder.info.features.deserialize_example_np, decoders=decoders)
        self._spans = []
        for path in builder.info.splits[split].filepaths:
            with path.open("rb") as file:
                while header := file.read(12):
                    self._spans.append((path, file.tell(), int.from_bytes(header[:8], "little")))
                    file.seek(self._spans[-1][2] + 4, 1)
        if len(self._spans) != builder.info.splits[split].num_examples:
            raise UserError(f"The {split} files in {builder.data_dir} are incomplete. Prepare the data set again.")

    def __getitem__(self, row: int) -> Any:
        path, offset, size = self._spans[row]
        with path.open("rb") as file:
            file.seek(offset)
            return self._parse(file.read(size))


def _source(builder: Any, split: str, *undecoded: str) -> Any:
    """The examples of a split, by number or in order."""
    decoders = {name: tfds.decode.SkipDecoding() for name in undecoded}
    if builder.info.file_format.value == "tfrecord":
        return _TfRecords(builder, split, decoders)
    return builder.as_data_source(split, decoders=decoders)


def _label(feature: Any, value: Any) -> str:
    if isinstance(feature, tfds.features.ClassLabel):
        return feature.int2str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


def read(parts: Parts, name: str) -> None:
    """Splits of triples, and the `entities` split that `Wn9Img` adds."""
    builder = _open(name)
    features = builder.info.features
    fields = list(features.keys())
    header = dataclasses.replace(Table.of_rows(name, []), names=fields)
    ends = columns.named_ends(header)
    relations = columns.relation_choices(header, ends) if ends else []
    if ends is None or len(relations) != 1 or "train" not in builder.info.splits:
        raise UserError(
            f"tfds:{name} needs a train split with head, relation and tail (or lhs, relation and rhs). "
            f"It has the splits {some(list(builder.info.splits))} and the features {some(fields)}."
        )
    wanted = [fields[column] for column in (ends[0], relations[0], ends[1])]

    def rows(split: str) -> Iterator[dict[str, str]]:
        for example in _source(builder, split):
            yield {role: _label(features[f], example[f]) for role, f in zip(columns.ROLES, wanted, strict=True)}

    reader = TripleReader(parts, ",".join(columns.ROLES))
    for split in _SPLITS:
        if split in builder.info.splits:
            reader.read(rows(split), _SPLITS[split], name=f"tfds:{name}[{split}]")
    reader.finish()
    parts.origin.files.append(str(builder.data_dir))
    parts.origin.columns = f"{','.join(wanted)} (from the TFDS features)"
    if "entities" in builder.info.splits:
        source = _source(builder, "entities")
        described, pictures = {}, {}
        for row, example in enumerate(source):
            label, *texts = (example[field].decode() for field in ("head", "name", "description"))
            described[label] = Entity(texts[0], texts[1])
            if count := len(example["images"]):
                read_one = functools.partial(_nth_picture, source, row)
                pictures[label] = [
                    Picture(f"tfds:{name}:{label}:{n}", functools.partial(read_one, n)) for n in range(count)
                ]
        parts.described[f"tfds:{name}"], parts.pictures = described, pictures


def _nth_picture(source: Any, row: int, number: int) -> bytes:
    with _READING:
        return bytes(source[row]["images"][number])


def _picture(source: Any, row: int) -> bytes:
    with _READING:
        return bytes(source[row]["image"])


def read_pictures(name: str, index: Mapping[str, int]) -> dict[int, list[Picture]]:
    """The first pictures of each class that is named after an entity, as in ImageNet."""
    builder = _open(name)
    features = builder.info.features
    if "image" not in features or "label" not in features:
        raise UserError(f"--images=tfds:{name} needs the features image and label.")
    classes = features["label"].names
    lacking = set(classes) & index.keys()
    if not lacking:
        raise UserError(f"No class of tfds:{name} is named after an entity: it has {some(classes, 3)}.")
    split = "train" if "train" in builder.info.splits else next(iter(builder.info.splits))
    source = _source(builder, split, "image")
    found: dict[int, list[Picture]] = collections.defaultdict(list)
    for row, example in enumerate(source):
        if example["label"] >= 0 and (label := classes[example["label"]]) in lacking:
            own = found[index[label]]
            own.append(Picture(f"tfds:{name}[{split}][{row}]", functools.partial(_picture, source, row)))
            if len(own) == picture_decoding.MAX_PER_ENTITY:
                lacking.remove(label)
            if not lacking:
                break
    return dict(found)
