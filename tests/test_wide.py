"""Wide tables as graphs."""

import datetime

import helpers
import numpy as np
import pyarrow as pa
import pytest
from helpers import labelled

import mkge_jax
from mkge_jax import UserError
from mkge_jax.io.wide import sheets

PETS = """sku,name,colour,tags,about,weight,born,photo,mother,zip
p1,Rex,brown,loud|big,"A large dog that barks at the postman, and at night",31.5 kg,2019-07-02,pics/rex.png,p3,01234
p2,Tom,grey,small,A cat who sleeps all day on the warm kitchen stove,4.2 kg,2021-01-01,,,01234
p3,Bella,brown,big|calm,An old dog who is patient with children and with cats,900 g,,,,99501
p4,Kit,,small|loud,,n/a,2023-01-01,,p2,99501
"""


def column(cells, name="x", **options):
    (sheet,) = sheets.read({name: cells, "other": ["a"] * len(cells)}, "", options.get("columns"), [])
    return sheet.columns[0]


def test_each_kind_of_column(tmp_path):
    (tmp_path / "pets.csv").write_text(PETS)
    picture = helpers.write_picture(tmp_path / "pics/rex.png")
    graph = mkge_jax.load_graph(tmp_path / "pets.csv", id="sku", holdout=0)
    assert {fact for fact in labelled(graph) if fact[0] == "p1"} == {
        ("p1", "colour", "colour:brown"),
        ("p1", "tags", "tags:loud"),
        ("p1", "tags", "tags:big"),
        ("p1", "mother", "p3"),
        ("p1", "zip", "zip:01234"),
    }
    assert len(graph.train) == 16
    rex, bella, kit, brown = map(graph.entities.index, ("p1", "p3", "p4", "colour:brown"))
    assert (graph.names[rex], graph.kinds[rex], graph.names[brown], graph.kinds[brown]) == (
        "Rex",
        "pets",
        "brown",
        "colour",
    )
    assert graph.descriptions[rex].startswith("A large dog")
    assert [own.name for own in graph.pictures[rex]] == [str(picture)]
    numbers = graph.attributes.by_entity()
    assert numbers[rex] == {"weight": 31.5, "born": 2019 + 182 / 365}
    assert numbers[bella] == {"weight": pytest.approx(0.9)} and numbers[kit] == {"born": 2023}


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (["Paris, Texas", "Austin, Texas", "Reno, Nevada"] * 10, "category"),
        (["Acme, Inc.", "Globex", "Initech"] * 10, "category"),
        (["Action, Drama", "Drama", "Comedy, Action"] * 10, "list"),
        (["a; b", "a; c", "d"] * 10, "list"),
        (["['a', 'b']", "['c']", "[]"] * 10, "list"),
        (["12A", "3F", "7C"] * 10, "category"),
        (["1st", "2nd", "3rd"] * 10, "category"),
        (["0", "1"] * 15, "category"),
        ([True, False] * 15, "category"),
        (["80 km/h", "95.5 km/h"] * 15, "number"),
        (["$1.2M", "$900k", "$3M"] * 10, "number"),
        ([datetime.date(2020, 1, day + 1) for day in range(30)], "date"),
        ([f"Film {number}" for number in range(30)], "name"),
        ([f"A long story, number {number}, about what happened next" for number in range(30)], "text"),
        ([f"这是一个关于第{number}号商品的很长的描述性句子没有空格" for number in range(30)], "text"),
        ([f"https://example.org/{number}.jpg" for number in range(30)], "ignore"),
        ([f"X-{number}" for number in range(30)], "ignore"),
        ([None] * 30, "ignore"),
    ],
)
def test_a_column_is_judged_by_its_values(cells, role):
    assert column(cells).role == role


@pytest.mark.parametrize(
    ("cells", "number", "written"),
    [
        (["6.9 kg", "13.0 kg", "100.0 kg"], 7.04, "7.0 kg"),
        (["6.9 kg (15.2 lbs)", "13.5 kg (29.8 lbs)"], 7.26, "7.3 kg"),
        (["$1,200.50", "$3.00", "$15.25"], 2345.1, "$2,345.10"),
        (["1.200,5 €", "3,5 €"], 2345.12, "2.345,1 €"),
        (["12", "-7", "300"], -4.6, "-5"),
        (["Jun 12 1998", "Aug 07 1998"], 2001.0, "Jan 01 2001"),
        (["31/12/2024", "01/02/2024"], 2021 + 31 / 365, "01/02/2021"),
        (["2024-12-31 10:30:00", "2024-02-01 11:00:00"], 2021.0, "2021-01-01 00:00:00"),
    ],
)
def test_a_new_number_is_written_as_the_others_are(cells, number, written):
    style = column(cells).quantities.style
    assert style.text(style.value(number)) == written


