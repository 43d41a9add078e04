"""Kinds, numbers and dates of entities."""

import pytest
from test_data_formats import numbers
from test_misreading import folder

from mkge_jax import UserError
from mkge_jax.io.summary import summarise
from mkge_jax.io.values import value_of

MARCH_FIRST = 2023 + 59 / 365


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, 1234.5) for text in ("1234.5", "1234,5", "1,234.50", "1.234,5", "1 234,5", "1'234.5", "$1,234.50")],
        *[(text, -0.002) for text in ("-2e-3", "−0,002", "(0.002)", "-.002")],
        *[(text, MARCH_FIRST) for text in ("2023-03-01", "2023-03", "2023-03-01T10:30:00Z", "1.3.2023", "1 Mar 2023")],
        ("March 1st, 2023", MARCH_FIRST),
        ("1.234", 1.234),
        ("1,234,567", 1234567),
        ("12 %", 12),
        ("１２．５", 12.5),
        ("-0044-01-01", -44),
        ("31/12/2024", 2024 + 365 / 366),
    ],
)
def test_the_value_of_a_text(text, value):
    assert value_of(text) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [("1,234", "may be 1234 or 1.234"), ("01/03/2023", "day or the month")]
    + [(text, "not a number") for text in ("", "nan", "1e999", "2023-02-30", "1.2.3.4", "12 kg")],
)
def test_a_text_without_one_value(text, message):
    with pytest.raises(UserError, match=message):
        value_of(text)


def test_columns_of_the_entities_give_kinds_and_attributes(tmp_path):
    content = (
        "id;Type;mass;born;shop_id;coat\ndog;pet;1.250;01/03/2023;7;long\ncat;pet;4,5;13/03/2023;8;\nmouse;;n/a;;9;x\n"
    )
    graph = folder(tmp_path, entities__csv=content)
    assert numbers(graph) == {"dog": {"mass": 1250, "born": MARCH_FIRST}, "cat": {"mass": 4.5, "born": 2023 + 71 / 365}}
    assert graph.kinds == ["pet", "pet", "", "", ""] and graph.modalities == ("structure", "numeric")
    summary = summarise(graph)
    assert (summary["kinds"], summary["attributes"], summary["with_numbers"]) == ({"pet": 2}, {"born": 2, "mass": 2}, 2)


def test_only_a_graph_with_attributes_has_their_digest(tmp_path):
    bare = folder(tmp_path).fingerprint()
    first, second = (folder(tmp_path, attributes__tsv=f"dog\tlegs\t{legs}\n").fingerprint() for legs in (3, 4))
    assert first.pop("attributes") != second.pop("attributes") and first == second == bare


def test_a_table_of_attributes_adds_no_entity_and_says_what_it_leaves(tmp_path):
    rows = "4,legs,dog\n3,legs,dog\n4,legs,cat\nmany,legs,mouse\n2,legs,owl\nred,coat,dog\n"
    graph = folder(tmp_path, attributes__csv="value,attribute,id\n" + rows)
    assert numbers(graph) == {"dog": {"legs": 4}, "cat": {"legs": 4}} and len(graph.entities) == 5
    for note in ("line 5: 'many' is no number", "1 values of legs differ", "dates: coat", "no entity matches owl"):
        assert note in " ".join(graph.origin.notes)
    with pytest.raises(UserError, match="matches no entity"):
        folder(tmp_path, attributes__csv="owl,legs,2\n")


@pytest.mark.parametrize("value", ["1,250", "01/03/2023"])
def test_an_ambiguous_value_is_never_guessed(tmp_path, value):
    graph = folder(tmp_path, entities__tsv=f"id\tname\tx\ndog\tRex\t{value}\n")
    assert not numbers(graph) and f"line 2: '{value}' may" in " ".join(graph.origin.notes)
    with pytest.raises(UserError, match=f"line 1: '{value}' may"):
        folder(tmp_path, attributes__tsv=f"dog\tx\t{value}\n")


def test_a_point_before_three_digits_is_decimal_and_reported(tmp_path):
    graph = folder(tmp_path, entities__csv="pet,mass\ndog,1.250\n")
    assert numbers(graph) == {"dog": {"mass": 1.25}} and "read as a decimal point" in " ".join(graph.origin.notes)
