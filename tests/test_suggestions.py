"""What an entity or a relation lacks, which relations suit an entity, and finding one by its name."""

import helpers
import numpy as np
import pytest

import mkge_jax
from mkge_jax import Entity, Query, UserError
from mkge_jax.graph.labels import Alias, Labels
from mkge_jax.serving import missing, search

ROWS, ENTITIES = helpers.catalogue(300)
LACKING = [row for row in ROWS if row[1] == "from_country" and int(row[0][4:]) % 3 == 0]
NAMES = {"item1": "Mercury", "town1": "Mercury", "item2": "Venus", "item3": "Venus", "item4": "Crème brûlée"}


@pytest.fixture(scope="module")
def predictor():
    """No entity has a kind, so only their facts tell an item from a town."""
    graph = mkge_jax.load_graph(
        [row for row in ROWS if row not in LACKING], entities={label: Entity(name) for label, name in NAMES.items()}
    )
    return mkge_jax.Predictor(helpers.trained(graph, modalities="structure").model)


def confidences(answers):
    return [answer.confidence for answer in answers]


@pytest.mark.parametrize("entity", ["country0", "item0"])
def test_suggestions_are_the_top_of_all_triples_by_confidence(predictor, entity):
    labels, relations = predictor.model.entities, predictor.model.relations
    queries = predictor.open_queries(entity)
    every = [tuple(part or other for part in query) for query in queries for other in labels]
    judged = [answer for (answer,) in predictor.predict_many(every) if not answer.known]
    best = sorted(confidences(judged), reverse=True)
    found = predictor.suggestions(entity, top_k=8)
    assert found and len(queries) < 2 * len(relations)
    assert confidences(found) == pytest.approx([each for each in best[:8] if each >= missing.WORTH_A_LOOK], abs=1e-3)
    assert all(entity in (answer.head, answer.tail) and not answer.known for answer in found)


def test_a_list_grows_until_it_holds_all_that_is_worth_a_look(predictor):
    wanted = predictor.suggestions("country0", "from_country", "tail", top_k=100)
    roles = np.array([predictor.model.relations.index("from_country") + len(predictor.model.relations)])
    hub = missing.Queries(np.array([predictor.model.entities.index("country0")]), roles)
    limits = missing.Limits(top_k=100, min_confidence=missing.WORTH_A_LOOK)
    found = missing._likeliest(predictor._source, hub, np.array([4]), limits, np.zeros(0, int))
    assert len(wanted) > 8 and found.confidence.tolist() == pytest.approx(confidences(wanted), abs=1e-3)


def test_only_relations_that_suit_are_offered(predictor):
    assert set(predictor.open_queries("country0")) == {
        Query(None, relation, "country0") for relation in ("from_country", "in_country")
    }
    assert Query("item0", "from_country", None) in predictor.open_queries("item0")
    assert predictor.suggestions("country0", "made_in", min_confidence=0) == []
    everything = predictor.missing_facts("from_country", top_k=300)
    assert everything and all(a.head.startswith("item") and a.tail.startswith("country") for a in everything)
    with pytest.raises(UserError, match="'head', 'tail' or None"):
        predictor.suggestions("item0", end="top")


def test_of_two_namesakes_the_one_that_suits_the_relation_is_taken(predictor):
    assert predictor.predict("Mercury", "has_type", include_known=True)[0].head == "item1"
    assert predictor.predict("Mercury", "in_country", include_known=True)[0].head == "town1"
    (verdict,) = predictor.predict("Mercury", "made_in", "Mercury")
    assert (verdict.head, verdict.tail) == ("item1", "town1")
    for query in (("Venus", "has_type", None), ("Mercury", None, "type1"), ("Mercury", "has_type", "Mercury")):
        with pytest.raises(UserError, match="names 2 entity ids"):
            predictor.predict(*query)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("creme brulee", "a"),
        ("BRULEE creme", "a"),
        ("t shirt", "bcd"),
        ("tshirt", "bd"),
        ("shirt", "bcd"),
        ("hirt", "bdc"),
        ("lodz", "e"),
        ("c++", "f"),
        ("womans", "g"),
        ("tee", "b"),
        ("...", ""),
    ],
)
def test_name_search_ignores_accents_and_punctuation(text, found):
    names = ["Crème brûlée", "T-shirt", "Red T-shirt", "Sweatshirt", "Łódź", "C++", "Woman’s hat"]
    labels = Labels("entity", list("abcdefg"), names, aliases={"old": Alias("b", "Tee")})
    assert "".join("abcdefg"[number] for number in labels.search(text)) == found


def test_a_name_that_holds_the_text_in_one_piece_comes_first():
    assert Labels("entity", list("abc"), ["Model 13", "Model 300", "Big Del 3"]).search("del 3") == [2, 1, 0]


def test_name_search_gives_all_and_identifies_nothing_loosely(predictor):
    assert len(predictor.model.entity_labels.search("item")) == 300 - len(NAMES) + 1
    assert predictor.search("creme brulee") == [mkge_jax.Match("item4", "Crème brûlée", 1.0, "name")]
    assert Labels("entity", ["a", "b"], ["Résumé", "C#"]).matches("resume") == []


def test_a_nearly_identical_picture_stands_out_more_than_its_name_does():
    """Pictures are all rather alike, while their cosines with names are small and close together."""
    rng = np.random.default_rng(0)
    pictures, names = np.append(0.98, rng.normal(0.65, 0.08, 999)), np.append(0.12, rng.normal(0, 0.02, 999))
    assert search._prominence(pictures)[0] > search._prominence(names)[0] > 4
