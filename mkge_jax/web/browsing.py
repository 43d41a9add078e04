"""What the data itself says: names, an entity's facts, and a summary. No scores are computed here."""

import collections
from collections.abc import Container, Iterable

import numpy as np

from mkge_jax.graph.graph import Graph
from mkge_jax.model.trained import Model
from mkge_jax.pretrained.choice import READY_MADE
from mkge_jax.serving import missing, thumbnails
from mkge_jax.web import schemas

_EXAMPLES, _EXAMPLES_TRIED = 24, 2000


def _qualifiers(graph: Graph) -> dict[int, str]:
    """For each entity that has a namesake, its kind if that tells them apart, and otherwise its id."""
    names = [(name or label).casefold() for label, name in zip(graph.entities, graph.names, strict=True)]
    kinds, by_name = graph.kinds or [""] * len(names), collections.Counter(names)
    shared = [entity for entity, name in enumerate(names) if by_name[name] > 1]
    by_kind = collections.Counter((names[entity], kinds[entity]) for entity in shared)
    return {e: kinds[e] if kinds[e] and by_kind[names[e], kinds[e]] == 1 else graph.entities[e] for e in shared}


class Directory:
    """It only reads once it is made, so any thread may use it."""

    def __init__(self, model: Model):
        self._model, self._facts = model, model.known_index
        self._qualifiers = _qualifiers(model.graph)
        self._by_degree = np.argsort(-self._facts.degree, kind="stable")[:_EXAMPLES_TRIED].tolist()
        self._kinds = sorted(set(model.graph.kinds) - {""})

    def _named(self, entity: int) -> schemas.Named:
        graph = self._model.graph
        return schemas.Named(
            entity=graph.entities[entity],
            name=graph.names[entity],
            description=graph.descriptions[entity],
            kind=graph.kinds[entity] if graph.kinds else "",
            fact_count=int(self._facts.degree[entity]),
            qualifier=self._qualifiers.get(entity, ""),
        )

    def entities(self, labels: Iterable[str]) -> list[schemas.Named | None]:
        known = self._model.entity_labels
        return [self._named(known.index(label)) if label in known else None for label in labels]

    def names(self, text: str, shown: slice) -> tuple[list[schemas.Named], int]:
        """Some of the entities whose names hold a text, and how many there are."""
        found = self._model.entity_labels.search(text)
        return [self._named(entity) for entity in found[shown]], len(found)

    def _group(self, entity: int, role: int, shown: slice) -> schemas.FactGroup:
        _, others = self._facts.answers(np.array([entity]), np.array([role])).pairs()
        is_tail, relation = divmod(role, self._facts.relations)
        return schemas.FactGroup(
            relation=self._model.relations[relation],
            is_head=not is_tail,
            count=len(others),
            others=[self._named(other) for other in others[shown].tolist()],
        )

    def facts(self, label: str, relation: str, is_head: bool, shown: slice) -> schemas.FactGroup:
        role = self._model.relation_labels.find(relation) + (not is_head) * self._facts.relations
        return self._group(self._model.entity_labels.find(label), role, shown)

    def entity(self, label: str, per_relation: int) -> schemas.EntityFacts:
        graph, entity = self._model.graph, self._model.entity_labels.find(label)
        roles, _ = self._facts.answers(np.full(self._facts.roles, entity), np.arange(self._facts.roles)).pairs()
        attributes = graph.attributes
        rows = np.flatnonzero(attributes.entity == entity)
        return schemas.EntityFacts(
            **vars(self._named(entity)),
            numbers={attributes.names[attributes.attribute[row]]: float(attributes.value[row]) for row in rows},
            facts=[self._group(entity, role, slice(per_relation)) for role in sorted(set(roles.tolist()))],
        )

    def summary(self, name: str, edition: int, pictured: Container[str]) -> schemas.Summary:
        """Its examples are the entities with the most facts, and first those whose thumbnail's key is in `pictured`."""
        model = self._model
        examples = sorted(self._by_degree, key=lambda entity: thumbnails.key(model.entities[entity]) not in pictured)
        ready_made = {modality for modality, encoder in model.identities.items() if encoder.name == READY_MADE}
        readable = model.inputs.keys() - ready_made
        return schemas.Summary(
            name=name,
            edition=edition,
            entities=len(model.entities),
            facts=len(model.known),
            relations=list(model.relations),
            kinds=self._kinds,
            attributes=list(model.graph.attributes.names),
            has_confidence=model.calibration is not None,
            worth_a_look=0 if model.calibration is None else missing.WORTH_A_LOOK,
            has_thumbnails=bool(pictured),
            reads_text="text" in readable or bool(model.captions),
            reads_pictures="image" in readable,
            examples=[self._named(entity) for entity in examples[:_EXAMPLES]],
        )
