"""Confidence on a user's own graph: complete, half empty, with gaps, and after reviews. The models are instant ones."""

import dataclasses
import json

import helpers
import numpy as np
import pytest

import mkge_jax
from mkge_jax.reranking import calibrating

ROWS, ENTITIES = helpers.catalogue()
REQUIRED = ["in_group", "has_type", "made_in", "from_country", "has_ability"]


def instant(rows, entities=ENTITIES, **settings):
    graph = mkge_jax.load_graph(rows, entities=entities)
    return mkge_jax.train(mkge_jax.configure(graph, preset="instant", **settings), graph, split=None).model


def thinned(rows, share):
    return [row for row, luck in zip(rows, np.random.default_rng(0).random(len(rows)), strict=True) if luck >= share]


def suggested(model, relations=REQUIRED, truth=ROWS, **limits):
    """The confidences above 0.1, and whether each is true."""
    limits, truth = {"top_k": 9999, "min_confidence": 0.1} | limits, set(truth)
    answers = [answer for relation in relations for answer in mkge_jax.missing_facts(model, relation, **limits)]
    return np.array([a.confidence for a in answers]), np.array([(a.head, a.relation, a.tail) in truth for a in answers])


def test_a_complete_relation_gets_no_suggestions_and_a_full_quota_no_answers():
    model = instant(ROWS)
    assert max(model.missing_shares[relation] for relation in REQUIRED) == 0
    assert not len(suggested(model)[0])
    assert mkge_jax.predict(model, "item0", "made_in") == []
    (stated,) = mkge_jax.predict(model, "item0", "made_in", include_known=True)
    other = next(f"town{number}" for number in range(2) if f"town{number}" != stated.tail)
    assert mkge_jax.predict(model, "item0", "made_in", other)[0].confidence == 0
    assert [a.confidence for a in mkge_jax.predict(model, "item0", "made_in", candidates=[other])] == [0]


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_confidence_follows_the_share_that_is_missing(share):
    model = instant(thinned(ROWS, share))
    assert [model.missing_shares[relation] for relation in REQUIRED] == pytest.approx([share] * 5, abs=0.06)
    confidence, is_true = suggested(model)
    assert len(confidence) > 2000 * share and calibrating.error(confidence, is_true, np.ones(len(is_true))) < 0.1


def test_a_batch_with_one_column_empty_raises_confidence_for_those_items_alone():
    tags = [(head, "tagged", f"tag{tail[5:]}-{n}") for head, own, tail in ROWS if own == "in_group" for n in range(3)]
    batch = {f"item{number}" for number in range(450, 500)}
    model = instant(ROWS + [row for row in tags if row[0] not in batch], entities=None)
    answers = mkge_jax.missing_facts(model, "tagged", top_k=999, min_confidence=0.3)
    assert {answer.head for answer in answers} == batch
    assert np.mean([(a.head, a.relation, a.tail) in set(tags) for a in answers]) > 0.9
    assert model.missing_shares["tagged"] == pytest.approx(0.1, abs=0.06)


def test_a_new_item_is_not_doubted_because_the_others_are_complete():
    town = next(tail for _, relation, tail in ROWS if relation == "made_in")
    model = instant(ROWS)
    best = mkge_jax.predict(model, relation="from_country", links=[(None, "made_in", town)])[0]
    assert best.tail == f"country{int(town[4:]) % 7}" and best.confidence > 0.7


def test_an_item_of_which_nothing_is_known_has_an_answer_as_often_as_others_do():
    rows = [row for row in ROWS if not (row[0].startswith("item") and int(row[0][4:]) < 50)]
    answers = mkge_jax.predict(instant(rows), "item0", "has_type")
    shares = [np.mean([tail == a.tail for _, own, tail in rows if own == "has_type"]) for a in answers]
    assert len(answers) == 5 and all(0.05 < a.confidence < own + 0.02 for a, own in zip(answers, shares, strict=True))


def test_the_exceptions_to_an_inverse_are_sure_where_they_are_as_many_as_the_data_lacks():
    rows = optional(1)[0]
    inverse = [(tail, "makes", head) for head, own, tail in rows if own == "made_by"]
    kept = thinned(inverse, 0.1)
    model = instant(rows + kept, entities=None, missing_share=0.12)
    answers = mkge_jax.predict_many(model, sorted(set(inverse) - set(kept)))
    assert len(answers) > 10 and min(answer.confidence for (answer,) in answers) > 0.85


