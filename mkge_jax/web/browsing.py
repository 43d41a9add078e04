"""What the data itself says: names, an entity's facts, and a summary. No scores are computed here."""

import heapq
from collections.abc import Container

import numpy as np

from mkge_jax.model.trained import Model
from mkge_jax.pretrained.choice import READY_MADE
from mkge_jax.serving import thumbnails
from mkge_jax.web import schemas

_EXAMPLES, _EXAMPLES_TRIED = 24, 2000


class Directory:
    """It only reads once it is made, so any thread may use it."""

    def __init__(self, model: Model):
        self._model, self._facts = model, model.known_index
        self._lowered = [
            (name or label).casefold() for label, name in zip(model.entities, model.graph.names, strict=True)
        ]
        self._by_degree = np.argsort(-self._facts.degree, kind="stable")[:_EXAMPLES_TRIED].tolist()
        self._kinds = sorted(set(model.graph.kinds) - {""})

    def _named(self, entity: int) -> schemas.Named:
        graph = self._model.graph
        return schemas.Named(
            entity=graph.entities[entity], name=graph.names[entity], description=graph.descriptions[entity]
        )

    def names(self, text: str, top_k: int) -> list[schemas.Named]:
        """The entities that `text` names, and then those whose names hold it, the earliest and shortest first."""
        wanted = text.strip().casefold()
        holding = (entity for entity, name in enumerate(self._lowered) if wanted in name)
        partial = heapq.nsmallest(
            top_k, holding, key=lambda entity: (self._lowered[entity].index(wanted), len(self._lowered[entity]))
        )
        found = dict.fromkeys([*self._model.entity_labels.matches(text), *partial])
        return [self._named(entity) for entity in list(found)[:top_k]]

    def entity(self, label: str, per_relation: int) -> schemas.EntityFacts:
        graph, entity = self._model.graph, self._model.entity_labels.find(label)
        roles, others = self._facts.answers(np.full(self._facts.roles, entity), np.arange(self._facts.roles)).pairs()
        groups = []
        for role in sorted(set(roles.tolist())):
            own, (is_tail, relation) = others[roles == role], divmod(role, len(graph.relations))
            shown = [self._named(other) for other in own[:per_relation].tolist()]
            groups.append(
                schemas.FactGroup(relation=graph.relations[relation], is_head=not is_tail, count=len(own), others=shown)
            )
        attributes = graph.attributes
        rows = np.flatnonzero(attributes.entity == entity)
        return schemas.EntityFacts(
            **vars(self._named(entity)),
            kind=graph.kinds[entity] if graph.kinds else "",
            numbers={attributes.names[attributes.attribute[row]]: float(attributes.value[row]) for row in rows},
            facts=groups,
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
            has_thumbnails=bool(pictured),
            reads_text="text" in readable or bool(model.captions),
            reads_pictures="image" in readable,
            examples=[self._named(entity) for entity in examples[:_EXAMPLES]],
        )
