"""From a graph and its inputs to the first stage of a model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.sharding import Mesh

from mkge_jax import parallel, sharding
from mkge_jax.config import Config
from mkge_jax.embedding.score import Params
from mkge_jax.embedding.scorer import Scorer
from mkge_jax.errors import UserError
from mkge_jax.evaluation.validation import Validation
from mkge_jax.graph.graph import Graph
from mkge_jax.graph.inputs import Inputs
from mkge_jax.modalities.encoders import Encoders
from mkge_jax.modalities.protocol import Modality, Weights
from mkge_jax.model.trained import MIXED_VIEWS, Model
from mkge_jax.progress import log
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.paths import PathRules
from mkge_jax.settings import STRUCTURE
from mkge_jax.training import loop, memory, stages, tables, warm_start
from mkge_jax.training.state import RELATION, Data, Problem

if TYPE_CHECKING:
    from mkge_jax.training.checkpoint import Checkpoints


class Fitting:
    """Holds what is fixed during a run. Training sees only the entities that have a training triple.

    Args:
        inputs: each modality, with what it prepared for the graph's entities.
        earlier: a model whose parameters are the start, matched by label.

    Attributes:
        path_rules: waits for the second stage's rules, which need no vectors and so are mined during `run`.
    """

    path_rules: Callable[[], PathRules | None]

    def __init__(self, config: Config, graph: Graph, inputs: Mapping[Modality, Inputs], earlier: Model | None = None):
        trained = graph.trained
        self._graph = dataclasses.replace(graph, pictures={}, features={}, shipped_features=None)
        self.inputs, self._earlier = _usable(inputs, trained), earlier
        names = [modality.name for modality in self.inputs]
        kept = [chosen for chosen, name in zip(config.modalities, config.modality_names, strict=True) if name in names]
        self.config = dataclasses.replace(config, modalities=tuple(kept))
        self.path_rules = lambda: None

    @functools.cached_property
    def problem(self) -> Problem:
        config, graph, trained = self.config, self._graph, self._graph.trained
        rows = slice(None) if trained.all() else np.flatnonzero(trained)
        train = graph.train.copy()
        train[:, ::2] = (np.cumsum(trained) - 1)[train[:, ::2]]
        own = {modality: inputs.select(rows) for modality, inputs in self.inputs.items()}
        problem = Problem.of(config, train, len(graph.relations), own)
        if not self._earlier:
            return problem
        return dataclasses.replace(problem, start=warm_start.values(self._earlier, config, graph, problem))

    def model(self, params: Weights) -> Model:
        """A model of vectors alone. It encodes every entity, the untrained ones too."""
        config = self.config
        everything = Encoders(params, tuple(self.inputs), config.dim, config.unit_ball)
        views = {modality.name: everything.encode(modality.name, inputs) for modality, inputs in self.inputs.items()}
        kept: dict[str, Any] = {name: tree for name, tree in params.items() if name not in (STRUCTURE, RELATION)}
        mixed = [name for name, view in MIXED_VIEWS.items() if {view, STRUCTURE} <= views.keys()]
        return Model(
            config=config,
            graph=self._graph,
            encoders=dataclasses.replace(everything, params=kept),
            inputs={modality.name: inputs for modality, inputs in self.inputs.items() if modality.name != STRUCTURE},
            own_views=views,
            relation_table=params[RELATION],
            mix=dict.fromkeys(mixed if config.fusion == "terms" else [], 0.5),
        )

    def run(
        self,
        mesh: Mesh,
        checkpoints: "Checkpoints | None" = None,
        on_save: Callable[[loop.History], None] = lambda history: None,
        ranker: str = "auto",
    ) -> tuple[Model, loop.Outcome]:
        """Trains, and gives the model with its one-step rules: all that `score_fn` needs."""
        config, graph = self.config, self._graph
        if config.preset == "instant":
            return stages.without_vectors(config, graph, self.inputs), loop.Outcome({}, loop.History())
        memory.check(config, self.problem, len(graph.entities), mesh)
        is_validated = config.eval_every and len(graph.valid)
        validation = Validation(graph.valid, stages.fitting_triples(graph), mesh, ranker) if is_validated else None
        # The host mines the rules while the step is compiled and the first epochs run.
        rules = parallel.meanwhile(self._rules)
        self.path_rules = parallel.meanwhile(lambda: self._path_rules(rules()[1]))
        validate = self._validator(validation, mesh, lambda: rules()[1]) if validation else None
        outcome = loop.Loop(self.problem, config, mesh, validate, checkpoints, on_save).run()
        text_links, evidence = rules()
        model = self.model(outcome.params)
        if validation:
            model = dataclasses.replace(model, mix=validation.mix(model))
            evidence = evidence and validation.weighed(model.vectors, evidence)
        return model.with_evidence(evidence, text_links), outcome

    def _rules(self) -> tuple[np.ndarray, Evidence | None]:
        text_links = stages.text_links(self.config, self._graph)
        return text_links, stages.one_step_rules(self.config, self._graph, text_links)

    def _path_rules(self, evidence: Evidence | None) -> PathRules | None:
        return stages.path_rules(self._graph, evidence) if evidence and self.config.rerank else None

    def _validator(
        self, validation: Validation, mesh: Mesh, evidence: Callable[[], Evidence | None]
    ) -> Callable[[Weights, Data], float]:
        graph, inputs = self._graph, {modality.name: own for modality, own in self.inputs.items()}
        on_host = tables.Others.of(self.problem, inputs, graph.trained, graph.entities, mesh.size)
        others = sharding.place(on_host, mesh, sharding.ROWS)
        encode = tables.build(self.problem, mesh, len(graph.entities))

        def validate(params: Weights, data: Data) -> float:
            vectors = Params(encode(params, data.inputs, others), params[RELATION], Scorer.of(self.config), evidence())
            return validation.mrr(vectors, len(graph.entities))

        return validate


def _usable(inputs: Mapping[Modality, Inputs], trained: np.ndarray) -> dict[Modality, Inputs]:
    usable = {modality: own for modality, own in inputs.items() if own.present[trained].any()}
    for modality in [modality for modality in inputs if modality not in usable]:
        if not usable:
            raise UserError(f"No entity of the training triples has any usable {modality.name}.")
        log.warning("No entity of the training triples has any usable %s, so the model goes without.", modality.name)
    return usable
