"""Which relations suit an entity, going by its kind and by the relations that it has."""

import numpy as np

from mkge_jax.reranking.index import Index

_LEAST_SHARE, _AMPLE_SHARE, _OF_CHANCE = 0.005, 0.02, 0.75


def is_possible(index: Index, entities: np.ndarray, roles: np.ndarray) -> np.ndarray:
    """Whether any entity that is at all like each of these has an answer in its role."""
    return _shares(index, entities, roles) > 0


def suits(index: Index, entities: np.ndarray, roles: np.ndarray) -> np.ndarray:
    """Whether entities like each of these have the role often, or for a rare one about as often as any entity does."""
    by_chance = index.facts.holders[roles] / max(np.count_nonzero(index.facts.degree), 1)
    return _shares(index, entities, roles) > np.clip(_OF_CHANCE * by_chance, _LEAST_SHARE, _AMPLE_SHARE)


def _shares(index: Index, entities: np.ndarray, roles: np.ndarray) -> np.ndarray:
    """It is 1 for an entity that has the role, and for one of which nothing is known."""
    if not len(entities):
        return np.zeros(0)
    affinity = index.affinities.at(roles, entities)
    is_blank = (index.facts.degree[entities] == 0) & (affinity.lift == 0)
    return np.where(is_blank | (index.facts.answers(entities, roles).count > 0), 1, affinity.share)
