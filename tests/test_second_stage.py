"""The default model on ordinary graphs: its order, its confidence and its reasons."""

import dataclasses

import helpers
import jax
import numpy as np
import pytest
import reference

import mkge_jax
from mkge_jax.evaluation import final, truth
from mkge_jax.graph.lookup import Lookup
from mkge_jax.graph.triples import top
from mkge_jax.reranking import confidence, network
from mkge_jax.reranking.completeness import Completeness
from mkge_jax.reranking.held_out import fold_of
from mkge_jax.serving import missing

ROWS, ENTITIES = helpers.catalogue()
LACKING = {row for row in ROWS[:400] if row[1] == "from_country" and int(row[0][4:]) % 4 == 0}
STATED = [row for row in ROWS if row not in LACKING] + [("item1", "made_in", "item1")]


@pytest.fixture(scope="module")
def result():
    """The split is ours, one row is a stray loop, and twenty items lack their country."""
    return helpers.trained(mkge_jax.load_graph(STATED, entities=ENTITIES))


@pytest.fixture(scope="module")
def predictor(result):
    return mkge_jax.Predictor(result.model)


def as_measured(model):
    """A model that answers from the training triples alone, and rules nothing out."""
    graph = dataclasses.replace(model.graph, valid=model.graph.valid[:0], test=model.graph.test[:0])
    return dataclasses.replace(model, graph=graph, catch_up=None, calibration=None)


def triple(answer):
    return answer.head, answer.relation, answer.tail


def test_the_second_stage_beats_score_fn_which_beats_the_most_frequent_answer(result):
    assert result.model.reranker
    assert helpers.mrr(result) > helpers.mrr(result, "score_fn") + 0.03
    assert helpers.mrr(result, "score_fn") > result.metrics["most_frequent"]["filtered"]["mrr"]


def test_the_default_metrics_are_the_ranks_of_predict_and_the_baseline_those_of_counting(result):
    model, measured = result.model, as_measured(result.model)
    asked, known = model.graph.test[:12], set(map(tuple, model.known.tolist()))
    by_predict, by_counts = final.ranks(model, asked), final.ranks_by_frequency(model, asked)
    for side, column in enumerate((0, 2)):
        for number, ids in enumerate(asked.tolist()):
            query = [model.entities[ids[0]], model.relations[ids[1]], model.entities[ids[2]]]
            answer, query[column] = query[column], None
            answers = mkge_jax.predict(measured, *query, top_k=30, include_known=True)
            scores = {triple(a)[column]: a.score for a in answers}
            if by_predict.raw[side, number] < 30:
                assert reference.rank([*scores.values()], [*scores].index(answer)) == by_predict.raw[side, number]
        train = model.graph.train

        def count(option, column=column, train=train):
            return np.sum((train[:, 1] == option[1]) & (train[:, column] == option[column]))

        expected = reference.ranks(count, asked, np.array([*known]), column, len(model.entities))
        np.testing.assert_array_equal([by_counts.raw[side], by_counts.filtered[side]], expected)
    assert (by_predict.raw < 30).sum() >= 12


def test_ranks_are_those_of_the_whole_order_also_below_the_shortlist(result):
    model = result.model
    by_rank = final.ranks(model, model.graph.test).filtered[0].argsort()
    asked = model.graph.test[[*by_rank[::10], *by_rank[-5:]]]
    queries = [(None, model.relations[relation], model.entities[tail]) for _, relation, tail in asked.tolist()]
    lists = mkge_jax.predict_many(as_measured(model), queries, top_k=1000, include_known=True)
    raw, filtered = (ranks[0] for ranks in final.ranks(model, asked))
    for number, (answers, (head, relation, tail)) in enumerate(zip(lists, asked.tolist(), strict=True)):
        scores = np.full(len(model.entities), -np.inf)
        scores[model.ids([*map(triple, answers)])[:, 0]] = [answer.score for answer in answers]
        others = model.known[(model.known[:, 1] == relation) & (model.known[:, 2] == tail), 0]
        assert raw[number] == reference.rank(scores, head)
        assert filtered[number] == reference.rank(scores, head, set(others.tolist()))
    assert (filtered > 100).sum() >= 3


def test_a_valid_triple_is_ranked_by_a_network_that_never_saw_it(result):
    """Wrecking the networks of the other folds changes nothing for it."""
    model = result.model
    own = model.graph.valid[fold_of(model.graph.valid) == 0]
    wrecked = {name: np.concatenate([array[:1], -3 * array[1:]]) for name, array in model.reranker.networks.items()}
    other = dataclasses.replace(model, reranker=dataclasses.replace(model.reranker, networks=wrecked))
    np.testing.assert_array_equal(final.ranks(other, own, True), final.ranks(model, own, True))
    assert not np.array_equal(final.ranks(other, own), final.ranks(model, own))


