"""Mentions, one-step rules and path rules, with no training."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mkge_jax.evaluation import validation
from mkge_jax.graph.facts import Facts
from mkge_jax.rules import links, mentions, one_step, paths
from mkge_jax.rules.evidence import BARRED, Evidence
from mkge_jax.stage_settings import DEFAULT


def test_mentions_and_their_sorts():
    names = ["beagle", "hound, hound dog", "dog", "hunting dog", "hunter", "Dog", "a"]
    descriptions = ["a small one of the hounds", "a hunting dog", "", "", "", "", ""]
    found = {(h, t): sort for h, sort, t in mentions.of(names, descriptions, np.ones(7, bool)).tolist()}
    assert found[0, 1] == found[1, 3] == mentions.MENTION + 1
    assert found[3, 2] == found[1, 2] == mentions.ENDS_IN_NAME
    assert found[2, 5] == mentions.SAME_NAME
    assert not any(6 in pair for pair in found)
    first_three = mentions.Texts().with_more(names[:3], descriptions[:3], np.ones(3, bool))
    of_the_last_four = first_three.mentions_with(names[3:], descriptions[3:], np.ones(4, bool)).tolist()
    assert {(h, t): sort for h, sort, t in of_the_last_four} == {pair: found[pair] for pair in found if max(pair) >= 3}


def test_mentions_grow_with_the_entities_and_not_with_their_square():
    names = [f"w{number // 40}x" for number in range(1600)]
    everything = " ".join(sorted(set(names)))
    assert len(mentions.of(names, [everything] * 1600, np.ones(1600, bool))) == 1600 * mentions.MAX_PER_ENTITY


def linked(train, mentioned=()):
    train, mentioned = (np.array(rows, np.int32).reshape(-1, 3) for rows in (train, mentioned))
    entities, relations = train[:, ::2].max() + 1, train[:, 1].max() + 1
    trained = np.ones(entities, bool)
    return links.Links(train, links.from_mentions(mentioned, trained, relations), entities, relations), trained


def fitted(train, mentioned=()):
    found, trained = linked(train, mentioned)
    return Evidence(one_step.mine(found, trained, 1), found)


def bonuses(evidence, head, relation):
    """By the host's lists, which both forms in JAX must agree with."""
    anchors, roles = np.array([head]), np.array([relation])
    _, tails, values = evidence.bonuses(anchors, roles)
    tails, values = tails[values != 0], values[values != 0]
    every = np.asarray(evidence.tables.between(anchors, roles, np.arange(evidence.links.facts.entities)))
    assert every[tails].tolist() == values.tolist() and not np.delete(every, tails).any()
    assert np.asarray(evidence.tables.for_all(anchors, roles))[0].tolist() == every.tolist()
    return dict(zip(tails.tolist(), values.tolist(), strict=True))


def confidence(evidence, head, relation):
    matches = evidence.suggested(np.array([head]), np.array([relation]))
    return dict(zip(matches.candidate.tolist(), matches.confidence.tolist(), strict=True))


PAIRS = [(2 * i, 0, 2 * i + 1) for i in range(40)]


def test_an_inverse_is_evidence_and_no_entity_is_its_own_answer():
    """Of 40 facts, 30 have their inverse in train. Asked for each inverse, the fact points straight at it."""
    evidence = fitted(PAIRS + [(t, 1, h) for h, _, t in PAIRS[:30]])
    expected = (30 - 0.8 + 4 * (30 - 0.8) / (30 + 5)) / (30 + 4)
    assert bonuses(evidence, 79, 1) == {78: pytest.approx(np.log1p(expected / 0.002)), 79: BARRED}
    assert bonuses(evidence, 78, 0) == {79: pytest.approx(np.log1p(1 / 0.002)), 78: BARRED}


@pytest.mark.parametrize(
    ("loops", "others", "usual"), [(1, 424, False), (2, 400, False), (1, 3, False), (1, 0, True), (10, 90, True)]
)
def test_loops_must_be_usual_for_a_relation(loops, others, usual):
    train = np.array([(i, 0, i) for i in range(loops)] + [(i, 0, i + 1) for i in range(others)] + [(500, 1, 501)])
    assert Facts(train, train.max() + 1, 2).usual_loops.tolist() == [usual, False] * 2
    assert (450 not in bonuses(fitted(train), 450, 0)) == usual


