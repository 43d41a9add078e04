"""Running a pretrained encoder over batches that are split across this host's devices."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import tokenizers
from jax.sharding import AxisType, Mesh, NamedSharding
from PIL import Image

from mkge_jax import sharding
from mkge_jax.errors import UserError
from mkge_jax.pretrained import alexnet, bert, dinov2, identity, transformer
from mkge_jax.progress import log

_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_LONGEST_TEXT = 256
"""Tokens, where the model states no limit of its own."""


class _Runner:
    """Pads to one batch size, so that it compiles once and a feature does not depend on its company."""

    def __init__(self, apply: Callable[[Any, jax.Array], jax.Array], params: Any):
        self._mesh = Mesh(np.array(jax.local_devices()), (sharding.AXIS,), axis_types=(AxisType.Auto,))
        self._params = sharding.place(params, self._mesh)
        self._apply = jax.jit(apply)
        self.scale = self._mesh.size * (1 if jax.default_backend() == "cpu" else 8)

    def __call__(self, inputs: np.ndarray, batch_size: int) -> np.ndarray:
        padded = np.resize(inputs, (batch_size, *inputs.shape[1:]))
        batch = jax.device_put(padded, NamedSharding(self._mesh, sharding.ROWS))
        with jax.default_matmul_precision("highest"):
            return np.asarray(self._apply(self._params, batch))[: len(inputs)]


def crop(image: Image.Image, encoder: identity.Identity) -> np.ndarray:
    """`uint8[224, 224, 3]`: the centre, after the short side is scaled to 256, as each encoder was trained."""
    if max(image.size) > 20 * min(image.size):  # Scaling all of a thin strip would take gigabytes.
        width, height = (min(side, 20 * min(image.size)) for side in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        image = image.crop((left, top, left + width, top + height))
    width, height = (256 * side // min(image.size) for side in image.size)
    is_alexnet = encoder.name == "alexnet"
    scaled = image.resize((width, height), Image.Resampling.BILINEAR if is_alexnet else Image.Resampling.BICUBIC)
    # torchvision rounds an odd margin to even; transformers rounds it down.
    left, top = (round((side - 224) / 2) if is_alexnet else (side - 224) // 2 for side in (width, height))
    return np.asarray(scaled.crop((left, top, left + 224, top + 224)))


def apply_to_pixels(module: nn.Module, params: Any, pixels: jax.Array) -> jax.Array:
    """Features of `uint8` crops."""
    return jax.numpy.asarray(module.apply({"params": params}, (pixels / 255.0 - _MEAN) / _STD))


class ImageEncoder:
    def __init__(self, encoder: identity.Identity):
        path = identity.weights(encoder)
        module: nn.Module
        if encoder.name == "alexnet":
            module, params, batch = alexnet.AlexNet(), alexnet.load(path), 32
        else:
            module, params, batch = (*dinov2.load(transformer.Checkpoint(path, encoder.location or encoder.name)), 4)
        self._run = _Runner(lambda params, pixels: apply_to_pixels(module, params, pixels), params)
        self.batch_size = batch * self._run.scale

    def __call__(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """Features of at most `batch_size` crops."""
        return self._run(np.stack(crops), self.batch_size)


class TextEncoder:
    def __init__(self, encoder: identity.Identity):
        folder = identity.weights(encoder)
        checkpoint = transformer.Checkpoint(folder, encoder.location or encoder.name)
        module, params = bert.load(checkpoint)
        if not (folder / "tokenizer.json").exists():
            raise UserError(f"The encoder {checkpoint.name} needs a tokenizer.json.")
        settings = checkpoint.json("sentence_bert_config.json")
        self._lower = settings.get("do_lower_case", False)
        self._limit = min(settings.get("max_seq_length") or _LONGEST_TEXT, module.positions)
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._limit)
        self._run = _Runner(lambda params, tokens: jax.numpy.asarray(module.apply({"params": params}, tokens)), params)

    def batches(self, texts: Sequence[str]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yields (places in `texts`, their features), texts of like length together."""
        encodings = self._tokenizer.encode_batch([text.lower() if self._lower else text for text in texts])
        if cut := sum(bool(encoding.overflowing) for encoding in encodings):
            log.warning("%s descriptions are cut to their first %d tokens.", f"{cut:,}", self._limit)
        buckets = collections.defaultdict(list)
        for place, encoding in enumerate(encodings):
            step = 8 if len(encoding) <= 48 else 32
            buckets[min(sharding.round_up(len(encoding), step), self._limit)].append(place)
        for length, places in sorted(buckets.items()):
            size = max(1024 // length, 1) * self._run.scale
            for start in range(0, len(places), size):
                batch = places[start : start + size]
                ids = [encodings[place].ids for place in batch]
                yield (batch, self._run(np.array([row + [-1] * (length - len(row)) for row in ids], np.int32), size))