def test_a_stray_loop_makes_no_entity_its_own_answer(predictor):
    for query in ([(label, "made_in", None) for label in ENTITIES], [(None, "made_in", label) for label in ENTITIES]):
        assert not any(a.head == a.tail for own in predictor.predict_many(query[:200], top_k=3) for a in own)
    assert predictor.predict("item2", "made_in", "item2")[0].confidence == 0


@pytest.mark.slow
def test_the_papers_model_offers_no_loops_either_and_has_confidence():
    model = helpers.trained(mkge_jax.load_graph(STATED), preset="paper", epochs=1, eval_every=1, dim=8).model
    assert model.mined is None
    answers = mkge_jax.predict(model, "item2", "made_in", top_k=10_000, include_known=True, candidates=model.entities)
    assert len(answers) == len(model.entities) - 1 and all(a.head != a.tail and 0 <= a.confidence <= 1 for a in answers)
    expected = mkge_jax.score_fn(model.params, model.ids([*map(triple, answers)]))
    np.testing.assert_allclose([a.score for a in answers], expected, atol=1e-4)


@pytest.mark.parametrize("kinds_are_given", [True, False])
def test_answers_are_of_the_right_kind(result, kinds_are_given):
    model = result.model
    if not kinds_are_given:
        model = dataclasses.replace(model, graph=dataclasses.replace(model.graph, kinds=()))
    head, relation, tail = sorted(LACKING)[0]
    assert len(answers := mkge_jax.predict(model, head, relation)) == 7 or not kinds_are_given
    assert sorted(answer.tail for answer in answers[:7]) == [f"country{number}" for number in range(7)]
    heads = [answer.head for answer in mkge_jax.predict(model, None, relation, tail, top_k=50)]
    assert {*heads[:20]} == {row[0] for row in LACKING} and (len(heads) == 20 or not kinds_are_given)


def test_answers_use_the_facts_that_we_held_out_and_figures_do_not(result, predictor):
    model = result.model
    held_out = [
        row for split in ("valid", "test") for row in helpers.labelled(model.graph, split) if row[2].startswith("town")
    ]
    lists = predictor.predict_many(
        [(head, relation, None) for head, relation, _ in held_out], include_known=True, top_k=1
    )
    assert [triple(own[0]) for own in lists] == held_out and len(held_out) > 50
    assert result.metrics["per_relation"]["made_in"]["tail"]["hits@1"] < 0.5


def test_with_nothing_held_out_there_are_rules_and_confidence():
    model = helpers.trained(mkge_jax.load_graph(STATED, holdout=0), epochs=2).model
    lists = mkge_jax.predict_many(
        model, [(head, relation, None) for head, relation, _ in sorted(LACKING)], explain=True
    )
    assert {triple(own[0]) for own in lists} == LACKING
    assert min(own[0].confidence for own in lists) > 0.7 and "in_country" in " ".join(lists[0][0].reasons)


@pytest.mark.parametrize("most", [missing.MAX_ANCHORS, 40])
def test_missing_facts_are_found_also_where_not_every_entity_can_be_asked(predictor, most, monkeypatch):
    monkeypatch.setattr(missing, "MAX_ANCHORS", most)
    answers = predictor.missing_facts("from_country", top_k=20)
    assert {*map(triple, answers)} == LACKING
    assert [a.confidence for a in answers] == sorted((a.confidence for a in answers), reverse=True)


def test_a_triple_has_one_confidence(predictor):
    for head, relation, tail in [*sorted(LACKING)[:2], triple(predictor.predict(*sorted(LACKING)[2][:2])[1])]:
        (whole,) = predictor.predict(head, relation, tail)
        others = [
            predictor.predict(head, relation, candidates=[tail])[0],
            predictor.predict(None, relation, tail, candidates=[head])[0],
            *(a for a in predictor.predict(head, None, tail) if a.relation == relation),
            *(a for a in predictor.missing_facts(relation, top_k=10_000) if triple(a) == triple(whole)),
        ]
        assert [a.confidence for a in others] == pytest.approx([whole.confidence] * 4, abs=2e-4)


def test_the_screen_spares_queries_and_changes_no_confidence(result, monkeypatch):
    model, rng = result.model, np.random.default_rng(0)
    index, calibration = model.all_facts_index, model.calibration._replace(completeness=None)
    false = helpers.random_triples(rng, 40, len(model.entities), len(model.relations))
    false = false[~model.known_index.contains(*false.T) & (false[:, 0] != false[:, 2])][:28]
    asked = np.concatenate([model.ids(sorted(LACKING)), false])
    queries, answers = calibration.directions.queries(asked)
    expected = calibration.of(*confidence.of_answers(index, model.reranker, model.gaps, queries, answers))

    judged, judge = [], confidence.judge
    monkeypatch.setattr(confidence, "judge", lambda *given: judged.extend(given[2].anchors) or judge(*given))
    found = confidence.of_triples(index, model.reranker, calibration, model.gaps, asked)
    np.testing.assert_allclose(found, expected, rtol=0.01, atol=1e-6)
    assert len(LACKING) <= len(judged) <= len(LACKING) + 5


