"""An update in one zip file, which is read as the folder that it holds."""

import dataclasses
import functools
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mkge_jax.errors import UserError
from mkge_jax.graph.graph import Graph, Picture
from mkge_jax.io import tables

MAX_BYTES = 2**31
"""Unpacked."""


def is_zip(source: Any) -> bool:
    return tables.is_path(source) and Path(source).suffix.lower() == ".zip" and Path(source).expanduser().is_file()


def read(path: Path, reader: Callable[[Path], Graph]) -> Graph:
    """What `reader` makes of the unpacked folder. Messages name the archive, and pictures are kept in memory."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = _unpacked(path, Path(scratch))

        def named(text: str) -> str:
            return text.replace(str(folder), str(path))

        def kept(picture: Picture) -> Picture:
            is_inside = picture.name.startswith(scratch)
            return Picture(named(picture.name), functools.partial(bytes, picture.read())) if is_inside else picture

        try:
            graph = reader(folder)
            pictures = {entity: list(map(kept, own)) for entity, own in graph.pictures.items()}
        except (UserError, FileNotFoundError) as error:
            raise UserError(named(str(error))) from None
    origin = graph.origin
    origin.files, origin.notes, origin.skipped = (
        list(map(named, own)) for own in (origin.files, origin.notes, origin.skipped)
    )
    origin.places = {label: named(where) for label, where in origin.places.items()}
    merges = [row._replace(where=named(row.where)) for row in graph.merges]
    return dataclasses.replace(graph, pictures=pictures, merges=merges, shipped_features=None)


def _unpacked(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.startswith("__MACOSX/")]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise UserError(f"{path} holds over {MAX_BYTES >> 30} GiB. Unpack it, and give the folder.")
            archive.extractall(folder, members)  # It keeps every path inside the folder, and makes no links.
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path} is not a zip file that can be read: {error}.") from None
    entries = list(folder.iterdir())
    is_wrapped = len(entries) == 1 and entries[0].is_dir() and entries[0].name.lower() != "images"
    return entries[0] if is_wrapped else folder
