"""`fill`: what it predicts, how sure it is, and that all else comes back as it was."""

import csv
import datetime
import decimal
import io
import re
import zipfile

import helpers
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from mkge_jax import UserError, fill
from mkge_jax.filling import fill as filling
from mkge_jax.filling import kernel, problem

COUNTRIES = ["=1+1", "Peru, south", 'The "Isles"']


def stock(count=60, seed=0):
    """Columns in which a town settles the country and the size, and the size nearly settles price and date."""
    rng = np.random.default_rng(seed)
    towns = np.arange(count) % 6
    sizes = towns * 10 + rng.integers(1, 6, count)
    return {
        "sku": [f"{number:03}" for number in range(count)],
        "town": [f"town {town}" for town in towns],
        "country": [COUNTRIES[town % 3] for town in towns],
        "size": sizes.tolist(),
        "price": (sizes * 2.5 + rng.normal(size=count)).round(2).tolist(),
        "made": [datetime.date(2020, 1, 1) + datetime.timedelta(int(size) * 9) for size in sizes],
        "luck": rng.choice(["heads", "tails"], count).tolist(),
    }


def with_blanks(table, **rows):
    return {
        name: [None if row in rows.get(name, ()) else cell for row, cell in enumerate(own)]
        for name, own in table.items()
    }


TRUTH = stock()
GIVEN = with_blanks(TRUTH, country=[0, 1, 2], price=[9], made=[10], luck=[11])


def as_csv(table, **style):
    text = io.StringIO()
    csv.writer(text, **style).writerows([table, *zip(*table.values(), strict=True)])
    return text.getvalue()


def check(filled):
    """`filled` has typed columns by name."""
    assert list(filled)[:7] == list(GIVEN)
    assert list(filled)[7:] == [
        "country_confidence",
        *(f"{name}_{ending}" for name in ("price", "made") for ending in ("confidence", "low", "high")),
    ]
    assert filled["country"] == TRUTH["country"] and filled["luck"] == GIVEN["luck"] and filled["sku"] == GIVEN["sku"]
    assert min(filled["country_confidence"][:3]) > 0.8 and set(filled["country_confidence"][3:]) == {None}
    assert filled["price_low"][9] <= filled["price"][9] <= filled["price_high"][9]
    assert abs(float(filled["price"][9]) - TRUTH["price"][9]) < 8 and filled["price_confidence"][9] == 0.8
    assert abs(filled["made"][10].toordinal() - TRUTH["made"][10].toordinal()) < 40


@pytest.mark.parametrize(
    ("name", "style", "before"),
    [
        ("t.csv", {}, "\ufeffStock list\r\n\r\n"),
        ("t.csv", {"delimiter": ";", "quoting": csv.QUOTE_ALL, "lineterminator": "\n"}, ""),
        ("t.tsv", {"delimiter": "\t", "quoting": csv.QUOTE_NONE, "quotechar": None, "lineterminator": "\n"}, ""),
    ],
)
def test_delimited_text_keeps_its_bytes(tmp_path, name, style, before):
    given = GIVEN | {"town": [f" {town} " for town in GIVEN["town"]]}
    if "quotechar" not in style:
        given["town"] = [town.replace("n 3", "n\n3") for town in given["town"]]
    (tmp_path / name).write_bytes((before + as_csv(given, **style)).encode())
    fill(tmp_path / name, id="sku", output=tmp_path / "out" / name)
    written = (tmp_path / "out" / name).read_bytes().decode()
    assert written.startswith(before)
    rows = list(csv.DictReader(io.StringIO(written.removeprefix(before), newline=""), **style))
    assert [row["country"] for row in rows] == TRUTH["country"] and rows[10]["made"].startswith("2021-0")
    for row in range(12, 60):
        line = as_csv({key: own[row : row + 1] for key, own in given.items()}, **style).split("\n", 1)[1]
        assert line.rstrip("\r\n") + style.get("delimiter", ",") * 7 in written


def test_parquet_keeps_its_types_and_what_is_not_read(tmp_path):
    table = pa.table(GIVEN | {"price": [p and decimal.Decimal(f"{p:.2f}") for p in GIVEN["price"]]})
    table = table.set_column(2, "country", table["country"].dictionary_encode())
    table = table.append_column("blob", pa.array([b"\xff"] * 60))
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    fill(tmp_path / "t.parquet", id="sku", output=tmp_path / "out.parquet")
    filled = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert filled.schema.types[:8] == table.schema.types and filled["blob"] == table["blob"]
    check(filled.drop_columns("blob").to_pydict())


