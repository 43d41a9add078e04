"""A trained model: everything needed to answer, with or without the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from mkge_jax import sharding
from mkge_jax.caching import Derived, derived_from
from mkge_jax.config import Config
from mkge_jax.embedding import fusion
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import FUSED_TERM, Scorer
from mkge_jax.errors import UserError, require
from mkge_jax.graph import aligned
from mkge_jax.graph.changes import NO_TRIPLES
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import SPLITS, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Labels
from mkge_jax.graph.triples import occurring
from mkge_jax.modalities.encoders import Encoders
from mkge_jax.model.journal import Journal
from mkge_jax.pretrained.identity import Identity
from mkge_jax.reranking import calibrating
from mkge_jax.reranking import index as indexes
from mkge_jax.reranking.completeness import ASSUMED_SHARE, Completeness
from mkge_jax.reranking.confidence import Calibration
from mkge_jax.reranking.gaps import Gaps
from mkge_jax.reranking.index import Index, Stated
from mkge_jax.reranking.stage import Mined, Reranker
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import NO_LINKS, Links, with_newcomers
from mkge_jax.rules.mentions import Texts
from mkge_jax.rules.one_step import OneStepRules
from mkge_jax.settings import STRUCTURE
from mkge_jax.stage_settings import DEFAULT, StageSettings

SINGLE_VIEWS = {"SR": STRUCTURE, "TR": "text", "IR": "image"}
MIXED_VIEWS = {"STR": "text", "SIR": "image"}
"""The views of the paper's tables."""
_OF_THE_GRAPH = ("graph.entities", "graph.relations", "graph.train")
_OF_THE_VECTORS = ("config", "graph.entities", "encoders", "inputs", "own_views", "tuned", "relation_table")
_OF_THE_INDEX = (*_OF_THE_VECTORS, "graph", "captions", "rules", "text_links", "mined", "stage_settings")


