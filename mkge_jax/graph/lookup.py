"""Finding many keys in one sorted array, several times as fast as by binary search."""

import functools

import numpy as np

from mkge_jax.graph import triples

_MANY = 500
_SLOTS_PER_KEY, _MOST_BITS = 8, 24
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SHARED = -1


class Lookup:
    """A hash table in front of distinct, ascending `int64` keys. Only keys that share a slot are searched for."""

    def __init__(self, keys: np.ndarray):
        self.keys, self._bits = keys, min((_SLOTS_PER_KEY * len(keys)).bit_length(), _MOST_BITS)

    def find(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `triples.find`. The table is not built until it is worth it."""
        if wanted.size < _MANY or not 0 < len(self.keys) < 2**_MOST_BITS:
            return triples.find(self.keys, wanted)
        flat = wanted.ravel()
        places = self._places[self._slots(flat)].astype(np.intp)
        unsure = np.flatnonzero(places == _SHARED)
        places[unsure] = triples.find(self.keys, flat[unsure])[0]
        return places.reshape(wanted.shape), (self.keys[places] == flat).reshape(wanted.shape)

    def _slots(self, keys: np.ndarray) -> np.ndarray:
        return ((keys.view(np.uint64) * _MIXER) >> np.uint64(64 - self._bits)).view(np.int64)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        slots, places = self._slots(self.keys), np.arange(len(self.keys), dtype=np.int32)
        table = np.zeros(2**self._bits, np.int32)
        table[slots] = places
        table[slots[table[slots] != places]] = _SHARED
        return table
