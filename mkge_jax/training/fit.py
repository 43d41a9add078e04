"""From a graph and its features to a model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from mkge_jax.config import Config
from mkge_jax.embedding import views
from mkge_jax.errors import UserError
from mkge_jax.evaluation.protocol import Validation
from mkge_jax.graph import triples
from mkge_jax.graph.graph import SPLITS, Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities import vocabulary
from mkge_jax.model import trained
from mkge_jax.pretrained.identity import Identity
from mkge_jax.progress import log
from mkge_jax.rules import links, mentions
from mkge_jax.training import loop
from mkge_jax.training.checkpoint import Checkpoints
from mkge_jax.training.state import Problem


class Fitting:
    """Holds what is fixed during a run. Training sees only the entities that have a training triple.

    Args:
        features: frozen features by modality. Text without any goes to the Text-CNN.
        earlier: a model whose structure and relation vectors are the start, matched by label.
    """

    def __init__(
        self,
        config: Config,
        graph: Graph,
        features: Mapping[str, Inputs],
        identities: Mapping[str, Identity],
        earlier: trained.Model | None = None,
    ):
        self._graph, self._identities, self._trained = graph, identities, graph.trained
        self.inputs, self._words, start = dict(features), list[str](), dict[str, Any]()
        if "text" in config.modalities and "text" not in features:
            self._words, vectors = vocabulary.build(graph.texts, self._trained, config.max_words, config.word_vectors)
            self.inputs["text"] = vocabulary.encode(graph.texts, self._words, config.max_words)
            if vectors is not None:
                start["words"] = np.pad(vectors, ((1, 0), (0, 0)))
        self._config = config = self._without_empty_modalities(config)
        if earlier:
            start |= self._start_from(earlier)
        rows = slice(None) if self._trained.all() else np.flatnonzero(self._trained)
        train = graph.train.copy()
        train[:, ::2] = (np.cumsum(self._trained) - 1)[train[:, ::2]]
        own = {name: inputs.select(rows) for name, inputs in self.inputs.items()}
        words = len(self._words) + 1 if "text" in own and "text" not in features else 0
        self.problem = Problem.of(config, train, len(graph.relations), own, words, start)
        self._evidence = None
        if config.evidence:
            mentioned = mentions.of(config, graph.names, graph.descriptions, self._trained)
            self._evidence = links.fit(graph.train, len(graph.relations), mentioned, self._trained, config.evidence)

    def _without_empty_modalities(self, config: Config) -> Config:
        for name in [name for name, inputs in self.inputs.items() if not inputs.present[self._trained].any()]:
            if config.modalities == (name,):
                raise UserError(f"No entity of the training triples has any usable {name}.")
            log.warning("No entity of the training triples has any usable %s, so the model goes without.", name)
            config = dataclasses.replace(config, modalities=tuple(m for m in config.modalities if m != name))
            del self.inputs[name]
        return config

    def _start_from(self, earlier: trained.Model) -> dict[str, Any]:
        config, graph = self._config, self._graph
        if "structure" not in earlier.own_views or (earlier.config.dim, earlier.config.reciprocal) != (
            config.dim,
            config.reciprocal,
        ):
            raise UserError(
                "--init_from needs a model with structure vectors and the same --dim and --reciprocal as this run "
                f"({config.dim}, {config.reciprocal})."
            )

        entity, relation_of = earlier.entity_labels, earlier.relation_labels
        held_out = [
            (graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.triples[len(graph.train) :]
        ]
        shared = earlier.ids([(h, r, t) for h, r, t in held_out if h in entity and r in relation_of and t in entity])
        if leaked := int(triples.contains(earlier.splits["train"], shared).sum()):
            raise UserError(
                f"The model of --init_from was trained on {leaked:,} of this run's valid and test triples. "
                "Give both runs the same splits."
            )

        def matched(table: np.ndarray, old: Any, new: Any) -> np.ndarray:
            row = {label: number for number, label in enumerate(old)}
            return np.concatenate([table, np.full_like(table[:1], np.nan)])[[row.get(label, -1) for label in new]]

        table, present = earlier.own_views["structure"]
        structure = matched(np.where(present[:, None], table, np.nan), earlier.entities, graph.entities)[self._trained]
        if np.isnan(structure).all():
            raise UserError("The model of --init_from shares no entity with this graph.")
        relation = {
            name: np.concatenate(
                [matched(half, earlier.relations, graph.relations) for half in np.split(array, 1 + config.reciprocal)]
            )
            for name, array in earlier.relation_table.items()
        }
        return {"structure": structure, "relation": relation}

    def model(self, params: loop.Params) -> trained.Model:
        """Encodes every entity, the untrained ones too."""
        config, graph = self._config, self._graph
        encoders = views.Encoders({name: params[name] for name in ("words", "text", "image") if name in params}, config)
        own = {name: trained.encode(encoders, name, inputs) for name, inputs in self.inputs.items()}
        if "structure" in params:
            own["structure"] = Inputs(np.zeros((len(graph.entities), config.dim), np.float32), self._trained)
            own["structure"].values[self._trained] = params["structure"]
        return trained.Model(
            config=config,
            entities=graph.entities,
            relations=graph.relations,
            names=graph.names,
            descriptions=graph.descriptions,
            splits={split: getattr(graph, split) for split in SPLITS},
            own_views=own,
            relation_table=params["relation"],
            encoders=encoders,
            identities={name: identity for name, identity in self._identities.items() if name in own},
            vocabulary=self._words,
            evidence=self._evidence,
            mix={name: 0.5 for name, view in trained.MIXED_VIEWS.items() if {view, "structure"} <= own.keys()},
        )

    def run(
        self,
        mesh: Mesh,
        checkpoints: Checkpoints | None = None,
        on_save: Callable[[loop.History], None] = lambda history: None,
        ranker: str = "auto",
    ) -> tuple[trained.Model, loop.Outcome]:
        graph = self._graph
        if not (self._config.eval_every and len(graph.valid)):
            outcome = loop.Loop(self.problem, mesh, None, checkpoints, on_save).run()
            return self.model(outcome.params), outcome
        validation = Validation(graph.valid, graph.triples, mesh, ranker)
        outcome = loop.Loop(
            self.problem, mesh, lambda params: validation.mrr(self.model(params)), checkpoints, on_save
        ).run()
        return validation.calibrate(self.model(outcome.params)), outcome
