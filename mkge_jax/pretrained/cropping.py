"""Bringing a picture to an encoder's input size, in the way that the encoder was trained."""

import numpy as np
from PIL import Image

from mkge_jax.pretrained.preprocessing import Preprocessing

_SHORT_SIDE, _SIDE = 256, 224
_THINNEST = 20
_DINOV2 = Preprocessing()


def for_alexnet(image: Image.Image) -> np.ndarray:
    """`uint8[224, 224, 3]` as torchvision makes it, which rounds an odd margin to even."""
    scaled = _scaled(image, _SHORT_SIDE, Image.Resampling.BILINEAR)
    left, top = (round((side - _SIDE) / 2) for side in scaled.size)
    return np.asarray(scaled.crop((left, top, left + _SIDE, top + _SIDE)))


def for_dinov2(image: Image.Image, steps: Preprocessing = _DINOV2) -> np.ndarray:
    """`uint8[crop, crop, 3]` as transformers makes it, which rounds an odd margin down."""
    scaled = _scaled(image, steps.short_side, steps.resample)
    left, top = ((side - steps.crop) // 2 for side in scaled.size)
    return np.asarray(scaled.crop((left, top, left + steps.crop, top + steps.crop)))


def for_siglip(image: Image.Image, side: int, resample: int) -> np.ndarray:
    """`uint8[side, side, 3]`: the whole picture, stretched to a square."""
    return np.asarray(image.resize((side, side), resample))


def _scaled(image: Image.Image, short_side: int, resample: int) -> Image.Image:
    short = min(image.size)
    if max(image.size) > _THINNEST * short:  # Scaling all of a thin strip would take gigabytes.
        width, height = (min(side, _THINNEST * short) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    width, height = (short_side * side // short for side in image.size)
    return image.resize((width, height), resample)
