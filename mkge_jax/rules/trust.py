"""How far a one-step rule can be trusted when validation has no example of it."""

import numpy as np

from mkge_jax.graph import triples
from mkge_jax.graph.facts import Facts
from mkge_jax.rules import one_step
from mkge_jax.rules.evidence import Evidence
from mkge_jax.rules.links import DEGREE_BUCKETS, type_of
from mkge_jax.stage_settings import StageSettings

_WORTH_OVERRULING = 0.02


def unconfirmed(evidence: Evidence, valid: np.ndarray, settings: StageSettings, least: float = 0.0) -> np.ndarray:
    """For each rule, 0 if validation has an example of it, and otherwise the share of its confidence that is left.

    The more suggestions validation denies, the less that is.

    Args:
        least: rules below this confidence get 0 too. By default those are the rules that are not likely.
    """
    links, rules = evidence.links, evidence.rules
    role, link_class = rules.roles_and_classes()
    trust, link_type = np.zeros(len(role), np.float32), type_of(link_class)
    hidden = Facts(valid, links.facts.entities, links.facts.relations)
    is_likely = (rules.confidence.max(1) >= (least or settings.likely_rule)) & (link_type != role)
    wanted = np.flatnonzero(np.isin(type_of(links.link_class), link_type[is_likely], kind="table"))
    anchors, wanted_type = links.anchors()[wanted], type_of(links.link_class[wanted])
    by_type = {int(wanted_type[rows[0]]): rows for rows in triples.groups(wanted_type)}
    for first in triples.numbered(one_step.key(role, link_type * DEGREE_BUCKETS)[is_likely])[0].tolist():
        of_type = np.flatnonzero((rules.keys >= first) & (rules.keys < first + DEGREE_BUCKETS))
        rows = by_type.get(int(link_type[of_type[0]]), np.zeros(0, int))
        suggested = anchors[rows], role[of_type[0]], links.other[wanted[rows]]
        if not hidden.contains(*suggested).any():
            denied = np.sum(~links.stated.contains(*suggested))
            trust[of_type] = settings.rule_pseudo_hits / (settings.rule_pseudo_hits + denied)
    return trust


def overruled(evidence: Evidence, valid: np.ndarray, settings: StageSettings) -> Evidence:
    """For `--trust_split`: the rules with just the confidence that validation leaves them."""
    rules, left = evidence.rules, unconfirmed(evidence, valid, settings, least=_WORTH_OVERRULING)
    confidence = np.where(left[:, None] > 0, rules.confidence * left[:, None], rules.confidence)
    bonus = rules.weight * one_step.confidence_to_score(confidence)
    return Evidence(rules._replace(confidence=confidence, bonus=bonus), evidence.links)
