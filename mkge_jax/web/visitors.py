"""Questions that bring a text or pictures. These and their features lie in a folder that ends with the request."""

import base64
import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from mkge_jax.errors import UserError
from mkge_jax.io import picture_decoding
from mkge_jax.model.trained import Model
from mkge_jax.serving import search as searching
from mkge_jax.serving.answers import Answer
from mkge_jax.serving.predictor import Predictor
from mkge_jax.web import schemas

MAX_PIXELS = 64_000_000


def _decoded(name: str, picture: str) -> bytes:
    try:
        content = base64.b64decode(picture, validate=True)
    except ValueError as error:
        raise UserError(f"Cannot use {name}. Send the content of a picture file, in base64.") from error
    try:
        header = picture_decoding.header(content)
    except picture_decoding.BAD_IMAGE as error:
        raise UserError(f"Cannot use {name}: {error}. Choose a JPEG, PNG or WebP file.") from error
    if header.width * header.height > MAX_PIXELS:
        raise UserError(f"Cannot use {name}: it has more than {MAX_PIXELS:,} pixels. Choose a smaller one.")
    return content


@contextlib.contextmanager
def _scratch(pictures: Sequence[str]) -> Iterator[tuple[str, list[Path]]]:
    """The folder, and the pictures as files in it. Messages do not give away where it is."""
    with tempfile.TemporaryDirectory(prefix="mkge-") as folder:
        paths = [Path(folder, f"picture {number}") for number in range(1, len(pictures) + 1)]
        for path, picture in zip(paths, pictures, strict=True):
            path.write_bytes(_decoded(path.name, picture))
        try:
            yield folder, paths
        except UserError as error:
            raise type(error)(str(error).replace(folder + os.sep, "")) from error


def search(model: Model, request: schemas.Search) -> list[searching.Match]:
    with _scratch(request.pictures) as (folder, paths):
        return searching.search(model, request.text, paths, feature_dir=folder, **request.limits())


def new_entity(model: Model, request: schemas.NewEntity) -> list[Answer]:
    if not (request.text or request.pictures or request.numbers or request.links):
        raise UserError("Describe the new entity with `text`, `pictures`, `numbers` or `links`.")
    links = [link.query() for link in request.links]
    with _scratch(request.pictures) as (folder, paths):
        return Predictor(model, folder).predict(
            *request.query(), text=request.text, images=paths, numbers=request.numbers, links=links, **request.limits()
        )
