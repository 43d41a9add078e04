"""The modelling constants of the rules and the second stage. A model stores those that it was made with."""

import dataclasses
from typing import Any, NamedTuple


class StepLimits(NamedTuple):
    """For one step of one walk: paths extended, types of link tried at each, links of a type, and links in all."""

    paths: int
    types: int
    links_of_type: int
    links: int


@dataclasses.dataclass(frozen=True)
class StageSettings:
    # Mining one-step rules.
    rule_pseudo_failures: float = 5.0
    """Added to the tries of every type of link."""
    rule_pooling: float = 4.0
    """How many tries a type's overall rate is worth to each of its degree buckets."""
    rule_discount: float = 0.8
    """Taken from the hits, so that one lucky hit makes no rule."""
    links_per_anchor: int = 512
    """The links of one anchor that are counted, so that a hub neither drowns the others nor takes all the time."""
    queries_per_anchor: int = 8

    # Mining and walking path rules.
    steps: tuple[StepLimits, ...] = (
        StepLimits(1, 256, 64, 192),
        StepLimits(96, 32, 128, 768),
        StepLimits(96, 16, 64, 512),
    )
    no_rule_promise: float = 0.002
    """The priority of a path that fits no rule. It still shows that its ends share a neighbour."""
    path_pseudo_failures: float = 3.0
    least_path_confidence: float = 0.002
    path_rules_per_role: int = 2000

    # Likeness.
    space_width: int = 128
    """The principal axes that a space keeps; `shared_space_width` is for one that pictures and names share."""
    shared_space_width: int = 384
    peers: int = 16
    """How many of a candidate's holders, and of an anchor's known answers, are compared."""
    vote_sharpness: float = 10.0
    ridge_penalty: float = 0.3
    ridge_width: int = 768
    ridge_holders: int = 512

    # Collaborative filtering.
    terms_per_entity: int = 32
    holders_per_term: int = 128
    voters: int = 48
    """The anchor's nearest entities that have the role, and as many of its known answers."""
    answers_per_voter: int = 16
    rules_per_term: int = 24

    # The prior, by which the shortlist is picked.
    shortlist: int = 100
    shortlist_without_stage: int = 16
    rule_weight: float = 1.4
    neighbour_weight: float = 0.3
    """What a vote or a rule with a constant is worth, beside the confidence of another rule."""
    popularity_weight: float = 0.05
    """The same for an answer's share of the relation's facts."""
    quota_weight: float = 1.0
    """The weight of the penalty for a candidate that has its answer, in a role where few entities have a second."""
    lift_weight: float = 3.0
    """The weight of the penalty for a candidate whose other roles seldom go with this one."""
    pull: float = 2.5
    """The weight of a candidate's cosine with the anchor; `pull_across` is for a picture's with a name."""
    pull_across: float = 3.0
    pull_across_if_new: float = 20.0
    newcomer_offset: float = 1.5
    """Added for an entity without facts, less the log of how far they exceed `newcomer_share` of the others."""
    newcomer_share: float = 0.15
    newcomer_ceiling: float = 0.0
    """The most that such an entity gains. A benchmark lists one only if valid or test names it, so a gain is a leak."""

    # The verdict on the shortlist.
    misfit_lift: float = 0.2
    """An entity is a misfit for a role if entities like it have the role less than this times as often as chance."""
    misfit_penalty: float = 6.0
    likely_rule: float = 0.5
    """From this confidence on, a rule that validation has no example of cannot be overruled by the networks."""
    floor_power: float = 3.0
    """Such a rule's candidates keep a probability of its confidence to this power."""
    rule_pseudo_hits: float = 5.0
    """How many suggestions on validation a rule's confidence among the training triples is worth."""

    # Fine-tuning the networks.
    learning_rate: float = 4e-3
    weight_decay: float = 0.25
    """It draws the weights back to the pre-trained ones."""
    averaging: float = 0.99
    newcomer_weight: float = 0.25
    """What an answer counts for that was made a new entity. It lacks all its triples, and a real one may lack few."""
    epochs: int = 8
    most_triples: int = 20_000
    triples_per_query: int = 50
    least_examples: int = 200

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "StageSettings":
        steps = tuple(StepLimits(*limits) for limits in stored["steps"])
        return dataclasses.replace(cls(**stored), steps=steps)


DEFAULT = StageSettings()