def test_one_flag_corrects_columns_and_mistakes_in_it_are_named():
    table = {"year": [1999, 2000, 1999], "size: EU, US": ["a b", "c", "c"], "colour": ["red"] * 3}
    graph = mkge_jax.load_graph(table, id="", columns="year=category,size: EU, US=text", holdout=0)
    assert ("3", "year", "year:1999") in labelled(graph) and sorted(graph.relations) == ["colour", "year"]
    assert graph.descriptions[graph.entities.index("1")] == "a b"
    for options, message in [
        ({"columns": "yaer=category"}, "'yaer', which is no column. There are year"),
        ({"columns": "head,relation,tail"}, "must be like zip=category"),
        ({"columns": "colour=number"}, "colour cannot be read as numbers"),
        ({"columns": "colour=link"}, "holds no id"),
        ({"columns": "colour=ignore,size: EU, US=ignore"}, "no triples"),
        ({"id": "sku"}, "--id names 'sku', which is no column"),
        ({"id": "year"}, "row 3: '1999' is the id of row 1 too.*--id= with nothing"),
    ]:
        with pytest.raises(UserError, match=message):
            mkge_jax.load_graph(table, **{"id": ""} | options)


def test_tables_of_a_folder_link_to_each_other_and_counts_do_not(tmp_path):
    (tmp_path / "suppliers.csv").write_text("id,country\n1,Peru\n2,Chile\n3,Peru\n")
    (tmp_path / "products.csv").write_text("id,supplier_id,stock,parent_id\n1,2,3,\n2,2,1,1\n3,1,2,1\n")
    helpers.write_picture(tmp_path / "images/products:2.png")
    graph = mkge_jax.load_graph(tmp_path, id="id", holdout=0)
    assert {fact for fact in labelled(graph) if fact[0].endswith(":2")} == {
        ("products:2", "supplier_id", "suppliers:2"),
        ("products:2", "parent_id", "products:1"),
        ("suppliers:2", "country", "country:Chile"),
    }
    assert graph.attributes.names == ["stock"] and list(graph.pictures) == [graph.entities.index("products:2")]


def test_tables_with_ids_of_their_own_and_a_list_of_links(tmp_path):
    (tmp_path / "people.csv").write_text("person,town\nann,Oslo\nbob,Oslo\n")
    (tmp_path / "books.tsv").write_text("isbn\tauthors\tperson\nb1\tann; bob\tann\nb2\tbob\tann\n")
    graph = mkge_jax.load_graph(tmp_path, id="person,isbn", holdout=0)
    assert {fact[1:] for fact in labelled(graph) if fact[0] == "b1"} == {
        ("authors", "ann"),
        ("authors", "bob"),
        ("person", "ann"),
    }
    assert graph.names[graph.entities.index("ann")] == "ann"


def test_na_is_a_value_unless_the_table_writes_its_blanks_so():
    def blanks(**table):
        return sheets.read(table, "", None, [])[0].columns[0].blank.tolist()

    assert blanks(country=["NA", "ZA", "ZA"], size=["1", "", "3"]) == [False, False, False]
    assert blanks(country=["NA", "", "ZA"], size=["1", "NA", "3"]) == [False, True, False]
    assert blanks(country=["NA", "ZA", "ZA"], size=["1", "NA", "3"]) == [True, False, False]


def test_a_title_row_numbers_and_sums_are_no_data(tmp_path):
    (tmp_path / "t.csv").write_text("Stock in May\n\n;sku;colour;price\n0;a;red;1,5\n1;b;red;2,5\n;Total;;4\n")
    graph = mkge_jax.load_graph(tmp_path / "t.csv", id="sku", holdout=0)
    assert labelled(graph) == {("a", "colour", "colour:red"), ("b", "colour", "colour:red")}
    assert graph.attributes.names == ["price"] and graph.attributes.value.tolist() == [1.5, 2.5]


def test_an_arrow_table_with_lists_and_ids_that_became_floats():
    table = pa.table({"id": [1, 2], "tags": [["a", "b"], ["b"]], "manager": [np.nan, 1.0]})
    assert labelled(mkge_jax.load_graph(table, id="id", holdout=0)) == {
        ("1", "tags", "tags:a"),
        ("1", "tags", "tags:b"),
        ("2", "tags", "tags:b"),
        ("2", "manager", "1"),
    }


def test_the_refusal_names_the_flag_and_inspect_shows_each_column(tmp_path, mkge):
    (tmp_path / "pets.csv").write_text(PETS)
    data = f"--data={tmp_path / 'pets.csv'}"
    assert "--id=sku" in mkge("inspect", data, status=1).err
    lines = [" ".join(line.split()) for line in mkge("inspect", data, "--id=sku").out.splitlines()]
    assert {
        "tags list split at | loud|big 4 0",
        "weight number in kg 31.5 kg 3 1",
        "mother link to pets p3 2 2",
    } <= set(lines)
    columns = mkge("inspect", data, "--id=", "--columns=zip=ignore", "--format=json")["wide_columns"]
    assert (columns[-1]["column"], columns[-1]["role"]) == ("zip", "ignore")


def test_numbers_link_only_where_chance_cannot_explain_it():
    def role(first, name):
        table = {"id": list(range(first, first + 9)), name: [first + row // 3 for row in range(9)]}
        return sheets.read(table, "id", None, [])[0].columns[1].role

    assert [role(1, name) for name in ("manager_rating", "evolves_from", "ManagerID")] == ["number", "number", "link"]
    assert role(5001, "evolves_from") == "link"


def test_names_of_pictures_may_start_at_the_picture_folder(tmp_path):
    picture = helpers.write_picture(tmp_path / "pics/rex.png")
    graph = mkge_jax.load_graph({"photo": ["rex.png"], "colour": ["red"]}, id="", images=tmp_path / "pics", holdout=0)
    assert [own.name for own in graph.pictures[0]] == [str(picture)]
