"""The graphs that the ranker is pre-trained on, and the ways in which parts of them are hidden."""

import dataclasses
import functools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from catalogues import catalogue

import mkge_jax
from mkge_jax.graph import renumbering, triples
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.graph import Graph

GRAIL = {
    f"grail/{family}_v{version}": whole
    for family, whole in (("WN18RR", "wn18rr"), ("fb237", "fb15k237"))
    for version in range(1, 5)
}
"""GraIL's training graphs, each with the data set that it was cut from, which has its text."""
_MEASURED = ("wn18rr", "fb15k237", "wn9", "codex-s", "codex-m", "mkg-w", "wordnet", *(f"{name}_ind" for name in GRAIL))
_CATALOGUE_ITEMS = (40, 60, 100, 150, 250, 400, 600, 1000, 1500, 2500)
_VALIDATED = 300


class Lesson(NamedTuple):
    """One graph with one part hidden.

    Attributes:
        hidden: the share of the triples that are hidden at random.
        emptied: the share of the entities that lose all their triples too.
        settings: of its run.
    """

    source: str
    hidden: float
    emptied: float
    settings: dict[str, str]

    @property
    def name(self) -> str:
        parts = [self.source.removeprefix("grail/"), self.hidden, self.emptied, *self.settings.values()]
        return "-".join(map(str, parts))


def lessons() -> Iterator[Lesson]:
    instant, structure = {"preset": "instant"}, {"modalities": "structure"}
    shares = (0.1, 0.05, 0.3, 0.15, 0.02, 0.2, 0.45)
    for number, source in enumerate([*GRAIL, "codex-s", "mkg-w", "wn9", "wordnet"]):
        first, second, third = (shares[(number + 2 * turn) % len(shares)] for turn in range(3))
        has_text = source != "codex-s"
        with_text = {"modalities": "structure,text"} if source == "wn9" else {}
        is_plain = source in ("grail/WN18RR_v4", "grail/fb237_v2")
        yield Lesson(source, max(first, 0.05), 0.04 * (has_text and not is_plain), structure if is_plain else with_text)
        yield Lesson(source, second, 0.02 * (number % 2), instant | structure)
        yield Lesson(source, third, 0.04 * has_text, instant | with_text)
    for hidden, preset in ((0.1, "accurate"), (0.05, "instant"), (0.3, "instant")):
        yield Lesson("wordnet", hidden, 0.1, {"preset": preset, "image_encoder": "siglip"})
    for number in range(4 * len(_CATALOGUE_ITEMS)):
        settings = {} if number % 4 == 1 else instant
        yield Lesson(f"catalogue{number}", shares[number % len(shares)], 0.05 * (number % 3 == 0), settings)


class Corpus:
    """Reads the data sets from the folders of `root`."""

    def __init__(self, root: Path):
        self._load = functools.cache(lambda name: mkge_jax.load_graph(name if name == "wordnet" else root / name))

    @functools.cache  # noqa: B019
    def _asked_pairs(self, name: str) -> set[frozenset[str]]:
        """The two ends of each triple that a published figure is measured on. WordNet's ids come with an n or none."""
        graph = self._load(name)
        asked = np.concatenate([graph.test, graph.valid if name.endswith("_ind") else NO_TRIPLES])
        return {frozenset(graph.entities[end].removeprefix("n") for end in ends) for ends in asked[:, ::2].tolist()}

    def _whole(self, source: str) -> Graph:
        """The training split alone. Data sets overlap, so it goes without the pairs that another is measured on."""
        if source.startswith("catalogue"):
            number = int(source.removeprefix("catalogue"))
            return catalogue(_CATALOGUE_ITEMS[number // 4], number)
        graph = self._load(source)
        if source in GRAIL:
            whole = self._load(GRAIL[source])
            places = renumbering.places(graph.entities, whole.entities).tolist()
            names, descriptions = ([texts[p] * (p >= 0) for p in places] for texts in (whole.names, whole.descriptions))
            graph = dataclasses.replace(graph, names=names, descriptions=descriptions)
        barred = set().union(*(self._asked_pairs(name) for name in _MEASURED if name != source))
        ids = [label.removeprefix("n") for label in graph.entities]
        is_kept = [frozenset((ids[head], ids[tail])) not in barred for head, _, tail in graph.train.tolist()]
        return dataclasses.replace(graph, train=graph.train[is_kept], valid=NO_TRIPLES, test=NO_TRIPLES)

    def split(self, lesson: Lesson) -> Graph:
        """The hidden triples are in valid and test. The vectors are validated on the few in valid."""
        graph, rng = self._whole(lesson.source), np.random.default_rng(zlib.crc32(lesson.name.encode()))
        is_used = np.bincount(graph.train[:, 1], minlength=len(graph.relations)) > 0
        graph = renumbering.relabelled(
            graph, renumbering.only(graph.entities, graph.trained), renumbering.only(graph.relations, is_used)
        )
        facts = rng.permutation(triples.distinct(graph.train))
        degree = np.bincount(facts[:, ::2].ravel())
        is_emptied = (rng.random(len(degree)) < lesson.emptied) & (degree <= np.quantile(degree, 0.95))
        is_hidden = (rng.random(len(facts)) < lesson.hidden) | is_emptied[facts[:, ::2]].any(1)
        valid, test = np.split(facts[is_hidden], [_VALIDATED])
        return dataclasses.replace(graph, train=facts[~is_hidden], valid=valid, test=test, false_triples={})