def test_an_inverse_that_a_program_wrote_is_no_sign_that_a_relation_is_complete():
    rows = optional(1)[0]
    model = instant(rows + [(tail, "makes", head) for head, own, tail in rows if own == "made_by"], entities=None)
    assert [model.missing_shares[relation] for relation in ("made_by", "makes", "in_group")] == [0.05, 0.05, 0]


def test_all_that_the_user_stated_counts_whoever_made_the_split():
    test = [row for row in ROWS[:100] if row[1] == "made_in"]
    model = instant({"train": [row for row in ROWS if row not in test], "test": test})
    lists = mkge_jax.predict_many(model, [(head, relation, None) for head, relation, _ in test], include_known=True)
    assert [[(a.tail, a.confidence) for a in own] for own in lists] == [[(tail, 1)] for _, _, tail in test]


def test_the_vectors_that_answer_know_the_held_out_facts_and_those_of_score_fn_do_not(shop_run):
    model = mkge_jax.load(shop_run)
    measured, answering = (
        np.mean(mkge_jax.score_fn(dataclasses.replace(model.params, views=views, evidence=None), model.graph.test))
        for views in (model.params.views, {"fused": model.all_facts_index.tables.views["fused"].values})
    )
    assert answering > measured + 0.05


def optional(share):
    """Items of the first groups have a maker, which their group gives away. The others have one at this rate."""
    made = [(head, "made_by", f"maker{tail[5:]}") for head, own, tail in ROWS if own == "in_group"]
    stated = made[::2]
    return ROWS + stated, stated + thinned(made[1::2], 1 - share)


@pytest.mark.parametrize("share", [0.0, 0.9])
def test_reviews_move_the_confidence_of_their_relation_and_outlive_a_retrain(share, tmp_path):
    rows, truth = optional(share)
    model = instant(rows, entities=None)
    top = [(a.head, a.relation, a.tail) for a in mkge_jax.missing_facts(model, "made_by", top_k=40)]
    verdicts = {"train": [row for row in top if row in truth], "withdrawn": [row for row in top if row not in truth]}
    mkge_jax.save(mkge_jax.update(model, {name: own for name, own in verdicts.items() if own}), tmp_path)
    reviewed = mkge_jax.load(tmp_path)
    for own in (reviewed, mkge_jax.update(reviewed, retrain=True)):
        confidence, is_true = suggested(own, ["made_by"], truth, top_k=40, min_confidence=0)
        assert len(confidence) == 40 and confidence.mean() == pytest.approx(is_true.mean(), abs=0.15)


def test_a_few_new_facts_are_no_reviews():
    rows, truth = optional(1)
    model = instant(rows, entities=None)
    assert not len(mkge_jax.update(model, truth[-5:]).calibration.reviews.relation)


def test_the_user_can_give_the_missing_share_and_the_report_says_what_was_assumed(mkge, tmp_path):
    (tmp_path / "triples.tsv").write_text("".join("\t".join(row) + "\n" for row in optional(1)[0]))
    run = [f"--data={tmp_path}/triples.tsv", f"--workdir={tmp_path}/run", "--preset=instant"]

    def best():
        return mkge("predict", run[1], "--relation=made_by", "--format=json")[0]["confidence"]

    mkge(*run)
    estimated, before = json.loads((tmp_path / "run/metrics.json").read_text())["missing_share"], best()
    assert estimated["in_group"] == 0 and estimated["made_by"] == 0.05
    assert "assumed: like the other relations" in (tmp_path / "run/report.html").read_text()
    asked = mkge_jax.missing_facts(mkge_jax.load(tmp_path / "run").with_missing_share(0.5), "made_by")[0].confidence
    mkge(*run, "--missing_share=0.5")
    assert set(json.loads((tmp_path / "run/metrics.json").read_text())["missing_share"].values()) == {0.5}
    assert before < 0.5 and best() == asked > 0.7
    assert "below 1" in mkge(*run, "--missing_share=1", status=1).err
