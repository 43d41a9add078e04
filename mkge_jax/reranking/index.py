"""The index of a graph: all that answering reads. It is data, and the steps of a query change none of it."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from mkge_jax import sharding
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.score import Params
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.triples import Queries
from mkge_jax.reranking import likeness, numbers, ridge
from mkge_jax.reranking.affinity import Affinities
from mkge_jax.reranking.neighbours import Terms
from mkge_jax.reranking.profiles import Profiles
from mkge_jax.reranking.stage import Mined
from mkge_jax.retrieval import ranking, scan
from mkge_jax.retrieval.tables import Blocks, Table
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.paths import Walker
from mkge_jax.stage_settings import StageSettings

_LEAST_PENALTIES, _PENALTIES_AT_ONCE = 512, 2**21


class Vectors(NamedTuple):
    """What a model knows of its entities apart from their facts. Each array has a row for each entity.

    Attributes:
        views: the tables that the score reads.
        content: the fused vectors less their structure, if they have both.
        likenesses: by space, the vectors that it is made from; `captions` has the names in some of those spaces.
        numbers: a column for each attribute, with NaN for a missing value.
    """

    views: Mapping[str, np.ndarray]
    content: np.ndarray | None
    likenesses: Mapping[str, Inputs]
    captions: Mapping[str, Inputs]
    numbers: np.ndarray


class Stated(NamedTuple):
    """The facts that count as evidence, with the rules over them if there are any, and each entity's kind."""

    facts: Facts
    evidence: Evidence | None
    kinds: Sequence[str]


