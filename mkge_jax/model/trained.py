"""A trained model: everything needed to answer, with or without the data."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mkge_jax.backend import jax
from mkge_jax.config import Config
from mkge_jax.embedding import fusion
from mkge_jax.embedding.fusion import FUSED
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import FUSED_TERM, Scorer
from mkge_jax.errors import UserError, require
from mkge_jax.graph.facts import Facts
from mkge_jax.graph.graph import SPLITS, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Labels
from mkge_jax.graph.triples import occurring
from mkge_jax.modalities.encoders import Encoders
from mkge_jax.model.journal import Journal
from mkge_jax.pretrained.identity import Identity
from mkge_jax.reranking import likeness
from mkge_jax.reranking.answerer import Answerer, Knowledge
from mkge_jax.reranking.confidence import Calibration
from mkge_jax.reranking.stage import SecondStage
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import NO_LINKS, Links
from mkge_jax.rules.one_step import OneStepRules
from mkge_jax.settings import STRUCTURE

SINGLE_VIEWS = {"SR": STRUCTURE, "TR": "text", "IR": "image"}
MIXED_VIEWS = {"STR": "text", "SIR": "image"}
"""The views of the paper's tables."""
_AFTER_THE_VECTORS = {"captions", "mix", "rules", "text_links", "stage", "calibration", "journal", "workdir"}
_OF_THE_VECTORS = ("vectors", "tables", "main_table", "likenesses", "numbers", "known", "known_index")
"""Fields that are set once the vectors are trained, and cached properties that do not depend on those."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """
    Attributes:
        graph: the data, less its picture files and features.
        inputs: what each modality other than structure read of the entities.
        captions: the entities' names, in the space of each modality whose encoder has a tower for text.
        own_views: each modality's vectors, zero for an entity that lacks it.
        mix: the structure vector's weight in STR and SIR.
        tuned: tables from `with_params`, which take the place of those made from `own_views`.
        text_links: the mentions between entities, from `links.from_mentions`.
        calibration: what gives answers a confidence. A run without validation has none.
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
    stage: SecondStage | None = None
    calibration: Calibration | None = None
    journal: Journal = Journal()
    workdir: str = ""

    def __repr__(self) -> str:
        name = self.scorer.interaction.name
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

    @functools.cached_property
    def known(self) -> np.ndarray:
        """Every fact of the data."""
        return self.graph.triples

    @functools.cached_property
    def known_index(self) -> Facts:
        return Facts(self.known, len(self.entities), len(self.relations))

    @functools.cached_property
    def entity_labels(self) -> Labels:
        return Labels("entity", self.entities, self.graph.names, self.graph.descriptions)

    @functools.cached_property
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

    @functools.cached_property
    def params(self) -> Params:
        """The argument of `score_fn` and `score_all`, on the default device."""
        return jax.device_put(self.view("score_fn"))

    def with_params(self, params: Params) -> "Model":
        """The model with `params`, which are its own after your changes, to save, evaluate or ask.

        The encoders and the second stage stay as they were.
        """
        require(params, Params, "params", "like model.params")
        tuned, own = (jax.tree.map(np.asarray, (each.views, each.relations)) for each in (params, self.vectors))
        if jax.tree.map(np.shape, tuned) != jax.tree.map(np.shape, own):
            raise UserError(f"`params` must have the shapes of model.params, which are {jax.tree.map(np.shape, own)}.")
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(tuned)):
            raise UserError("`params` hold NaN or infinite numbers.")
        views, relations = jax.tree.map(lambda array: array.astype(np.float32), tuned)
        return dataclasses.replace(self, tuned=views, relation_table=relations)

    @functools.cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """Each view with its gaps filled as in scoring, and `fused` where the model sums them."""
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
        return self.scorer.views == [FUSED] and self.scorer.kind == "dot" and not self.tuned

    @functools.cached_property
    def vectors(self) -> Params:
        """The first stage without its rules, on the host."""
        scorer = self.scorer
        if self._is_plain_sum:
            views = [self.own_views[modality.name].values for modality in self.encoders.modalities]
            return Params({FUSED: sum(views[1:], views[0])}, self.relation_table, scorer)
        return Params({view: self.tables[view] for view in scorer.views}, self.relation_table, scorer)

    @functools.cached_property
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

    @functools.cached_property
    def evidence(self) -> Evidence | None:
        """The one-step rules over the training triples."""
        return self._evidence_of(self.graph.train)

    def _evidence_of(self, stated: np.ndarray) -> Evidence | None:
        if self.rules is None:
            return None
        return Evidence(self.rules, Links(stated, self.text_links, len(self.entities), len(self.relations)))

    @functools.cached_property
    def likenesses(self) -> dict[str, Inputs]:
        """By space, the vectors whose cosines say how alike two entities are."""
        found = {FUSED: Inputs(self.main_table, np.ones(len(self.entities), bool))}
        for name, inputs in self.inputs.items():
            if (vectors := self.encoders.modality(name).likeness(inputs)) is not None:
                found[name] = vectors
        return found

    @functools.cached_property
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

    def _content(self) -> np.ndarray | None:
        """The fused vectors less their structure, if they have both."""
        others = [view.values for name, view in self.own_views.items() if name != STRUCTURE]
        if self.config.fusion != "sum" or STRUCTURE not in self.own_views or not others:
            return None
        return sum(others[1:], others[0]) if self._is_plain_sum else self.main_table - self.own_views[STRUCTURE].values

    def knowledge(self, stated: np.ndarray, stage: SecondStage | None) -> Knowledge:
        is_new = ~occurring(stated, len(self.entities))
        spaces = likeness.spaces(stage.bases, self.likenesses, self.captions, is_new) if stage else {}
        content = self._content() if stage else None
        return Knowledge(stated, self.graph.kinds, spaces, content, self.number_table, self.likenesses if stage else {})

    @functools.cached_property
    def measured(self) -> Answerer:
        """Answers from the training triples alone. Every figure comes from this one."""
        return Answerer(self.view("score_fn"), self.knowledge(self.graph.train, self.stage), self.stage)

    @functools.cached_property
    def answering(self) -> Answerer:
        """Answers from all that the user stated, which includes the triples that we held out ourselves."""
        held_out = [self.splits[split] for split in self.graph.held_out]
        if not sum(map(len, held_out)):
            return self.measured
        stated = np.concatenate([self.graph.train, *held_out])
        params = dataclasses.replace(self.vectors, evidence=self._evidence_of(stated))
        return Answerer(params, self.knowledge(stated, self.stage), self.stage)

    @functools.cached_property
    def denied(self) -> Facts:
        """The triples that the user has withdrawn or marked as false, other than those kept for measuring."""
        false = self.graph.false_triples.get("train", np.zeros((0, 3), np.int32))
        return Facts(false, len(self.entities), len(self.relations))

    @functools.cached_property
    def retired(self) -> np.ndarray:
        """Entities whose facts have all been withdrawn. Since they lack every fact, they would top suggestions."""
        emptied = self.journal.emptied
        return emptied[~occurring(self.known, len(self.entities))[emptied]] if len(emptied) else emptied

    def but(self, **changes: Any) -> "Model":
        """`dataclasses.replace`, which spares computing again the tables that the changes leave as they are."""
        changed = dataclasses.replace(self, **changes)
        if changes.keys() <= _AFTER_THE_VECTORS:
            kept = _OF_THE_VECTORS if changes.keys() & {"rules", "text_links"} else (*_OF_THE_VECTORS, "evidence")
            vars(changed).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return changed

    def with_evidence(self, evidence: Evidence | None, text_links: np.ndarray) -> "Model":
        """The model with these one-step rules, whose links are those of its training triples and `text_links`."""
        changed = self.but(rules=evidence and evidence.rules, text_links=text_links)
        vars(changed)["evidence"] = evidence
        return changed
