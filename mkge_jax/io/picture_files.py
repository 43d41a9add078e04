"""Finding the picture files of each entity."""

import collections
import functools
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Origin, Picture
from mkge_jax.progress import some

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".ppm"}


def from_file(path: Path) -> Picture:
    return Picture(str(path), path.read_bytes)


def find(folder: Path, index: Mapping[str, int], origin: Origin, claimed: set[Path]) -> dict[int, list[Picture]]:
    """Looks for `<id>/…`, `<id>.jpg`, `<id>_<n>.jpg` and `<id>.tar`, and sorts each entity's by name.

    Args:
        claimed: absolute paths that an `image` column has already given to an entity.
    """
    accounted = claimed | {parent for path in claimed for parent in path.parents}
    if not folder.is_dir():
        raise UserError(f"The picture folder {folder} does not exist.")
    found: dict[int, list[Picture]] = collections.defaultdict(list)
    unmatched = []
    for entry in sorted(folder.iterdir()):
        is_folder = entry.is_dir()
        if entry.name.startswith(".") or not (is_folder or entry.suffix.lower() in _SUFFIXES | {".tar"}):
            origin.skipped.append(f"{entry}: not a picture")
            continue
        labels = [entry.name] if is_folder else [entry.stem, re.sub(r"_\d+$", "", entry.stem)]
        label = next((label for label in labels if label in index), None)
        if label is not None:
            found[index[label]] += [p for p in _within(entry, origin) if Path(p.name).absolute() not in claimed]
        elif entry.absolute() not in accounted:
            unmatched.append(entry.name)
    if unmatched and not found and not claimed:
        raise UserError(
            f"Nothing in {folder} is named after an entity: it has {some(unmatched, 3)}, and ids look like "
            f"{next(iter(index))!r}. Name pictures by id, or list them in an image column of entities.tsv."
        )
    if unmatched:
        origin.notes.append(f"In {folder}, no entity matches {some(unmatched)}.")
    return {entity: pictures for entity, pictures in found.items() if pictures}


def is_picture(name: str) -> bool:
    return not Path(name).name.startswith(".") and Path(name).suffix.lower() in _SUFFIXES


def _within(entry: Path, origin: Origin) -> Iterator[Picture]:
    if entry.suffix.lower() == ".tar" and entry.is_file():
        yield from _archived(entry, origin)
        return
    inside = sorted(Path(top, name) for top, _, names in os.walk(entry) for name in names)
    for path in inside if entry.is_dir() else [entry]:
        if is_picture(path.name):
            yield from_file(path)
        else:
            origin.skipped.append(f"{path}: not a picture")


def _archived(archive: Path, origin: Origin) -> Iterator[Picture]:
    """Members are read in place. Nothing is unpacked, so nothing can be written elsewhere."""
    members = []
    try:
        with tarfile.open(archive, "r:") as tar:
            for member in tar:
                members.append(member)
    except tarfile.TarError as error:
        origin.skipped.append(f"{archive}: damaged after {len(members)} files ({error})")
    for member in sorted(members, key=lambda member: member.name):
        if member.isfile() and is_picture(member.name):
            read = functools.partial(_read_span, archive, member.offset_data, member.size)
            yield Picture(f"{archive}:{member.name}", read)
        elif not member.isdir():
            origin.skipped.append(f"{archive}:{member.name}: not a picture")


def _read_span(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(min(size, path.stat().st_size))
