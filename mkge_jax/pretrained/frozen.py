"""Running a pretrained encoder over batches that are split across this host's devices."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.typing import DTypeLike
from PIL import Image

from mkge_jax import hardware, parallel, sharding
from mkge_jax.errors import UserError
from mkge_jax.pretrained import alexnet, bert, cropping, dinov2, identity, packing, preprocessing, siglip
from mkge_jax.pretrained.checkpoint import Checkpoint
from mkge_jax.pretrained.identity import Identity
from mkge_jax.pretrained.preprocessing import Preprocessing
from mkge_jax.progress import log

_IMAGENET = Preprocessing()
_BATCH_TOKENS = 1024
_ACCELERATOR_FACTOR = 8
"""A batch on a GPU or TPU is this many times one on a CPU."""
_LANES_ON_A_CPU = 2
"""Parts of a batch that run side by side. One alone leaves cores idle between its products."""

Batches = Iterator[tuple[list[int], np.ndarray]]
"""Pairs of places in a list of texts, and the features of the texts at those places."""


def quickest_dtype() -> DTypeLike:
    """The dtype of an encoder's products, unless its caller names one."""
    return jnp.bfloat16 if hardware.fast_bfloat16() else jnp.float32


def apply(module: nn.Module, params: Any, inputs: Any) -> jax.Array:
    return jnp.asarray(module.apply({"params": params}, inputs))


def apply_to_pixels(module: nn.Module, params: Any, pixels: jax.Array, steps: Preprocessing = _IMAGENET) -> jax.Array:
    """Features of `uint8` crops."""
    mean, std = np.array([steps.mean, steps.std], np.float32)
    return apply(module, params, (pixels / 255.0 - mean) / std)


def _open(encoder: Identity, dtype: DTypeLike) -> tuple[Checkpoint, Preprocessing]:
    """A stored model's new inputs are prepared as its old ones were, even where that was wrong."""
    checkpoint = Checkpoint(identity.weights(encoder), encoder.location or encoder.name, dtype)
    if encoder != identity.with_own_preprocessing(encoder, checkpoint.folder):
        log.warning(
            "This model was trained by a release that did not prepare the input of %s as its files ask. "
            "Train it again from the data, in a new --workdir.",
            checkpoint.name,
        )
    return checkpoint, preprocessing.of(checkpoint.family, encoder.preprocessing)


def _devices() -> list[Any]:
    return jax.local_devices()


def over_rows(function: Callable[[Any, Any], jax.Array], mesh: Mesh) -> Any:
    """Compiles `function(params, batch)` so that each device works on its own rows of the batch."""
    specs = (sharding.WHOLE, sharding.ROWS)
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=sharding.ROWS, check_vma=False))


class _Runner:
    """Holds an encoder on the devices. It compiles two sizes of batch: a full one, and one row for each device."""

    def __init__(self, function: Callable[[Any, Any], jax.Array], params: Any):
        self._mesh = Mesh(np.array(_devices()), (sharding.AXIS,), axis_types=(AxisType.Auto,))
        self._params = sharding.place(params, self._mesh)
        self._function = over_rows(function, self._mesh)
        on_cpu = jax.default_backend() == "cpu"
        self._lanes = _LANES_ON_A_CPU if on_cpu else 1
        self.scale = self._mesh.size * (self._lanes if on_cpu else _ACCELERATOR_FACTOR)

    def __call__(self, inputs: Any, batch_size: int) -> np.ndarray:
        """The results for at most `batch_size` rows of an array, or of a tuple of arrays."""
        count = len(jax.tree.leaves(inputs)[0])
        size = self._mesh.size if count <= self._mesh.size else batch_size // self._lanes

        def part(start: int) -> np.ndarray:
            padded = jax.tree.map(lambda rows: sharding.pad_rows(rows[start : start + size], size), inputs)
            batch = jax.device_put(padded, NamedSharding(self._mesh, sharding.ROWS))
            return np.asarray(self._function(self._params, batch))

        others = [parallel.meanwhile(functools.partial(part, start)) for start in range(size, count, size)]
        return np.concatenate([part(0), *(other() for other in others)])[:count]


