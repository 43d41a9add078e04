"""A trained model: everything needed to answer, with or without the data."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mkge_jax import sharding
from mkge_jax.config import Config
from mkge_jax.embedding import views
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import FUSED, Scorer, Term
from mkge_jax.errors import UserError
from mkge_jax.graph import triples
from mkge_jax.graph.inputs import Inputs
from mkge_jax.graph.labels import Labels
from mkge_jax.pretrained.identity import Identity
from mkge_jax.rules.evidence import Evidence

SINGLE_VIEWS = {"SR": "structure", "TR": "text", "IR": "image"}
MIXED_VIEWS = {"STR": "text", "SIR": "image"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """
    Attributes:
        entities: the labels, in id order; `relations` likewise.
        splits: the train, valid and test triples.
        own_views: each modality's vectors, zero for an entity that lacks it.
        identities: the frozen encoder of each modality that has one.
        vocabulary: the Text-CNN's words; word `i` has id `i + 1`.
        mix: the structure vector's weight in STR and SIR.
        added: how many entities, at the end, were added after training.
        added_inputs: what the encoders read of those, kept so that further training can encode them again.
    """

    config: Config
    entities: Sequence[str]
    relations: Sequence[str]
    names: Sequence[str]
    descriptions: Sequence[str]
    splits: Mapping[str, np.ndarray]
    own_views: Mapping[str, Inputs]
    relation_table: dict[str, np.ndarray]
    encoders: views.Encoders
    identities: Mapping[str, Identity]
    vocabulary: Sequence[str]
    evidence: Evidence | None
    mix: Mapping[str, float]
    added: int = 0
    added_inputs: Mapping[str, Inputs] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Model({self.config.interaction}, {len(self.entities):,} entities, {len(self.relations):,} relations)"

    @functools.cached_property
    def params(self) -> Params:
        """The argument of `score_fn`, on the default device."""
        return jax.device_put(self.view("default"))

    @functools.cached_property
    def known(self) -> np.ndarray:
        """Every fact of the data."""
        return np.concatenate(list(self.splits.values()))

    @functools.cached_property
    def trained(self) -> np.ndarray:
        """`bool[entities]`: whether the entity occurs in a training triple."""
        return triples.occurring(self.splits["train"], len(self.entities))

    @functools.cached_property
    def entity_labels(self) -> Labels:
        return Labels("entity", self.entities, self.names, self.descriptions)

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
        entity, relation = self.entity_labels.index, self.relation_labels.index
        rows = [(entity(h), relation(r), entity(t)) for h, r, t in labels.reshape(-1, 3)]
        return np.array(rows, np.int32).reshape(labels.shape)

    @functools.cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """Each view with its gaps filled as in scoring, and `fused` where the model sums them."""
        own = {name: view.values for name, view in self.own_views.items()}
        present = {name: view.present for name, view in self.own_views.items()}
        tables = views.complete(own, present)
        if self.config.fusion != "sum":
            del tables[FUSED]
        if Scorer.of(self.config).kind != "dot":
            # By distance the origin is near everything. An entity with no view gets an arbitrary direction.
            for entity in np.flatnonzero(~np.any(list(present.values()), axis=0)).tolist():
                vector = np.random.default_rng(zlib.crc32(self.entities[entity].encode())).normal(size=self.config.dim)
                for table in tables.values():
                    table[entity] = vector / np.linalg.norm(vector)
        return tables

    @property
    def main_table(self) -> np.ndarray:
        """One vector for each entity: the fused view, or under the paper's terms the mean of the views."""
        return self.tables[FUSED] if FUSED in self.tables else np.mean(list(self.tables.values()), axis=0)

    @property
    def view_names(self) -> list[str]:
        """`default`, and those of SR, TR, IR, STR and SIR that this model has."""
        single = [name for name, view in SINGLE_VIEWS.items() if view in self.own_views]
        return ["default", *single, *(name for name in MIXED_VIEWS if name in self.mix)]

    def view(self, name: str) -> Params:
        """The parameters, on the host, that score under one of `view_names`."""
        scorer = Scorer.of(self.config)
        if name == "default":
            return Params(
                {view: self.tables[view] for view in scorer.views}, self.relation_table, scorer, self.evidence
            )
        if name in MIXED_VIEWS:
            return self.mixed(MIXED_VIEWS[name], self.mix[name])
        return self._scoring(self.tables[SINGLE_VIEWS[name]])

    def mixed(self, modality: str, share: float) -> Params:
        """Scores by the weighted mean of the structure vector, at weight `share`, and another view."""
        return self._scoring(share * self.tables["structure"] + (1 - share) * self.tables[modality])

    def _scoring(self, table: np.ndarray) -> Params:
        scorer = dataclasses.replace(Scorer.of(self.config), terms=(Term(FUSED, FUSED, 1.0),))
        return Params({FUSED: table}, self.relation_table, scorer)


_ENCODE = {"text": jax.jit(views.encode_text), "image": jax.jit(views.project_images)}


def encode(encoders: views.Encoders, modality: str, inputs: Inputs) -> Inputs:
    """The view of every entity that has this modality, a bounded number at a time."""
    rows = np.flatnonzero(inputs.present)
    result = np.zeros((len(inputs.present), encoders.config.dim), np.float32)
    size = min(1024, 1 << len(rows).bit_length())
    on_device = jax.device_put(encoders)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        with jax.default_matmul_precision("highest"):
            result[part] = np.asarray(_ENCODE[modality](on_device, sharding.pad_rows(inputs.values[part], size)))[
                : len(part)
            ]
    return Inputs(result, inputs.present)