def test_a_workbook_keeps_its_other_sheets_styles_and_formulas_and_text_stays_text(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "A cover"
    page = book.create_sheet("stock")
    for row in [["Stock list"], list(GIVEN), *zip(*GIVEN.values(), strict=True)]:
        page.append(row)
    for (cell,) in page["C6:C62"]:
        cell.data_type = "s"
    page["A2"].font, page["E30"] = openpyxl.styles.Font(bold=True), '=IF(1,"",2)'
    book.save(tmp_path / "t.xlsx")
    fill(tmp_path / "t.xlsx", id="sku", output=tmp_path / "out.xlsx")
    page = openpyxl.load_workbook(tmp_path / "out.xlsx")["stock"]
    check({own[0]: list(own[1:]) for own in page.iter_cols(min_row=2, values_only=True)})
    assert page["C3"].data_type == "s" and page["A2"].font.bold and page["A1"].value == "Stock list"
    assert page["E30"].value == '=IF(1,"",2)' and page["I30"].value is None
    before, after = (zipfile.ZipFile(tmp_path / name) for name in ("t.xlsx", "out.xlsx"))
    assert [part for part in before.namelist() if before.read(part) != after.read(part)] == ["xl/worksheets/sheet2.xml"]


def test_another_format_never_gets_a_formula(tmp_path):
    (tmp_path / "t.csv").write_text(as_csv(GIVEN))
    fill(tmp_path / "t.csv", id="sku", output=tmp_path / "out.xlsx")
    page = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in page[2][:3:2]] == [("000", "s"), ("=1+1", "s")]
    assert page["D2"].value == TRUTH["size"][0]
    fill(GIVEN, id="sku", output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("000,town 0,'=1+1,")


def test_a_pandas_frame_keeps_its_index_and_types():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(GIVEN).astype({"country": "category", "made": "datetime64[ns]"})
    frame.index = np.arange(60)[::-1] ** 2
    before, filled = frame.copy(), fill(frame, id="sku")
    pandas.testing.assert_frame_equal(frame, before)
    pandas.testing.assert_frame_equal(filled[list(frame)].mask(frame.isna()), frame)
    check(pa.Table.from_pandas(filled, preserve_index=False).to_pydict())


def test_mistakes_are_named_and_the_input_is_never_overwritten(tmp_path):
    (tmp_path / "t.csv").write_text(as_csv(GIVEN))
    (tmp_path / "link.csv").symlink_to(tmp_path / "t.csv")
    for options, message in [
        ({"output": tmp_path / "link.csv"}, "never overwritten"),
        ({"output": tmp_path / "t.pdf"}, "ends in one of"),
        ({"min_confidence": 50}, "from 0 to 1"),
        ({"confidence": 1}, "confidence"),
    ]:
        with pytest.raises(UserError, match=message):
            fill(tmp_path / "t.csv", id="sku", **options)
    with pytest.raises(UserError, match="never overwritten"):
        fill(tmp_path, id="sku", output=tmp_path)


def test_reasons_lists_and_a_second_pass():
    tags = [["red|sweet", "green|sour"][row % 2] for row in range(60)]
    filled = fill(with_blanks(TRUTH | {"tags": tags}, tags=[1], country=[4]), id="sku", explain=True)
    assert sorted(filled["tags"][1].as_py().split("|")) == ["green", "sour"]
    assert "Of the rows with town “town 4”, 9 of 9 have it." in filled["country_reason"][4].as_py()
    assert fill(filled, id="sku") == filled


def test_links_are_filled_and_linked_rows_are_evidence(tmp_path):
    people = {"id": [f"p{n}" for n in range(80)], "spouse": [f"p{n ^ 1}" for n in range(80)]}
    people |= {"firm": [f"f{n}" for n in range(80)], "language": [["es", "fr", "de"][n % 3] for n in range(80)]}
    firms = {"id": people["firm"], "land": [["Spain", "France", "Austria"][n % 3] for n in range(80)]}
    (tmp_path / "people.csv").write_text(as_csv(with_blanks(people, spouse=[6], language=[20, 21])))
    (tmp_path / "firms.csv").write_text(as_csv(with_blanks(firms, land=[30])))
    filled = fill(tmp_path, id="id", output=tmp_path / "out")
    assert filled["people"].select(list(people)).to_pydict() == people
    assert filled["firms"].select(list(firms)).to_pydict() == firms
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["firms.csv", "people.csv"]


def test_confidence_and_intervals_hold_where_blanks_come_together(monkeypatch):
    """The town gives the country away, but rows without a country have no town either."""
    monkeypatch.setattr(problem, "FITTED_ROWS", 500)
    monkeypatch.setattr(kernel, "TUNING_ROWS", 200)
    rng, count = np.random.default_rng(0), 1200
    countries, sizes = rng.integers(3, size=count), rng.normal(size=count)
    truth = {
        "country": [f"c{own}" for own in countries],
        "town": [f"t{own}-{rng.integers(4)}" for own in countries],
        "hint": [f"h{own if rng.random() < 0.55 else rng.integers(3)}" for own in countries],
        "size": sizes.round(3).tolist(),
        "price": np.exp(sizes + rng.normal(size=count) / 3).round(3).tolist(),
    }
    given = with_blanks(truth, country=range(600), town=range(570), price=range(600, count))
    filled = fill(given, id="", min_confidence=0).to_pydict()
    right = np.equal(filled["country"], truth["country"])
    assert right[:570].mean() > 0.65 and right[570:600].mean() > 0.9
    assert abs(np.mean(filled["country_confidence"][:570]) - right[:570].mean()) < 0.06
    low, price, high = (np.array(own[600:]) for own in (filled["price_low"], truth["price"], filled["price_high"]))
    assert 0.75 < ((low <= price) & (price <= high)).mean() < 0.85


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_left_alone_however_rare_its_values(seed):
    rng = np.random.default_rng(seed)
    table = {f"c{size}": [f"v{own}" for own in rng.integers(size, size=80)] for size in (2, 8, 70)}
    table |= {"id": [f"r{n}" for n in range(80)], "link": [f"r{n}" for n in rng.integers(80, size=80)]}
    table["number"] = rng.normal(size=80).tolist()
    _, (result,) = filling.run(
        with_blanks(table, **{name: [n] for n, name in enumerate(table) if name != "id"}), id="id"
    )
    assert not result.edits.added
    assert sum("cannot be predicted" in own.left_alone for own in result.outcomes) == 5


def test_a_hidden_rows_prediction_is_that_of_a_fit_without_it():
    rng = np.random.default_rng(0)
    vectors, targets = [rng.normal(size=(30, 3)).astype(np.float32)], rng.normal(size=(30, 2)).astype(np.float32)
    weights, rows = kernel.tuned(vectors, targets), np.arange(30)
    whole, without = (kernel.Process(weights, vectors, own, targets[own]) for own in (rows, rows[1:]))
    asked = [vectors[0] * [1, 0, 1]]
    np.testing.assert_allclose(whole.predict(asked, rows[:1]), without.predict(asked, rows[:1]), atol=1e-3)


def test_rows_beyond_the_fitted_ones_still_count(monkeypatch):
    monkeypatch.setattr(problem, "FITTED_ROWS", 100)
    towns = np.arange(1500) % 300
    rents = np.random.default_rng(0).normal(500, 100, 300).round()[towns]
    truth = {"town": [f"t{n}" for n in towns], "land": [f"c{n % 7}" for n in towns], "rent": rents.tolist()}
    filled = fill(with_blanks(truth, land=range(50), rent=range(50, 100))).to_pydict()
    assert filled["land"] == truth["land"] and np.abs(filled["rent"] - rents)[50:100].mean() < 15


@pytest.mark.slow
def test_the_command_says_what_it_did_and_keeps_a_model(tmp_path, mkge):
    (tmp_path / "t.csv").write_text(as_csv(GIVEN))
    flags = f"--data={tmp_path / 't.csv'}", "--id=sku", f"--output={tmp_path / 'out.csv'}"
    printed = mkge("fill", *flags, f"--workdir={tmp_path / 'run'}", *helpers.QUICK)
    assert re.search(r"^country +3 +3 +9\d% +100% +33%$", printed.out, re.MULTILINE)
    assert re.search(r"^luck +1 +0 .*\n +Left alone. It cannot be predicted", printed.out, re.MULTILINE)
    assert "does not use" not in printed.err
    question = "--head=000", "--relation=country", "--kind=country"
    assert len(mkge("predict", f"--workdir={tmp_path / 'run'}", *question, "--format=json")) == 3
    outcomes = {own["column"]: own for own in mkge("fill", *flags, "--min_confidence=0.9", "--format=json")}
    assert outcomes["country"]["filled"] == 3 and outcomes["price"]["filled"] == 0
    assert "--output" in mkge("fill", *flags[:2], status=1).err
    assert "--init_from" in mkge("update", *flags[:2], f"--workdir={tmp_path / 'run'}", status=1).err


def test_columns_that_give_nothing_to_learn_say_why():
    table = {"mark": ["x"] * 20, "rate": [2.5] * 20, "few": ["a", "b"] * 2 + [None] * 16, "none": [None] * 20}
    table |= {"code": [f"c{n}" for n in range(20)], "own": [f"v{n}" for n in range(20)]}
    given = with_blanks(table, mark=[0], rate=[1], code=[2], own=[3])
    _, (result,) = filling.run(given, id="", columns="own=category")
    words = ["same value", "same value", "fewer than 10", "no values", "read as ignore", "commonest value"]
    assert (
        all(word in own.left_alone for word, own in zip(words, result.outcomes, strict=True)) and not result.edits.added
    )


def test_ready_made_features_are_evidence():
    kinds = [f"k{row % 3}" for row in range(45)]
    vectors = {str(row + 1): np.eye(3)[row % 3] for row in range(45)}
    filled = fill(with_blanks({"kind": kinds, "shop": ["a"] * 45}, kind=[0, 1, 2]), id="", image_features=vectors)
    assert filled["kind"].to_pylist() == kinds
