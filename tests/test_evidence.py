import numpy as np
import pytest

from mkge_jax.config import Config
from mkge_jax.model import evidence, mentions


def test_mentions_and_their_kinds():
    names = ["beagle", "hound, hound dog", "dog", "hunting dog", "hunter", "Dog", "a"]
    descriptions = ["a small one of the hounds", "a hunting dog", "", "", "", "", ""]
    links = {(h, t): kind for h, kind, t in mentions.of(Config(), names, descriptions, np.ones(7, bool)).tolist()}
    assert links[0, 1] == links[1, 3] == mentions.MENTION + 1
    assert links[3, 2] == links[1, 2] == mentions.ENDS_IN_NAME
    assert links[2, 5] == mentions.SAME_NAME
    assert not any(6 in pair for pair in links)
    assert not len(mentions.of(Config(modalities="structure"), names, descriptions, np.ones(7, bool)))


def test_an_inverse_is_evidence_and_a_triple_is_none_for_itself():
    """Of 40 facts, 30 have their inverse in train. Asked for each inverse, the fact points straight at it."""
    facts = [(2 * i, 0, 2 * i + 1) for i in range(40)]
    train = np.array(facts + [(t, 1, h) for h, _, t in facts[:30]], np.int32)
    fitted = evidence.fit(train, 2, np.zeros((0, 3), np.int32), np.ones(80, bool))
    query, candidate, bonus = fitted.listed(np.array([79, 78]), np.array([1, 0]), for_head=False)
    assert (query.tolist(), candidate.tolist()) == ([0], [78])
    assert bonus[0] == pytest.approx(np.log1p(30 / (30 + 20) / 0.002))
