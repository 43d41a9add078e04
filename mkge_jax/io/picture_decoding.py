"""Decoding pictures to upright RGB, in parallel and in bounded memory."""

import collections
import hashlib
import io
import os
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageOps

from mkge_jax import progress
from mkge_jax.graph.graph import Picture

MAX_PER_ENTITY = 10
MAX_PIXELS = 170_000_000
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "PPM")
BAD_IMAGE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
"""What reading or decoding a bad file raises."""

T = TypeVar("T")


def content_key(data: bytes) -> str:
    """Features are stored under their input's digest, so a changed input cannot meet a stale feature."""
    return hashlib.sha256(data).hexdigest()[:32]


def decode(data: bytes) -> Image.Image:
    """Upright 8-bit RGB, with transparency on white."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError("not an image" if data else "empty") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"more than {MAX_PIXELS:,} pixels")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


class Usable(NamedTuple, Generic[T]):
    """An entity's first good pictures, and the bad files met on the way."""

    entity: int
    keys: list[str]
    prepared: dict[str, T]
    skipped: list[str]


def usable(
    pictures: Mapping[int, Sequence[Picture]], prepare: Callable[[Image.Image], T], done: Container[str] = ()
) -> Iterator[Usable[T]]:
    """Reads ahead of the consumer by a few entities. Pictures whose key is in `done` are not decoded."""

    def work(entity: int) -> Usable[T]:
        result: Usable[T] = Usable(entity, [], {}, [])
        for picture in pictures[entity]:
            if len(result.keys) == MAX_PER_ENTITY:
                break
            try:
                data = picture.read()
                key = content_key(data)
                if key not in done:
                    result.prepared[key] = prepare(decode(data))
                result.keys.append(key)
            except BAD_IMAGE as error:
                result.skipped.append(f"{picture.name}: {getattr(error, 'strerror', None) or error}")
        return result

    workers = min(os.cpu_count() or 1, 16)
    ahead: collections.deque[Future[Usable[T]]] = collections.deque()
    with (
        warnings.catch_warnings(),
        ThreadPoolExecutor(workers) as pool,
        progress.bar("Pictures", len(pictures), "entity") as bar,
    ):
        warnings.filterwarnings("ignore", module="PIL")
        for number, entity in enumerate(pictures, 1):
            ahead.append(pool.submit(work, entity))
            while ahead and (len(ahead) > 32 + workers or number == len(pictures)):
                yield ahead.popleft().result()
                bar.update()