def test_a_mention_counts_for_less_once_the_candidate_is_taken():
    """Each head mentions its own tail, and the first twenty also mention a tail that belongs to another."""
    right = [(h, mentions.MENTION, t) for h, _, t in PAIRS]
    wrong = [(h, mentions.MENTION, t + 2) for h, _, t in PAIRS[:20]]
    more = [(80, mentions.MENTION, 81), (83, mentions.MENTION, 79)]
    evidence = fitted([*PAIRS, (80, 1, 82), (81, 1, 82), (83, 1, 82)], right + wrong + more)
    assert confidence(evidence, 80, 0)[81] > 0.9 > 0.7 > confidence(evidence, 83, 0)[79]


def inverse_pairs(relations, each):
    """Relation 2r + 1 is the inverse of relation 2r, but for one triple of each."""
    heads = np.arange(relations * each)
    forward = np.stack([2 * heads, 2 * (heads // each), 2 * heads + 1], axis=1)
    return forward, np.concatenate([forward, (forward[:, ::-1] + [0, 1, 0])[heads % each > 0]])


def test_thousands_of_relations_keep_their_rules_in_a_small_table():
    forward, train = inverse_pairs(1500, 6)
    evidence = fitted(train)
    assert sum(array.nbytes for array in evidence.rules) < 2e6
    head, relation, tail = forward[-6]
    assert bonuses(evidence, tail, relation + 1)[head] > 5


def test_a_hub_spoils_no_rule_and_bounds_its_own_walks():
    forward, train = inverse_pairs(40, 20)
    hub, spokes = 2000, np.arange(2001, 52_001)
    train = np.concatenate([train, np.stack([np.full_like(spokes, hub), spokes % 80, spokes], axis=1)])
    found, trained = linked(train)
    evidence = Evidence(one_step.mine(found, trained, 1), found)
    assert all(confidence(evidence, t, r + 1)[h] > 0.8 for h, r, t in forward[::20].tolist())
    walked = paths.Walker(found.bundles, links.type_count(80), None).walk(np.array([hub, spokes[0]]), np.array([0, 80]))
    for own, limits in zip(walked, DEFAULT.steps[1:], strict=True):
        assert np.bincount(own.query, minlength=2).max() <= limits.links + limits.links_of_type


@given(st.integers(0, 10**6))
def test_walks_and_path_confidence_match_brute_force(seed):
    train = np.unique(np.random.default_rng(seed).integers(0, [9, 2, 9], (16, 3)), axis=0)
    train = np.concatenate([train[train[:, 0] != train[:, 2]], [[9, 1, 10]]])
    edges = [(h, r, t) for h, r, t in train.tolist()] + [(t, r + 2, h) for h, r, t in train.tolist()]

    def extended(path):
        visited, types, weight = path
        for source, link_type, target in edges:
            if source == visited[-1] and target not in visited:
                size = sum(edge[:2] == (source, link_type) for edge in edges)
                yield (*visited, target), (*types, link_type), weight / size

    hits, tries, anchors = {}, {}, {}
    for anchor, role in {edge[:2] for edge in edges}:
        two = [longer for path in extended(((anchor,), (role,), 1)) for longer in extended(path)]
        for visited, body, weight in two + [longer for path in two for longer in extended(path)]:
            tries[body] = tries.get(body, 0) + weight**0.5
            if (anchor, role, visited[-1]) in edges:
                hits[body] = hits.get(body, 0) + weight**0.5
                anchors.setdefault(body, set()).add(anchor)
    found, trained = linked(train)
    rules = paths.mine(found, links.type_count(2), trained)
    mined = {
        tuple(rules.spelled(int(body))): own for body, own in zip(rules.bodies, rules.confidence, strict=True) if own
    }
    assert mined == pytest.approx(
        {body: hits[body] / (tries[body] + 3) for body in hits if len(anchors[body]) > 1}, rel=1e-5
    )


def test_validation_takes_few_triples_of_a_hub():
    spokes = np.arange(100, 5100)
    known = np.concatenate([PAIRS, np.stack([np.full_like(spokes, 99), spokes % 2, spokes], axis=1)])
    sample = validation.sample(known[:1040], known)
    assert (np.sum(sample[:, 0] == 99), len(sample)) == (20, 60)
