"""The public name of the TFDS builder of WN9-IMG."""

from mkge_jax.io.tfds_wn9 import Wn9Img

__all__ = ["Wn9Img"]
