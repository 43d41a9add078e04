"""Each entity's frozen features, computing only what the store lacks."""

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from mkge_jax import progress
from mkge_jax.graph.graph import Picture
from mkge_jax.graph.inputs import Inputs
from mkge_jax.io import picture_decoding
from mkge_jax.pretrained import frozen
from mkge_jax.pretrained.store import Store
from mkge_jax.progress import log

_SAVE_SECONDS = 10
_TEXTS_AT_ONCE = 100_000

_image_encoder = functools.lru_cache(maxsize=1)(frozen.ImageEncoder)
_text_encoder = functools.lru_cache(maxsize=1)(frozen.TextEncoder)


class _Pending:
    """Features on their way to the store, saved often enough that an interruption loses little."""

    def __init__(self, store: Store):
        self._store, self._since = store, time.monotonic()
        self._features: dict[str, np.ndarray] = {}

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


def text_features(texts: Sequence[str], store: Store) -> Inputs:
    keys = [picture_decoding.content_key(text.encode(errors="replace")) if text else "" for text in texts]
    missing = list({key: text for key, text in zip(keys, texts, strict=True) if key and key not in store.keys}.items())
    if missing:
        log.info("Encoding descriptions with %s.", store.identity)
        encoder = _text_encoder(store.identity)
        with _filling(store) as pending, progress.bar("Descriptions", len(missing), "text") as bar:
            for start in range(0, len(missing), _TEXTS_AT_ONCE):
                part = missing[start : start + _TEXTS_AT_ONCE]
                for places, features in encoder.batches([text for _, text in part]):
                    pending.add([part[place][0] for place in places], features)
                    bar.update(len(places))
    return _means(len(texts), {entity: [key] for entity, key in enumerate(keys) if key}, store)


def image_features(
    count: int, pictures: Mapping[int, Sequence[Picture]], store: Store
) -> tuple[Inputs, list[str], str]:
    """The mean over each entity's pictures, the files that were skipped, and a digest of those that were used."""
    keys, skipped = {}, []
    crops: dict[str, np.ndarray] = {}
    encoder = None
    with _filling(store) as pending:

        def encode(encoder: frozen.ImageEncoder) -> None:
            batch = list(crops)[: encoder.batch_size]
            pending.add(batch, encoder([crops.pop(key) for key in batch]))

        for found in picture_decoding.usable(pictures, lambda image: frozen.crop(image, store.identity), store.keys):
            skipped += found.skipped
            crops |= found.prepared
            if found.keys:
                keys[found.entity] = found.keys
            if crops and not encoder:
                encoder = _image_encoder(store.identity)
                log.info("Encoding pictures with %s.", store.identity)
            while encoder and len(crops) >= encoder.batch_size:
                encode(encoder)
        if encoder and crops:
            encode(encoder)
    return _means(count, keys, store), skipped, picture_decoding.content_key(repr(keys).encode())


def _means(count: int, keys: Mapping[int, Sequence[str]], store: Store) -> Inputs:
    features = store.read({key for own in keys.values() for key in own})
    width = len(next(iter(features.values()), ()))
    inputs = Inputs(np.zeros((count, width), np.float32), np.zeros(count, bool))
    for entity, own in keys.items():
        inputs.values[entity] = sum(features[key] for key in own) / len(own)
        inputs.present[entity] = True
    return inputs
