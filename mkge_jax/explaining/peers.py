"""Clues from entities that are like one end of a triple in their facts, and from how the relation is used."""

from collections.abc import Hashable, Iterator

import numpy as np

from mkge_jax.explaining import links, wording
from mkge_jax.explaining.paths import DIRECT
from mkge_jax.explaining.reason import Clue, Count, Phrase
from mkge_jax.explaining.sources import Side, Sources
from mkge_jax.graph import triples

_MEMBERS, _SHARERS, _FACTS_TOLD = 1000, 5, 3
_LEAST_COMMON, _COMMON_DISCOUNT = 0.02, 0.5
_SELDOM, _LEAST_CASES = 0.1, 5


def by_one_fact(sources: Sources, side: Side) -> Iterator[Clue]:
    """The others that have one of the anchor's facts, and how many of them have the answer."""
    facts, (anchor, _, answer), peers = sources.facts, side, sources.peers(side)
    roles, others = links.some_facts(facts, anchor)
    if not len(peers) or not len(roles):
        return
    members = facts.answers(others, facts.opposite(roles))
    if len(peers) <= _MEMBERS:
        hits, cases = facts.contains(peers, roles[:, None], others[:, None]).sum(1), members.count - 1
    else:
        fact, _, member = members.spread(_MEMBERS)
        fact, member = fact[member != anchor], member[member != anchor]
        hits = np.bincount(fact[sources.have_answer(member, side)], minlength=len(roles))
        cases = np.bincount(fact, minlength=len(roles))
    counts = map(Count, hits.tolist(), cases.tolist(), (cases < members.count - 1).tolist())
    telling = [(row, count) for row, count in enumerate(counts) if count.cases > 1 and sources.beats_usual(side, count)]
    for row, count in sorted(telling, key=lambda pair: -pair[1].least_share(len(roles)))[:_FACTS_TOLD]:
        link, other = int(roles[row]), int(others[row])
        phrase = _shared_fact(sources, side, link, other, int(members.count[row]) - 1, count)
        rests_on: Hashable = DIRECT if other == answer else other
        yield Clue("shared_fact", phrase, count, count.least_share(len(roles)), frozenset([rests_on]))


def _shared_fact(sources: Sources, side: Side, role: int, other: int, sharers: int, count: Count) -> Phrase:
    """The anchor has `other` in this role, and so do as many `sharers`."""
    fact, cases = sources.wording.fact, f"a sample of {count.cases:,} of " if count.sampled else ""
    if role == side.role >= sources.facts.relations:  # Two heads have tails in common.
        theirs = f" shares {count.hits:,} of {cases}the {sharers:,} other {sources.wording.relation(role)} facts of "
        return [*fact([side.anchor], role, [other]), ". ", side.answer, theirs, other, "."]
    having = f"{count.hits:,} of {cases}those {sharers:,}"
    if count.hits == sharers:
        having = "both of those" if sharers == 2 else f"all {sharers:,} of those"
    shared = fact([side.anchor, f" and {sharers:,} others"], role, [other])
    return [*shared, ". ", *wording.capitalised(fact([having], side.role, [side.answer])), "."]


def by_many_facts(sources: Sources, side: Side) -> Iterator[Clue]:
    """The few entities that have the most facts in common with the anchor."""
    facts, (roles, others) = sources.facts, links.some_facts(sources.facts, side.anchor)
    if len(roles) < 2 or not len(sources.peers(side)):
        return
    members = facts.answers(others, facts.opposite(roles))
    _, _, member = members.spread(2 * _MEMBERS)
    sampled = len(member) < members.count.sum() or len(roles) < facts.degree[side.anchor]
    member = np.sort(member[(member != side.anchor) & (member != side.answer)])
    first = triples.run_starts(member)
    member, shared = member[first], np.diff(first, append=len(member))
    least = max(int(np.sort(shared)[-_SHARERS:].min(initial=len(roles))), 2)
    closest = member[triples.top(np.where(shared >= least, shared, -np.inf), len(member) + 1)]
    cases: Phrase = ["entities that share ", f"{least:,} or more facts with ", side.anchor]
    yield from named(sources, side, "shared_facts", closest, cases, sampled=bool(sampled))


def named(
    sources: Sources, side: Side, kind: str, group: np.ndarray, cases: Phrase, sampled: bool = False
) -> Iterator[Clue]:
    """The clue that names the members of a group which have the answer, if enough do. `cases` describes the group."""
    hits = group[sources.have_answer(group, side)].tolist()
    count = Count(len(hits), len(group), sampled)
    if len(group) > 1 and sources.beats_usual(side, count):
        fact = sources.wording.fact(wording.listed(hits), side.role, [side.answer])
        phrase = [*fact, ". ", *wording.among(hits, count), *cases, "."]
        yield Clue(kind, phrase, count, count.least_share(), frozenset([frozenset(hits)]))


def common(sources: Sources, side: Side) -> Iterator[Clue]:
    """Many of the relation's facts have this answer."""
    hits, holders = len(sources.peers(side)), int(sources.facts.holders[side.role])
    if hits > max(_LEAST_COMMON * holders, 1):
        count, relation = Count(hits, int(sources.facts.counts[side.role])), sources.wording.relation(side.role)
        way = "lead to" if side.role < sources.facts.relations else "start from"
        phrase: Phrase = [f"{hits:,} of all {count.cases:,} {relation} facts {way} ", side.answer, "."]
        yield Clue(
            "common", phrase, count, _COMMON_DISCOUNT * Count(hits, holders).least_share(), frozenset(["common"])
        )


def loops(sources: Sources, side: Side) -> Iterator[Clue]:
    """For a triple that links an entity to itself. `side` is the head's."""
    heads = sources.facts.anchor[sources.queries(side.role)]
    if hits := int(sources.facts.contains(heads, np.array(side.role), heads).sum()):
        count, relation = Count(hits, int(sources.facts.counts[side.role])), sources.wording.relation(side.role)
        phrase = [f"In {hits:,} of all {count.cases:,} {relation} facts, an entity is linked to itself."]
        yield Clue("common", phrase, count, count.least_share(), frozenset(["common"]))


def against(sources: Sources, side: Side) -> Iterator[Clue]:
    """The anchor has as many answers as entities seldom exceed."""
    rivals = sources.rivals(side)
    if not len(rivals):
        return
    sizes = sources.facts.sizes[sources.queries(side.role)]
    count = Count(int((sizes > len(rivals)).sum()), int((sizes >= len(rivals)).sum()) - 1)
    if count.cases >= _LEAST_CASES and count.hits <= _SELDOM * count.cases:
        stated = sources.wording.fact([side.anchor], side.role, wording.listed(rivals.tolist()))
        few, verb = f"only {count.hits:,}" if count.hits else "none", "have" if count.hits > 1 else "has"
        others = f"{count.cases:,} others {sources.wording.holding(side.role)}"
        outcome = f" already. Of the {others}, {few} {verb} more than one."
        if len(rivals) > 1:
            outcome = f" already. Of the {count.cases:,} others with that many or more, {few} {verb} more."
        yield Clue("against", ["Against it: ", *stated, outcome], count, 1 - count.hits / count.cases)
