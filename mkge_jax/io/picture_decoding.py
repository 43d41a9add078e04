"""Decoding pictures to upright RGB, in parallel and in bounded memory. Pillow is imported only to decode."""

import collections
import hashlib
import io
import os
import warnings
from collections.abc import Callable, Container, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import numpy as np

from mkge_jax import progress
from mkge_jax.graph.graph import Picture

if TYPE_CHECKING:
    from PIL import Image

MAX_PER_ENTITY = 10
MAX_PIXELS = 170_000_000
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "PPM")
_FLOAT_FORMAT_STARTS = (b"II", b"MM", b"Pf")  # TIFF in either byte order, and PFM
BAD_IMAGE = (OSError, ValueError, SyntaxError, EOFError)
"""What reading or decoding a bad file raises."""

T = TypeVar("T")


def content_key(data: bytes) -> str:
    """Features are stored under their input's digest, so a changed input cannot meet a stale feature."""
    return hashlib.sha256(data).hexdigest()[:32]


def _picture_key(data: bytes) -> str:
    """Format 1 stored the features of a black square for a float picture from 0 to 1, so float files get new keys."""
    if data.startswith(_FLOAT_FORMAT_STARTS) and header(data).mode == "F":
        return content_key(b"float" + data)
    return content_key(data)


def header(data: bytes) -> "Image.Image":
    """Reads only the header."""
    from PIL import Image

    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError("not an image" if data else "empty") from None
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from None


def decode(data: bytes, least_side: int = 0) -> "Image.Image":
    """Upright 8-bit RGB, with transparency on white. With `least_side`, a JPEG comes smaller, which is far quicker."""
    from PIL import Image, ImageOps

    image = header(data)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"more than {MAX_PIXELS:,} pixels")
    if least_side:
        image.draft(None, (least_side, least_side))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(_float_grey(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _float_grey(levels: np.ndarray) -> np.ndarray:
    """8-bit grey. A float file does not say what is white: 1, 255 or 65,535, the first that is about high enough."""
    brightest = levels.max(initial=0, where=np.isfinite(levels))
    white = next((white for white in (1, 255, 65535) if brightest < 2 * white), brightest)
    return np.rint(np.nan_to_num(levels).clip(0, white) / white * 255).astype(np.uint8)


class Usable(NamedTuple, Generic[T]):
    """An entity's first good pictures, and the bad files met on the way."""

    entity: int
    keys: list[str]
    prepared: dict[str, T]
    skipped: list[str]


def usable(
    pictures: Mapping[int, Sequence[Picture]],
    prepare: Callable[["Image.Image"], T],
    done: Container[str] = (),
    ahead: int = 32,
) -> Generator[Usable[T], None, None]:
    """Each entity's pictures, read `ahead` entities early and one more for each thread.

    Pictures whose key is in `done` are not decoded.
    """

    def work(entity: int) -> Usable[T]:
        result: Usable[T] = Usable(entity, [], {}, [])
        for picture in pictures[entity]:
            if len(result.keys) == MAX_PER_ENTITY:
                break
            try:
                data = picture.read()
                key = _picture_key(data)
                if key not in done:
                    result.prepared[key] = prepare(decode(data))
                result.keys.append(key)
            except BAD_IMAGE as error:
                result.skipped.append(f"{picture.name}: {getattr(error, 'strerror', None) or error}")
        return result

    workers = min(os.cpu_count() or 1, 16)
    started: collections.deque[Future[Usable[T]]] = collections.deque()
    with (
        warnings.catch_warnings(),
        ThreadPoolExecutor(workers) as pool,
        progress.bar("Pictures", len(pictures), "entity") as bar,
    ):
        warnings.filterwarnings("ignore", module="PIL")
        for number, entity in enumerate(pictures, 1):
            started.append(pool.submit(work, entity))
            while started and (len(started) > ahead + workers or number == len(pictures)):
                yield started.popleft().result()
                bar.update()
