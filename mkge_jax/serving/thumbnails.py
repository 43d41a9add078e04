"""Small pictures of the entities, for the report and the server's page. A workdir keeps them in one zip file."""

import functools
import io
import os
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from mkge_jax import files
from mkge_jax.graph.graph import Graph, Picture
from mkge_jax.io import picture_decoding
from mkge_jax.progress import log

FILE = "thumbnails.zip"
_SIDE, _SMALL_BYTES = 128, 8192
_SHOWN_BY_BROWSERS = ("jpeg", "png", "webp")


class Thumbnail(NamedTuple):
    """`format` is `jpeg`, `png` or `webp`."""

    format: str
    content: bytes

    @property
    def media_type(self) -> str:
        return f"image/{self.format}"


def of(pictures: Sequence[Picture]) -> Thumbnail | None:
    """The first good one of an entity's pictures, made small."""
    for picture in pictures[: picture_decoding.MAX_PER_ENTITY]:
        try:
            return _shrunk(picture.read())
        except picture_decoding.BAD_IMAGE:
            continue
    return None


def _shrunk(content: bytes) -> Thumbnail:
    """A file that is already small stays as it is, unless a camera's notes would be published with it."""
    if len(content) <= _SMALL_BYTES:
        header = picture_decoding.header(content)
        own_format, has_notes = str(header.format).lower(), "exif" in header.info or "xmp" in header.info
        if own_format in _SHOWN_BY_BROWSERS and max(header.size) <= 2 * _SIDE and not has_notes:
            return Thumbnail(own_format, content)
    image, encoded = picture_decoding.decode(content, least_side=_SIDE), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(encoded, "JPEG", quality=80)
    return Thumbnail("jpeg", encoded.getvalue())


def key(entity: str) -> str:
    """What an entity's thumbnail is filed under, since an id need not be a valid file name."""
    return picture_decoding.content_key(entity.encode(errors="replace"))


def read(workdir: files.PathLike) -> dict[str, Thumbnail]:
    """The workdir's thumbnails by `key`, which are none if the file is missing or damaged."""
    path = files.locate(workdir) / FILE
    if not path.exists():
        return {}
    content = path.read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [name.partition(".") for name in archive.namelist()]
            return {
                stem: Thumbnail(suffix, archive.read(f"{stem}.{suffix}"))
                for stem, _, suffix in names
                if suffix in _SHOWN_BY_BROWSERS
            }
    except (zipfile.BadZipFile, EOFError, ValueError, RuntimeError):
        log.warning("%s is damaged. The run's `train` command makes its data's thumbnails again.", path)
        return {}


def as_pictures(workdir: files.PathLike, entities: Sequence[str]) -> dict[int, list[Picture]]:
    """The workdir's thumbnails as `Graph.pictures`, for a report on a model whose data is not at hand."""
    stored = read(workdir)
    found = {
        number: stored[key(label)] for number, label in enumerate(entities if stored else ()) if key(label) in stored
    }
    return {number: [Picture(entities[number], functools.partial(bytes, own.content))] for number, own in found.items()}


def keep(workdir: files.PathLike, graph: Graph, overwrite: bool = True) -> None:
    """Adds the thumbnails of a graph's entities to those of the workdir, and deletes those of removed entities.

    That of a merged entity passes to the one that stays, if that has none.

    Args:
        overwrite: whether an entity that has a thumbnail gets a new one. If not, its pictures are not even read.
    """
    if not graph.pictures and not graph.removed and not graph.aliases:
        return
    before = read(workdir)
    pictures = {key(graph.entities[entity]): own for entity, own in graph.pictures.items()}
    wanted = {name: own for name, own in pictures.items() if overwrite or name not in before}
    gone = {key(label) for label in graph.removed.keys() - set(graph.entities)}
    after = {name: thumbnail for name, thumbnail in before.items() if name not in gone}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        after |= {name: made for name, made in zip(wanted, pool.map(of, wanted.values()), strict=True) if made}
    for old, alias in graph.aliases.items():
        if inherited := after.pop(key(old), None):
            after.setdefault(key(alias.into), inherited)
    if after == before:
        return
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, thumbnail in after.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.{thumbnail.format}"), thumbnail.content)
    files.write(files.locate(workdir) / FILE, content.getvalue())
