"""Each entity's frozen features, computing only what the store lacks.

The encoders, and with them Flax, tokenizers and Pillow, are imported only when something must be computed.
"""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from mkge_jax import progress
from mkge_jax.graph import aligned
from mkge_jax.graph.graph import Picture
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io import picture_decoding
from mkge_jax.pretrained.functions import FunctionEncoder
from mkge_jax.pretrained.identity import PINNED, Identity
from mkge_jax.pretrained.store import Features, Store
from mkge_jax.progress import log

if TYPE_CHECKING:
    from mkge_jax.pretrained import frozen

_SAVE_SECONDS = 10
_TEXTS_AT_ONCE = 100_000
_ROUNDING = 0.03
"""The relative error that float16 storage and bfloat16 products can explain."""


def text_features(texts: Sequence[str], store: Store) -> Inputs:
    """The features of each text. An empty text has none."""
    keys = {row: picture_decoding.content_key(text.encode(errors="replace")) for row, text in enumerate(texts) if text}
    by_key = {key: texts[row] for row, key in keys.items()}
    features = store.read(by_key, is_right=functools.partial(_are_right, store.identity, by_key))
    if missing := [key for key in by_key if key not in features]:
        encoder = _text_encoder(store.identity)
        log.info("Encoding descriptions with %s.", store.identity)
        with _filling(store) as pending, progress.bar("Descriptions", len(missing), "text") as bar:
            for start in range(0, len(missing), _TEXTS_AT_ONCE):
                part = missing[start : start + _TEXTS_AT_ONCE]
                for places, batch in encoder.batches([by_key[key] for key in part]):
                    pending.add([part[place] for place in places], batch)
                    bar.update(len(places))
        features |= store.read(set(missing))
    return _means(len(texts), {row: [key] for row, key in keys.items()}, features)


def image_features(
    count: int, pictures: Mapping[int, Sequence[Picture]], store: Store
) -> tuple[Inputs, list[str], str]:
    """The mean over each entity's pictures, the files that were skipped, and a digest of those that were used."""
    while True:
        entities = _if_all_stored(pictures, store) or _encode_pictures(pictures, store)
        keys = {found.entity: found.keys for found in entities if found.keys}
        wanted = {key for own in keys.values() for key in own}
        features = store.read(wanted)
        if len(features) == len(wanted):  # If not, the store has just dropped a damaged part.
            break
    skipped = [name for found in entities for name in found.skipped]
    return _means(count, keys, features), skipped, picture_decoding.content_key(repr(keys).encode())


def _are_right(encoder: Identity, texts: Mapping[str, str], stored: Features) -> bool:
    """Whether text features of format 1 are the encoder's own.

    They may have been pooled, normalised or cut wrongly, for want of one of the model's files. For MiniLM only the
    normalising could go wrong, which shows without the weights. For another model, the longest text is encoded again.
    """
    if encoder == PINNED["minilm"]:
        return np.allclose(np.linalg.norm(list(stored.values()), axis=1), 1, atol=_ROUNDING)
    longest = max(stored, key=lambda key: len(texts[key]))
    _, (right,) = next(_text_encoder(encoder).batches([texts[longest]]))
    return bool(np.linalg.norm(stored[longest] - right) <= _ROUNDING * np.linalg.norm(right))


def _if_all_stored(pictures: Mapping[int, Sequence[Picture]], store: Store) -> list[picture_decoding.Usable[Any]]:
    """Every entity's pictures, or nothing as soon as a good picture without features is met."""
    entities = []
    with closing(picture_decoding.usable(pictures, lambda image: None, store.keys)) as all_found:
        for found in all_found:
            if found.prepared:
                return []
            entities.append(found)
    return entities


def _encode_pictures(pictures: Mapping[int, Sequence[Picture]], store: Store) -> list[picture_decoding.Usable[Any]]:
    """Every entity's pictures, after those without features have been encoded."""
    if not pictures:
        return []
    encoder = _image_encoder(store.identity)
    log.info("Encoding pictures with %s.", store.identity)
    # A function takes whole pictures, which are too large to keep many in waiting.
    ahead = 0 if store.identity.is_function else encoder.batch_size
    entities, waiting = [], dict[str, Any]()
    with _filling(store) as pending:

        def encode_a_batch() -> None:
            batch = list(waiting)[: encoder.batch_size]
            pending.add(batch, encoder([waiting.pop(key) for key in batch]))

        for found in picture_decoding.usable(pictures, encoder.prepare, store.keys, ahead):
            entities.append(found._replace(prepared={}))
            waiting |= found.prepared
            while len(waiting) >= encoder.batch_size:
                encode_a_batch()
        if waiting:
            encode_a_batch()
    return entities


def _means(count: int, keys: Mapping[int, Sequence[str]], features: Features) -> Inputs:
    width = len(next(iter(features.values()), ()))
    inputs = Inputs(aligned.zeros((count, width)), np.zeros(count, bool))
    for entity, own in keys.items():
        inputs.values[entity] = sum(features[key] for key in own) / len(own)
        inputs.present[entity] = True
    return inputs


def _text_encoder(encoder: Identity) -> "frozen.TextEncoder | FunctionEncoder":
    return FunctionEncoder(encoder, "text") if encoder.is_function else _pretrained_text_encoder(encoder)


def _image_encoder(encoder: Identity) -> "frozen.ImageEncoder | FunctionEncoder":
    return FunctionEncoder(encoder, "image") if encoder.is_function else _pretrained_image_encoder(encoder)


@functools.lru_cache(maxsize=2)  # A model may use both a text encoder and its image encoder's text tower.
def _pretrained_text_encoder(encoder: Identity) -> "frozen.TextEncoder":
    from mkge_jax.pretrained import frozen

    return frozen.TextEncoder(encoder)


@functools.lru_cache(maxsize=1)
def _pretrained_image_encoder(encoder: Identity) -> "frozen.ImageEncoder":
    from mkge_jax.pretrained import frozen

    return frozen.ImageEncoder(encoder)


class _Pending:
    """Features on their way to the store, saved often enough that an interruption loses little."""

    def __init__(self, store: Store):
        self._store, self._since = store, time.monotonic()
        self._features: Features = {}

    def add(self, keys: Sequence[str], features: np.ndarray) -> None:
        self._features.update(zip(keys, features, strict=True))
        if time.monotonic() - self._since > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        features, self._features, self._since = self._features, {}, time.monotonic()
        if features:
            self._store.add(list(features), np.stack(list(features.values())))


@contextmanager
def _filling(store: Store) -> Iterator[_Pending]:
    pending = _Pending(store)
    try:
        yield pending
    finally:
        pending.save()