class CatchUp(NamedTuple):
    """A row of `changes` for each of these entities."""

    entities: np.ndarray
    changes: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """
    Attributes:
        graph: the data, less its picture files and features.
        inputs: what each modality other than structure read of the entities.
        captions: the entities' names, in the space of each modality whose encoder has a tower for text.
        own_views: each modality's vectors, zero for an entity that lacks it. An instant model has none.
        mix: the structure vector's weight in STR and SIR.
        tuned: tables from `with_params`, which take the place of those made from `own_views`.
        text_links: the mentions between entities, from `links.from_mentions`.
        mined: what the second stage has mined from the graph, if there is one; `reranker` is what it has learned.
        calibration: what gives answers a confidence. Only a model of an earlier format may have none.
        catch_up: what answers add to the structure vectors, so that those know the valid and test triples too.
        journal: what `add` and `update` have brought.
        workdir: where it, or the model that it was made from, was loaded or trained.
    """

    config: Config
    graph: Graph
    encoders: Encoders
    inputs: Mapping[str, Inputs]
    own_views: Mapping[str, Inputs]
    relation_table: dict[str, np.ndarray]
    captions: Mapping[str, Inputs] = dataclasses.field(default_factory=dict)
    mix: Mapping[str, float] = dataclasses.field(default_factory=dict)
    tuned: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    rules: OneStepRules | None = None
    text_links: np.ndarray = dataclasses.field(default_factory=lambda: NO_LINKS)
    mined: Mined | None = None
    reranker: Reranker | None = None
    stage_settings: StageSettings = DEFAULT
    calibration: Calibration | None = None
    catch_up: CatchUp | None = None
    journal: Journal = Journal()
    workdir: str = ""
    derived: Derived = dataclasses.field(default_factory=Derived)

    def __post_init__(self) -> None:
        object.__setattr__(self, "derived", self.derived.inherited(self))

    def __repr__(self) -> str:
        name = self.scorer.interaction.name if self.has_vectors else "instant"
        return f"Model({name}, {len(self.entities):,} entities, {len(self.relations):,} relations)"

    @property
    def entities(self) -> Sequence[str]:
        """The labels, in id order."""
        return self.graph.entities

    @property
    def relations(self) -> Sequence[str]:
        """The labels, in id order."""
        return self.graph.relations

    @property
    def has_vectors(self) -> bool:
        """An instant model has none. Its tables hold zeros, so that its `score_fn` is the rules' bonus."""
        return bool(self.own_views)

    @property
    def missing_shares(self) -> dict[str, float] | None:
        """For each relation, the share of its true facts that confidence takes the data to lack."""
        if not (self.calibration and self.calibration.completeness):
            return None
        shares = self.calibration.completeness.missing_shares(self.known_index)
        return dict(zip(self.relations, shares.astype(float).round(4).tolist(), strict=True))

    @property
    def is_updated(self) -> bool:
        """Whether `add` or `update` has changed it since it was first trained."""
        return bool(self.journal.history)

    @property
    def splits(self) -> dict[str, np.ndarray]:
        return {split: getattr(self.graph, split) for split in SPLITS}

    @property
    def identities(self) -> dict[str, Identity]:
        """The frozen encoder of each modality that has one."""
        return {modality.name: modality.encoder for modality in self.encoders.modalities if modality.encoder}

    @property
    def scorer(self) -> Scorer:
        return Scorer.of(self.config)

    @derived_from("graph")
    def known(self) -> np.ndarray:
        """Every fact of the data."""
        return self.graph.triples

    @derived_from("graph")
    def known_index(self) -> Facts:
        return Facts(self.known, len(self.entities), len(self.relations))

    @derived_from("graph")
    def held_out_facts(self) -> Facts:
        """Those of valid and test."""
        return Facts(np.concatenate([self.graph.valid, self.graph.test]), len(self.entities), len(self.relations))

    @derived_from("graph")
    def denied(self) -> Facts:
        """The triples that the user has withdrawn or marked as false, other than those kept for measuring."""
        return Facts(self.graph.false_triples.get("train", NO_TRIPLES), len(self.entities), len(self.relations))

    @derived_from("graph", "journal")
    def retired(self) -> np.ndarray:
        """Entities whose facts have all been withdrawn. Since they lack every fact, they would top suggestions."""
        emptied = self.journal.emptied
        return emptied[~occurring(self.known, len(self.entities))[emptied]] if len(emptied) else emptied

    @derived_from("graph")
    def entity_labels(self) -> Labels:
        return Labels("entity", self.entities, self.graph.names, self.graph.descriptions, self.graph.aliases)

    @derived_from("graph")
    def relation_labels(self) -> Labels:
        return Labels("relation", self.relations)

    def ids(self, triples: Any) -> np.ndarray:
        """Labels, nested to any depth as (head, relation, tail), to `int32[..., 3]`."""
        labels = np.asarray(triples, dtype=object)
        if labels.shape == (0,):
            return np.zeros((0, 3), np.int32)
        if labels.shape[-1:] != (3,):
            raise UserError(f"Expected (head, relation, tail) labels, but got shape {labels.shape}.")
        for label in labels.flat:
            require(label, str, "triples", "labels as text")
        entity, relation = self.entity_labels.index, self.relation_labels.index
        rows = [(entity(h), relation(r), entity(t)) for h, r, t in labels.reshape(-1, 3)]
        return np.array(rows, np.int32).reshape(labels.shape)

    @derived_from(*_OF_THE_VECTORS, "graph.train", "rules", "text_links")
    def params(self) -> Params:
        """The argument of `score_fn` and `score_all`, on the default device."""
        return jax.device_put(self.view("score_fn"))

    def with_params(self, params: Params) -> "Model":
        """The model with `params`, which are its own after your changes, to save, evaluate or ask.

        The encoders and the second stage stay as they were.
        """
        require(params, Params, "params", "like model.params")
        self.require_vectors("with_params")
        tuned, own = (jax.tree.map(np.asarray, (each.views, each.relations)) for each in (params, self.vectors))
        if jax.tree.map(np.shape, tuned) != jax.tree.map(np.shape, own):
            raise UserError(f"`params` must have the shapes of model.params, which are {jax.tree.map(np.shape, own)}.")
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(tuned)):
            raise UserError("`params` hold NaN or infinite numbers.")
        views, relations = jax.tree.map(lambda array: array.astype(np.float32), tuned)
        return dataclasses.replace(self, tuned=views, relation_table=relations, catch_up=None)

    def with_missing_share(self, share: float | None) -> "Model":
        """The model with confidence for data that lacks this share of its true facts. With None it is estimated."""
        if self.missing_shares is None:
            raise UserError(
                "This model's confidence is an earlier release's. Run `update --retrain` once, to renew it."
            )
        return dataclasses.replace(
            self, config=dataclasses.replace(self.config, missing_share=share)
        ).with_completeness()

    def with_completeness(self) -> "Model":
        """With a fresh estimate of what all its stated facts lack. No figure that is measured on test reads that."""
        assert self.calibration
        calibration = calibrating.with_completeness(
            self.calibration, self.known_index, self.graph.kinds, self.stage_settings, self.config.missing_share
        )
        return dataclasses.replace(self, calibration=calibration)

    def require_vectors(self, wanted: str) -> None:
        if not self.has_vectors:
            raise UserError(f"{wanted} needs vectors, and --preset=instant trains none. Train without that flag.")

    @derived_from(*_OF_THE_VECTORS)
    def tables(self) -> dict[str, np.ndarray]:
        """Each view with its gaps filled as in scoring, and `fused` where the model sums them."""
        if not self.has_vectors:
            return {FUSED: aligned.zeros((len(self.entities), 2))}
        views = [(modality.name, self.own_views[modality.name]) for modality in self.encoders.modalities]
        present = {name: view.present for name, view in views}
        tables = fusion.complete({name: view.values for name, view in views}, present)
        if self.config.fusion != "sum":
            del tables[FUSED]
        if self.scorer.kind != "dot":
            blank = np.flatnonzero(~np.any(list(present.values()), axis=0))
            directions = fusion.directions([self.entities[entity] for entity in blank.tolist()], self.config.dim)
            for table in tables.values():
                table[blank] = directions
        return tables | dict(self.tuned)

    @property
    def _is_plain_sum(self) -> bool:
        """Whether the score's only table is the sum of `own_views`, with no gap to fill."""
        return self.scorer.views == [FUSED] and self.scorer.kind == "dot" and self.has_vectors and not self.tuned

    @derived_from(*_OF_THE_VECTORS)
    def vectors(self) -> Params:
        """The first stage without its rules, on the host."""
        scorer = self.scorer
        if self._is_plain_sum:
            views = [self.own_views[modality.name].values for modality in self.encoders.modalities]
            return Params({FUSED: aligned.summed(views)}, self.relation_table, scorer)
        return Params({view: self.tables[view] for view in scorer.views}, self.relation_table, scorer)

    @derived_from(*_OF_THE_VECTORS)
    def main_table(self) -> np.ndarray:
        """One vector for each entity: the fused view, or under the paper's terms the mean of the views."""
        tables = list(self.vectors.views.values())
        return tables[0] if len(tables) == 1 else np.mean(tables, axis=0)

    @property
    def paper_views(self) -> list[str]:
        """Those of SR, TR, IR, STR and SIR that this model has. A fused model is not trained to score by them."""
        if self.config.fusion == "sum":
            return []
        single = [name for name, view in SINGLE_VIEWS.items() if view in self.own_views]
        return [*single, *(name for name in MIXED_VIEWS if name in self.mix)]

    def view(self, name: str) -> Params:
        """The parameters, on the host, that score as `score_fn` does or under one of `paper_views`."""
        if name == "score_fn":
            return dataclasses.replace(self.vectors, evidence=self.evidence)
        if name in MIXED_VIEWS:
            return self.mixed(MIXED_VIEWS[name], self.mix[name])
        return self._scoring(self.tables[SINGLE_VIEWS[name]])

    def mixed(self, modality: str, share: float) -> Params:
        """Scores by the weighted mean of the structure vector, at weight `share`, and another view."""
        return self._scoring(share * self.tables[STRUCTURE] + (1 - share) * self.tables[modality])

    def _scoring(self, table: np.ndarray) -> Params:
        return Params({FUSED: table}, self.relation_table, dataclasses.replace(self.scorer, terms=(FUSED_TERM,)))

    @derived_from(*_OF_THE_GRAPH, "rules", "text_links")
    def evidence(self) -> Evidence | None:
        """The one-step rules over the training triples."""
        return self.stated(self.graph.train).evidence if self.rules else None

    @derived_from(*_OF_THE_GRAPH)
    def train_facts(self) -> Facts:
        return self.evidence.links.stated if self.evidence else self.stated(self.graph.train).facts

    @derived_from(*_OF_THE_GRAPH, "graph.names", "graph.descriptions")
    def texts(self) -> Texts:
        """For the mentions of further entities. A model that reads no text or has no rules needs none."""
        return Texts().with_more(self.graph.names, self.graph.descriptions, self.graph.trained)

    def text_links_of(self, larger: Graph) -> np.ndarray:
        """`text_links` for a graph that has further entities."""
        has_mentions = self.rules is not None and "text" in self.config.modalities
        return with_newcomers(self.text_links, self.texts, larger) if has_mentions else self.text_links

    def stated(self, facts: np.ndarray, text_links: np.ndarray | None = None, graph: Graph | None = None) -> Stated:
        """These triples as evidence, by default with the model's own mentions and entities."""
        graph, text_links = graph or self.graph, self.text_links if text_links is None else text_links
        if self.rules is None:
            return Stated(Facts(facts, len(graph.entities), len(graph.relations)), None, graph.kinds)
        links = Links(facts, text_links, len(graph.entities), len(graph.relations))
        return Stated(links.stated, Evidence(self.rules, links), graph.kinds)

    @derived_from(*_OF_THE_VECTORS)
    def likenesses(self) -> dict[str, Inputs]:
        """By space, the vectors whose cosines say how alike two entities are."""
        found = {FUSED: Inputs(self.main_table, np.ones(len(self.entities), bool))} if self.has_vectors else {}
        for name, inputs in self.inputs.items():
            if (vectors := self.encoders.modality(name).likeness(inputs)) is not None:
                found[name] = vectors
        return found

    @derived_from("encoders", "inputs")
    def numbers(self) -> dict[str, np.ndarray]:
        """By attribute, each entity's value, or NaN."""
        found: dict[str, np.ndarray] = {}
        for name, inputs in self.inputs.items():
            found |= self.encoders.modality(name).numbers(inputs)
        return found

    @property
    def number_table(self) -> np.ndarray:
        """`numbers` as `[entities, attributes]`."""
        return np.stack([*self.numbers.values()], axis=1) if self.numbers else np.zeros((len(self.entities), 0))

    @property
    def for_index(self) -> indexes.Vectors:
        content, others = None, [view.values for name, view in self.own_views.items() if name != STRUCTURE]
        if self.config.fusion == "sum" and STRUCTURE in self.own_views and others:
            content = (
                aligned.summed(others) if self._is_plain_sum else self.main_table - self.own_views[STRUCTURE].values
            )
        return indexes.Vectors(self.vectors.views, content, self.likenesses, self.captions, self.number_table)

    def _index(self, stated: Stated, mesh: Mesh) -> Index:
        return indexes.build(self.vectors, self.for_index, stated, self.mined, self.stage_settings, mesh)

    @derived_from(*_OF_THE_INDEX)
    def train_only_index(self) -> Index:
        """For answers from the training triples alone. Every figure comes from this one."""
        return self._index(Stated(self.train_facts, self.evidence, self.graph.kinds), sharding.make_mesh())

    def train_only_index_on(self, mesh: Mesh | None) -> Index:
        if mesh is None or mesh == sharding.make_mesh():
            return self.train_only_index
        return self._index(Stated(self.train_facts, self.evidence, self.graph.kinds), mesh)

    @derived_from(*_OF_THE_INDEX, "catch_up")
    def all_facts_index(self) -> Index:
        """For answers from all that the user stated, in any split."""
        if len(self.known) == len(self.graph.train):
            return self.train_only_index
        answering = dataclasses.replace(self, own_views=self._caught_up_views) if self.catch_up else self
        return answering._index(self.stated(self.known), sharding.make_mesh())

    @derived_from("own_views", "catch_up")
    def _caught_up_views(self) -> Mapping[str, Inputs]:
        if self.catch_up is None:
            return self.own_views
        (entities, changes), structure = self.catch_up, self.own_views[STRUCTURE]
        moved = Inputs(structure.values[entities] + changes, np.ones(len(entities), bool))
        return {**self.own_views, STRUCTURE: structure.overlaid(entities, moved, len(structure.present))}

    @derived_from(*_OF_THE_INDEX, "catch_up", "calibration")
    def gaps(self) -> Gaps:
        """Where the facts that `all_facts_index` lacks are."""
        estimated = self.calibration and self.calibration.completeness
        return Gaps(self.all_facts_index, estimated or Completeness.given(ASSUMED_SHARE, len(self.relations)))

    def select(self, entities: np.ndarray, caught_up: bool = False) -> "Model":
        """The vectors and inputs of just these entities, as a model with no triples, texts or second stage."""
        blank, views = [""] * len(entities), self._caught_up_views if caught_up else self.own_views
        labels = [self.entities[entity] for entity in entities.tolist()]
        return Model(
            config=self.config,
            graph=Graph(labels, self.relations, NO_TRIPLES, NO_TRIPLES, NO_TRIPLES, blank, blank),
            encoders=self.encoders,
            inputs={name: rows.select(entities) for name, rows in self.inputs.items()},
            own_views={name: rows.select(entities) for name, rows in views.items()},
            relation_table=self.relation_table,
            captions={name: rows.select(entities) for name, rows in self.captions.items()},
            tuned={name: table[entities] for name, table in self.tuned.items()},
        )

    def with_evidence(self, evidence: Evidence | None, text_links: np.ndarray) -> "Model":
        """The model with these one-step rules, whose links are those of its training triples and `text_links`."""
        changed = dataclasses.replace(self, rules=evidence.rules if evidence else None, text_links=text_links)
        vars(Model)["evidence"].give(changed, evidence)
        return changed