class ImageEncoder:
    """AlexNet, a DINOv2 or a SigLIP's picture tower.

    Attributes:
        prepare: turns a picture into the crop that the encoder takes.
        batch_size: the most crops that one call takes.
    """

    def __init__(self, encoder: Identity, dtype: DTypeLike | None = None):
        dtype = dtype or quickest_dtype()
        module: nn.Module
        self.prepare: Callable[[Image.Image], np.ndarray]
        if encoder.name == "alexnet":
            module, params = alexnet.AlexNet(), alexnet.load(identity.weights(encoder), dtype)
            self.prepare, steps, batch = cropping.for_alexnet, _IMAGENET, 32
        else:
            (checkpoint, steps), batch = _open(encoder, dtype), 4
            if checkpoint.family == "siglip":
                module, params = siglip.load_pictures(checkpoint)
                side = checkpoint.config["vision_config"].get("image_size", 224)
                self.prepare = functools.partial(cropping.for_siglip, side=side, resample=steps.resample)
            else:
                module, params = dinov2.load(checkpoint, steps.crop)
                self.prepare = functools.partial(cropping.for_dinov2, steps=steps)
        self._run = _Runner(functools.partial(apply_to_pixels, module, steps=steps), params)
        self.batch_size = batch * self._run.scale

    def __call__(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        return self._run(np.stack(crops), self.batch_size)


class TextEncoder:
    """One of the BERT family, or a SigLIP's text tower."""

    def __init__(self, encoder: Identity, dtype: DTypeLike | None = None):
        checkpoint, steps = _open(encoder, dtype or quickest_dtype())
        folder, settings = checkpoint.folder, checkpoint.json("sentence_bert_config.json")
        self._prompt, self._lower = encoder.prompt, steps.lower_case or settings.get("do_lower_case", False)
        module: nn.Module
        if checkpoint.family == "siglip":
            module, params = siglip.load_text(checkpoint)
            self._limit, self._encode = module.length, self._padded
        else:
            module, params = bert.load(checkpoint)
            # sentence-transformers keeps the limit with the tokenizer since version 6.
            stated = settings.get("max_seq_length") or checkpoint.json("tokenizer_config.json").get("model_max_length")
            self._limit, self._encode = int(min(stated or module.positions, module.positions)), self._packed
        if self._prompt and not checkpoint.json(bert.POOLING_FILE).get("include_prompt", True):
            raise UserError(
                f"{checkpoint.name} leaves its prompt out of the pooling, which is not supported. "
                "Bring its output with --text_features."
            )
        if not (folder / "tokenizer.json").exists():
            raise UserError(f"The encoder {checkpoint.name} needs a tokenizer.json.")
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._pad_id = self._tokenizer.token_to_id(steps.pad_token) if steps.pad_token else None
        if steps.pad_token and self._pad_id is None:
            raise UserError(f"The tokenizer.json of {checkpoint.name} lacks its padding token, {steps.pad_token}.")
        self._tokenizer.enable_truncation(self._limit)
        self._run = _Runner(functools.partial(apply, module), params)

    def batches(self, texts: Sequence[str]) -> Batches:
        """Encodes every text, in any order."""
        prompted = [self._prompt + text for text in texts]
        encodings = self._tokenizer.encode_batch_fast([text.lower() for text in prompted] if self._lower else prompted)
        if cut := sum(bool(encoding.overflowing) for encoding in encodings):
            log.warning("%s descriptions are cut to their first %d tokens.", f"{cut:,}", self._limit)
        return self._encode([encoding.ids for encoding in encodings])

    def _batch_size(self, length: int) -> int:
        return max(_BATCH_TOKENS // length, 1) * self._run.scale

    def _padded(self, texts: list[list[int]]) -> Batches:
        """A row for each text, filled up as in training: with the padding token, or the one that ends a text."""

        def row(ids: list[int]) -> list[int]:
            return ids + (ids[-1:] if self._pad_id is None else [self._pad_id]) * (self._limit - len(ids))

        size = self._batch_size(self._limit)
        for start in range(0, len(texts), size):
            rows = [row(ids) for ids in texts[start : start + size]]
            yield list(range(start, start + len(rows))), self._run(np.array(rows, np.int32), size)

    def _packed(self, texts: list[list[int]]) -> Batches:
        """Many texts in each row. Short texts get short rows, since attention costs the square of a row's length."""
        sizes: dict[int, dict[int, int]] = collections.defaultdict(dict)
        for place, ids in enumerate(texts):
            sizes[min(packing.row_length(len(ids)), self._limit)][place] = len(ids)
        for length in sorted(sizes):
            rows, size = packing.rows(sizes[length], length), self._batch_size(length)
            while batch := list(itertools.islice(rows, size)):
                features = self._run(packing.pack([[texts[place] for place in row] for row in batch], length), size)
                used_slots = [own[: len(row)] for row, own in zip(batch, features, strict=True)]
                yield [place for row in batch for place in row], np.concatenate(used_slots)