class Tables(NamedTuple):
    """Each a `Table`, or while an index is made an array. Without a second stage there are only `views`.

    Attributes:
        directions: from `likeness.directions`.
        inputs: by modality with a ridge, its frozen features.
        has: by modality with a space, whether an entity has a vector there, as a column.
    """

    views: Mapping[str, Any]
    content: Any = None
    directions: Mapping[str, Any] = {}
    inputs: Mapping[str, Any] = {}
    has: Mapping[str, Any] = {}
    numbers: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class Index:
    """
    Attributes:
        params: the first stage, with `Table`s for views, and with the rules over `facts`.
        relations: its relation table on the devices; `scanned` has all else that the scan reads there.
        mined: None without a second stage.
        is_new: `bool[entities]`: whether an entity has no stated fact; `offset` is what the prior adds for that.
        pulls: by space, from `likeness.pulls`.
        neighbour_means: by modality with a space.
        numbers: from `numbers.with_neighbours`.
    """

    settings: StageSettings
    blocks: Blocks
    params: Params
    tables: Tables
    relations: Any
    scanned: scan.Entities
    facts: Facts
    affinities: Affinities
    is_new: np.ndarray
    offset: np.ndarray
    mined: Mined | None
    walker: Walker | None
    pulls: Mapping[str, tuple[np.ndarray, np.ndarray | None]]
    neighbour_means: Mapping[str, Table]
    numbers: np.ndarray | None
    classifiers: Mapping[str, ridge.Classifier]

    @property
    def evidence(self) -> Evidence | None:
        return self.params.evidence

    @property
    def has_vectors(self) -> bool:
        """An instant model has none, and its `views` are zeros."""
        return not self.mined or FUSED in self.tables.directions

    @functools.cached_property
    def terms(self) -> Terms:
        return Terms(self.facts, self.settings)

    @functools.cached_property
    def profiles(self) -> Profiles:
        return Profiles(self.facts, self.tables.directions)

    @property
    def penalty_width(self) -> int:
        """Room for each group of `affinities`. It is rounded, so that similar graphs share a compiled scan."""
        return sharding.next_power_of_two(max(self.affinities.group_count, _LEAST_PENALTIES))

    @property
    def most_roles(self) -> int:
        """In one batch, which carries a row of penalties for each."""
        room = max(_PENALTIES_AT_ONCE // self.penalty_width, 1)
        return ranking.most_roles(self.params.scorer, min(room, self.facts.roles))

    def candidate_table(self, space: str) -> Table:
        return self.tables.directions[likeness.counterpart(space)]

    def batches(self, queries: Queries) -> Iterator[np.ndarray]:
        """Places in `queries`, as many at a time as the steps take."""
        return self.blocks.batches(queries.roles, self.most_roles)


def build(
    params: Params, vectors: Vectors, stated: Stated, mined: Mined | None, settings: StageSettings, mesh: Mesh
) -> Index:
    """Each host gets the whole index, with the tables split between its own devices of `mesh`."""
    blocks = Blocks.of(stated.facts.entities, sharding.local(mesh))
    tables = jax.tree.map(lambda array: Table(array, blocks), _arrays(vectors, mined))
    everyone = np.arange(blocks.entities)
    means = {
        name: Table(likeness.neighbour_means(tables.directions[name], stated.facts, everyone), blocks)
        for name in tables.has
    }
    return _assembled(params, tables, means, stated, mined, settings, blocks)


def patched(index: Index, entities: np.ndarray, vectors: Vectors, stated: Stated, mined: Mined | None) -> Index:
    """The index of a graph in which only a few entities differ, in their vectors or their facts. One may be new.

    It shares the large tables with `index`.

    Args:
        vectors: with a row for each of `entities`.
    """
    blocks = dataclasses.replace(index.blocks, entities=stated.facts.entities)
    rows = _arrays(vectors, mined)
    tables = jax.tree.map(lambda table, new: table.patched(entities, new, blocks), index.tables, rows)
    means = {
        name: table.patched(entities, likeness.neighbour_means(tables.directions[name], stated.facts, entities), blocks)
        for name, table in index.neighbour_means.items()
    }
    return _assembled(index.params, tables, means, stated, mined, index.settings, blocks)


def _arrays(vectors: Vectors, mined: Mined | None) -> Tables:
    if not mined:
        return Tables(dict(vectors.views))
    directions = likeness.directions(mined.bases, vectors.likenesses, vectors.captions)
    modalities = [name for name in directions if name != FUSED and likeness.counterpart(name) == name]
    return Tables(
        views=dict(vectors.views),
        content=vectors.content,
        directions=directions,
        inputs={name: vectors.likenesses[name].values for name in modalities},
        has={name: vectors.likenesses[name].present[:, None] for name in modalities},
        numbers=vectors.numbers if mined.differences else None,
    )


def _assembled(
    params: Params,
    tables: Tables,
    neighbour_means: Mapping[str, Table],
    stated: Stated,
    mined: Mined | None,
    settings: StageSettings,
    blocks: Blocks,
) -> Index:
    assert isinstance(blocks.mesh, Mesh)
    facts, evidence, everyone = stated.facts, stated.evidence, np.arange(blocks.entities)
    affinities, is_new = Affinities(facts, stated.kinds, settings), facts.degree == 0
    room = min(settings.newcomer_share * max((~is_new).sum(), 20) / max(is_new.sum(), 1), 1)
    offset = is_new * np.float32(
        min(settings.newcomer_offset + np.log(room), settings.newcomer_ceiling) if mined else 0
    )
    pulls = {name: likeness.pulls(name, is_new, settings) for name in tables.directions}
    scanned = scan.Entities(
        views={name: table.on_devices for name, table in tables.views.items()},
        spaces={name: tables.directions[likeness.counterpart(name)].on_devices for name in pulls},
        scales={name: blocks.placed(scale) for name, (_, scale) in pulls.items() if scale is not None},
        group=blocks.placed(affinities.group),
        offset=blocks.placed(offset),
    )
    walker, with_neighbours, classifiers = None, None, {}
    if mined and evidence:
        walker = Walker(evidence.links.bundles, int(mined.paths.types), mined.paths, settings)
        if mined.differences:
            with_neighbours = numbers.with_neighbours(evidence.links.facts, tables.numbers[everyone])
        for name, fitted in mined.ridges.items():
            inputs = Inputs(tables.inputs[name], tables.has[name][everyone][:, 0])
            classifiers[name] = ridge.Classifier(fitted, inputs, facts, settings.ridge_holders)
    return Index(
        settings=settings,
        blocks=blocks,
        params=dataclasses.replace(params, views=dict(tables.views), evidence=evidence),
        tables=tables,
        relations=sharding.place(params.relations, blocks.mesh),
        scanned=scanned,
        facts=facts,
        affinities=affinities,
        is_new=is_new,
        offset=offset,
        mined=mined,
        walker=walker,
        pulls=pulls,
        neighbour_means=neighbour_means,
        numbers=with_neighbours,
        classifiers=classifiers,
    )
