"""What entities have in common: a fact, a role, a kind, a word, or the range of a number."""

import collections
import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mkge_jax.graph import triples, words
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import Graph

FACT, ROLE, KIND, WORD, RANGE = SORTS = range(5)
_MOST = np.array([24, 10, 1, 6, 8])
"""Of each sort, for one entity."""
_RANGES = 6


class Given(NamedTuple):
    """The traits that do not come from facts: a row for each of each entity, as in `Traits`. `texts` spells values."""

    entity: np.ndarray
    sort: np.ndarray
    about: np.ndarray
    value: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, graph: Graph) -> "Given":
        numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        rows = [(entity, KIND, 0, numbers[kind]) for entity, kind in enumerate(graph.kinds) if kind]
        for entity, text in enumerate(graph.texts):
            rows += [(entity, WORD, 0, numbers[word]) for word in dict.fromkeys(words.content_words(text)[:24])]
        given, halves = graph.attributes, np.zeros(len(graph.attributes.value), int)
        for own in triples.groups(given.attribute):
            halves[own] = np.sort(given.value[own]).searchsorted(given.value[own]) * 2 * _RANGES // len(own)
        # Ranges overlap by half, so a value at the edge of one is in the middle of another.
        of_numbers = [
            np.stack([given.entity, np.full(len(halves), RANGE), given.attribute, halves + side], 1) for side in (0, 1)
        ]
        entity, sort, about, value = np.concatenate([np.array(rows, np.int64).reshape(-1, 4), *of_numbers]).T
        return cls(entity, sort, about, value, list(numbers))


class Traits:
    """Only those that two entities have. Where an entity has too many of a sort, its roles take turns.

    Attributes:
        sort: of each trait.
        about: its role, or its attribute.
        value: its answer, its range, or the place of its kind or word in `Given.texts`.
        family: one number for its sort and what it is about, below `families`.
        bearers: how many entities have it in `matrix`, which is `[entities, traits]`.
    """

    def __init__(self, facts: Facts, given: Given):
        role = facts.role.repeat(facts.sizes)
        entity = np.concatenate([facts.anchor.repeat(facts.sizes), facts.anchor, given.entity])
        sort = np.concatenate([np.full(len(role), FACT), np.full(len(facts.role), ROLE), given.sort])
        about = np.concatenate([role, facts.role, given.about])
        value = np.concatenate([facts.answer, np.zeros(len(facts.role), int), given.value])
        abouts, values = max(facts.roles, int(given.about.max(initial=0)) + 1), int(value.max(initial=0)) + 1
        keys, trait = np.unique((sort * abouts + about) * values + value, return_inverse=True)
        self.family, self.value = triples.split(keys, values)
        (self.sort, self.about), self.families = triples.split(self.family, abouts), len(SORTS) * abouts

        # The same traits come first for every entity, so that those of two hubs overlap.
        luck = (keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(54)).astype(np.int64)
        rows = np.flatnonzero(np.bincount(trait)[trait] > 1)
        group = entity[rows] * self.families + self.family[trait[rows]]
        order = np.argsort(group * 1024 + luck[trait[rows]], kind="stable")
        rows, turn = rows[order], np.minimum(triples.place_in_run(group[order]), 1023)
        group = entity[rows] * len(SORTS) + sort[rows]
        order = np.argsort(group * 1024 + turn, kind="stable")
        rows = rows[order][triples.place_in_run(group[order]) < _MOST[sort[rows[order]]]]
        cells = entity[rows], trait[rows]
        self.matrix = sparse.csr_array((np.ones(len(rows), np.float32), cells), (facts.entities, len(keys)))
        self.bearers = np.bincount(trait[rows], minlength=len(keys))

    def of(self, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(place in `entities`, trait)."""
        bounds = self.matrix.indptr
        place, cell = triples.spans(bounds[entities], bounds[entities + 1] - bounds[entities])
        return place, self.matrix.indices[cell]
