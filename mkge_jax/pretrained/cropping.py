"""Bringing a picture to an encoder's input size, in the way that the encoder was trained."""

import numpy as np
from PIL import Image

_SHORT_SIDE, _SIDE = 256, 224
_THINNEST = 20


def for_alexnet(image: Image.Image) -> np.ndarray:
    """`uint8[224, 224, 3]` as torchvision makes it, which rounds an odd margin to even."""
    scaled = _scaled(image, Image.Resampling.BILINEAR)
    left, top = (round((side - _SIDE) / 2) for side in scaled.size)
    return np.asarray(scaled.crop((left, top, left + _SIDE, top + _SIDE)))


def for_dinov2(image: Image.Image) -> np.ndarray:
    """`uint8[224, 224, 3]` as transformers makes it, which rounds an odd margin down."""
    scaled = _scaled(image, Image.Resampling.BICUBIC)
    left, top = ((side - _SIDE) // 2 for side in scaled.size)
    return np.asarray(scaled.crop((left, top, left + _SIDE, top + _SIDE)))


def for_siglip(image: Image.Image, side: int) -> np.ndarray:
    """`uint8[side, side, 3]`: the whole picture, stretched to a square."""
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC))


def _scaled(image: Image.Image, resampling: Image.Resampling) -> Image.Image:
    """The picture with its short side scaled to 256."""
    short = min(image.size)
    if max(image.size) > _THINNEST * short:  # Scaling all of a thin strip would take gigabytes.
        width, height = (min(side, _THINNEST * short) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    width, height = (_SHORT_SIDE * side // short for side in image.size)
    return image.resize((width, height), resampling)