@pytest.mark.parametrize("missing_share", [None, 0.4])
def test_the_screen_stops_no_likely_triple(result, missing_share):
    """The lacking countries follow from a path, which the screen cannot see."""
    model = result.model.with_missing_share(missing_share)
    asked = model.ids([(item, "from_country", f"country{n}") for item, _, _ in sorted(LACKING) for n in range(7)])
    screened, in_full = (
        confidence.of_triples(model.all_facts_index, model.reranker, own, model.gaps, asked)
        for own in (model.calibration, model.calibration._replace(screen=None))
    )
    assert model.calibration.screen and np.sum(in_full >= 0.1) >= len(LACKING) - 2
    np.testing.assert_allclose(screened[in_full >= 0.1], in_full[in_full >= 0.1], atol=1e-4)


def test_the_screen_stops_nothing_in_a_relation_that_came_later(result):
    model = mkge_jax.update(result.model, [(f"item{n}", "sold_in", f"town{n % 5}") for n in range(30)])
    asked = model.ids([(f"item{n}", "sold_in", "town40") for n in range(40, 50)])
    screened, in_full = (
        confidence.of_triples(model.all_facts_index, model.reranker, own, model.gaps, asked)
        for own in (model.calibration, model.calibration._replace(screen=None))
    )
    assert 0 < in_full.min() < model.calibration.bar
    np.testing.assert_allclose(screened, in_full, rtol=1e-3)


