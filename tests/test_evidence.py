import dataclasses

import numpy as np
import pytest

from mkge_jax.config import Config
from mkge_jax.rules import evidence, links, mentions


def test_mentions_and_their_kinds():
    names = ["beagle", "hound, hound dog", "dog", "hunting dog", "hunter", "Dog", "a"]
    descriptions = ["a small one of the hounds", "a hunting dog", "", "", "", "", ""]
    links = {(h, t): kind for h, kind, t in mentions.of(Config(), names, descriptions, np.ones(7, bool)).tolist()}
    assert links[0, 1] == links[1, 3] == mentions.MENTION + 1
    assert links[3, 2] == links[1, 2] == mentions.ENDS_IN_NAME
    assert links[2, 5] == mentions.SAME_NAME
    assert not any(6 in pair for pair in links)
    assert not len(mentions.of(Config(modalities="structure"), names, descriptions, np.ones(7, bool)))


def fitted(train, mentioned=(), weights=(1, 0, 0)):
    train, mentioned = (np.array(rows, np.int32).reshape(-1, 3) for rows in (train, mentioned))
    found = links.fit(train, train[:, 1].max() + 1, mentioned, np.ones(train.max() + 1, bool), 1)
    return dataclasses.replace(found, weights=np.float32(weights))


def bonuses(found, head, relation):
    _, tails, values = found.listed(np.array([head]), np.array([relation]), for_head=False)
    every = np.asarray(found.between(np.array(head), np.array(relation), np.arange(len(found.start) - 1), False))
    assert every[tails].tolist() == values.tolist() and not np.delete(every, tails).any()
    return dict(zip(tails.tolist(), values.tolist(), strict=True))


def worth(hits, tries):
    return pytest.approx(np.log1p(hits / (tries + 20) / 0.002))


PAIRS = [(2 * i, 0, 2 * i + 1) for i in range(40)]
SURE = pytest.approx(np.log1p(1 / 0.002))


def test_an_inverse_is_evidence_and_no_entity_is_its_own_answer():
    """Of 40 facts, 30 have their inverse in train. Asked for each inverse, the fact points straight at it."""
    found = fitted(PAIRS + [(t, 1, h) for h, _, t in PAIRS[:30]])
    assert bonuses(found, 79, 1) == {78: worth(30, 30), 79: evidence.BARRED}
    assert bonuses(found, 78, 0) == {79: SURE, 78: evidence.BARRED}


def test_a_relation_with_a_loop_may_have_more():
    found = fitted([*PAIRS, (0, 1, 0)])
    assert 5 not in bonuses(found, 5, 1) and 5 in bonuses(found, 5, 0)


def test_a_mention_counts_for_less_once_the_candidate_is_taken():
    """Each head mentions its own tail, and the first ten also mention a tail that belongs to another."""
    right = [(h, mentions.MENTION, t) for h, _, t in PAIRS]
    wrong = [(h, mentions.MENTION, t + 2) for h, _, t in PAIRS[:10]]
    found = fitted(
        [*PAIRS, (80, 1, 82), (81, 1, 82), (83, 1, 82)],
        [*right, *wrong, (80, mentions.MENTION, 81), (83, mentions.MENTION, 79)],
    )
    assert bonuses(found, 80, 0)[81] == worth(30, 30)
    assert 79 not in bonuses(found, 83, 0)


def test_shared_neighbours_and_barring():
    found = links.with_neighbours(fitted([(0, 0, 1), (2, 0, 1), (3, 0, 1), (0, 1, 3)], weights=(1, 0.5, 1)))
    near = pytest.approx(0.5 * np.log1p(32))  # Through entity 1, of degree 3: 1/3 falls to the level 32/128.
    assert bonuses(found, 0, 0) == {0: evidence.BARRED, 1: SURE, 2: near, 3: evidence.BARRED}