@pytest.mark.parametrize("places", [9, 30, 101])
def test_sampled_lists_count_each_rival_once_on_average(places):
    rng = np.random.default_rng(0)
    listed, prior = np.arange(places) < np.array([[places - 1], [places // 2]]), rng.normal(size=(2, places))
    by_query = np.zeros(2, int)
    lists = network.Lists(prior[..., None], prior, listed, ~listed, by_query > 0, by_query, by_query > 0)
    query, answer = np.array([0, 0, 1]), np.array([0, places - 2, 3])
    rivals = listed[query] & ((rng.random((3, places)) < 0.8) | (np.arange(places) == answer[:, None]))
    whole, totals = jax.device_put((lists, network.Examples(query, answer, rivals, np.ones(3), answer))), []
    for turn in range(6):
        short, examples = network.sampled(*whole, np.full(3, turn))
        np.testing.assert_allclose(short.features[np.arange(3), examples.answer, 0], prior[query, answer], rtol=1e-6)
        totals.append([np.sum(np.exp(short.prior) * times, 1) for times in (short.listed, examples.rivals)])
    expected = [np.sum(np.exp(prior[query]) * times, 1) for times in (listed[query], rivals)]
    np.testing.assert_allclose(np.mean(totals, 0), expected, rtol=1e-5)
    assert short.prior.shape[1] <= 31


def test_the_metrics_estimate_what_a_count_over_all_queries_gives(result):
    """Valid and test are missing. With valid left out, a confidence of 2/3 is an even chance of a test fact."""
    model, share = result.model, 1 - len(result.model.graph.train) / len(result.model.known)
    given = model.calibration._replace(completeness=Completeness.given(share, len(model.relations)))
    measured = dataclasses.replace(as_measured(model), calibration=given)
    test, valid = (helpers.labelled(model.graph, split) for split in ("test", "valid"))
    lists = [mkge_jax.missing_facts(measured, own, top_k=999, min_confidence=2 / 3) for own in model.relations]
    is_right = [triple(a) in test for answers in lists for a in answers if triple(a) not in valid]
    estimated = result.metrics["confidence"]["at_least"]["0.5"]
    assert len(is_right) > 30 and estimated["suggestions"] == pytest.approx(len(is_right), rel=0.25)
    assert estimated["precision"] == pytest.approx(np.mean(is_right), abs=0.12)


def test_narrowing_by_the_command(mkge, result, tmp_path):
    mkge_jax.save(result.model, tmp_path)
    (tmp_path / "few.csv").write_text("id\ntype1\ntown3\n")

    def ask(*flags, **options):
        return mkge("predict", f"--workdir={tmp_path}", "--head=item0", "--relation=from_country", *flags, **options)

    everything = ask("--format=json", "--explain")
    assert [(a["tail"], a["score"], a["confidence"]) for a in everything] == [
        (a.tail, a.score, a.confidence) for a in mkge_jax.predict(result.model, "item0", "from_country")
    ]
    assert ask("--format=json", "--explain", "--min_confidence=0.3") == everything[:1] and everything[0]["reasons"]
    assert ask("--format=json", "--kind=country") == ask("--format=json") and not ask("--format=json", "--kind=group")
    assert {answer["tail"] for answer in ask("--format=json", f"--candidates={tmp_path}/few.csv")} == {"type1", "town3"}
    assert "ability, country" in ask("--kind=city", status=1).err
    assert "confidence" in ask().out and "—made_in→" in ask("--explain").out


@pytest.mark.slow
@pytest.mark.parametrize("trusted", [False, True])
def test_a_split_without_linked_pairs_does_not_overrule_a_symmetric_relation(trusted):
    """Like FB15k-237's, this validation split has no pair that train links, though it does ask about spouses."""
    graph = mkge_jax.load_graph(ROWS)
    splits = {split: sorted(helpers.labelled(graph, split)) for split in ("train", "valid", "test")}
    couples = [(f"item{2 * number}", "spouse", f"item{2 * number + 1}") for number in range(100)]
    splits["train"] += couples + [couple[::-1] for couple in couples[:80]]
    splits["valid"] += [(tail, "spouse", f"item{300 + number}") for number, (_, _, tail) in enumerate(couples[80:90])]
    model = helpers.trained(mkge_jax.load_graph(splits), trust_split=trusted).model
    lists = mkge_jax.predict_many(model, [(tail, "spouse", None) for _, _, tail in couples[90:]], top_k=1, explain=True)
    if trusted:
        assert not model.mined.unconfirmed.any()
    else:
        assert [triple(own[0])[::-1] for own in lists] == couples[90:]
        assert all(own[0].evidence[0].kind == "link" for own in lists)


@pytest.mark.slow
def test_features_that_say_nothing_cost_no_accuracy():
    """One split's 253 test triples cannot tell a loss of 0.025 from chance, so there are three."""
    rng = np.random.default_rng(0)
    noise = {f"{name}_features": {label: rng.normal(size=48) for label in ENTITIES} for name in ("text", "image")}

    def mrr(**features):
        graphs = (mkge_jax.load_graph(STATED, entities=ENTITIES, split_seed=seed, **features) for seed in range(3))
        return np.mean([helpers.mrr(helpers.trained(graph)) for graph in graphs])

    assert mrr(**noise) > mrr() - 0.025


def test_top_keeps_ties_in_order_and_leaves_out_what_is_barred():
    scores = np.random.default_rng(0).integers(0, 50, (3, 5000)).astype(np.float32)
    scores[0, ::3] = scores[1, 5:] = -np.inf
    for count in (1, 10, 200, 9000):
        order = np.argsort(-scores, kind="stable")[:, :count]
        expected = [(row, place) for row, own in enumerate(order) for place in own if scores[row, place] > -np.inf]
        assert [(row, place) for row, own in enumerate(scores) for place in top(own, count)] == expected


@pytest.mark.parametrize("count", [1, 7, 20_000])
def test_the_hash_table_finds_just_the_keys_that_are_there(count):
    rng = np.random.default_rng(0)
    keys = np.unique(rng.integers(0, 2**40, count))
    wanted = rng.choice([*keys, *(keys + 1), 0, 2**41], (50, 100))
    places, is_found = Lookup(keys).find(wanted)
    np.testing.assert_array_equal(is_found, np.isin(wanted, keys))
    np.testing.assert_array_equal(keys[places[is_found]], wanted[is_found])


@pytest.mark.slow
def test_false_triples_are_told_from_facts(mkge, tmp_path):
    graph = mkge_jax.load_graph(ROWS)
    for split in ("train", "valid", "test"):
        rows = sorted(helpers.labelled(graph, split))
        false = [(h, r, f"country{(int(t[7:]) + 1) % 7}") for h, r, t in rows if r == "from_country"]
        (tmp_path / f"{split}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
        if split != "train":
            (tmp_path / f"{split}_negatives.tsv").write_text("".join("\t".join(row) + "\n" for row in false))
    result = helpers.trained(mkge_jax.load_graph(tmp_path))
    judged = result.metrics["classification"]
    assert (judged["true"], judged["false"]) == (len(rows), len(false)) and judged["accuracy"] > 0.9
    assert mkge_jax.evaluate(result.model, "valid")["classification"]["accuracy"] > 0.9
    fact = result.model.graph.test[:1]
    one_pair = dataclasses.replace(result.model.graph, test=fact, false_triples={"test": fact[:, ::-1]})
    assert (
        truth.classification(dataclasses.replace(result.model, graph=one_pair), result.model.train_only_index, "test")
        is None
    )
    mkge_jax.save(result.model, tmp_path / "run")
    assert f"{judged['accuracy']:.3f}" in mkge("evaluate", f"--workdir={tmp_path}/run").out
