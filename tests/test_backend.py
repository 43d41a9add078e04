"""One question on the command line is answered without JAX, and as JAX answers it."""

import dataclasses
import json
import subprocess
import sys

import helpers
import numpy as np
import pytest
from test_modalities import dated

import mkge_jax
from mkge_jax.cli import parsing, runtime
from mkge_jax.embedding.interactions import INTERACTIONS
from mkge_jax.graph import sums
from mkge_jax.graph.graph import Entity

_COMMANDS = """
import contextlib, io, json, sys
from mkge_jax import main
for arguments in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main.run(arguments) == 0
    print(json.dumps(printed.getvalue()))
assert not {"jax", "scipy", "etils"} & sys.modules.keys()
"""


def without_jax(commands):
    done = subprocess.run([sys.executable, "-c", _COMMANDS], input=json.dumps(commands), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_as_with_jax(mkge, questions):
    commands = [["predict", *question, "--format=json"] for question in questions]
    for command, printed in zip(commands, without_jax(commands), strict=True):
        expected = [
            {name: pytest.approx(own, abs=1e-3) if isinstance(own, float) else own for name, own in row.items()}
            for row in mkge(*command)
        ]
        assert expected and json.loads(printed) == expected


def test_the_second_stage_gives_the_same_answers_confidence_and_reasons(mkge, shop_run, tmp_path):
    rows, entities = dated()
    features = {label: [np.sin(own.numbers["born"] / size) for size in (7, 40, 200)] for label, own in entities.items()}
    entities["new"], features["new"] = Entity(numbers={"born": 1750}), [0.5, -0.5, 0.1]
    model = helpers.trained(mkge_jax.load_graph(rows, entities=entities, text_features=features, holdout=0.15)).model
    assert model.stage.networks and {"numbers: sum", "text: ridge"} <= {*model.stage.features}
    mkge_jax.save(model, tmp_path)
    questions = [("--head=p3", "--relation=knows"), ("--tail=era2", "--relation=era"), ("--head=new", "--relation=era")]
    assert_as_with_jax(
        mkge,
        [[f"--workdir={tmp_path}", *question, "--explain", "--top_k=4"] for question in questions]
        + [[f"--workdir={shop_run}", "--head=item3", "--relation=is_a", "--include_known", "--explain"]]
        + [[f"--workdir={shop_run}", "--neighbours=item3"]],
    )


def test_every_interaction_gives_the_same_answers(mkge, shop_run, tmp_path, quick_compiles):
    model, rng, questions = mkge_jax.load(shop_run), np.random.default_rng(0), []
    for number, name in enumerate([*INTERACTIONS, "transe", "rotate"]):
        settings = {"interaction": name, "norm": 1 + number // 5 % 2, "reciprocal": number % 2 == 1}
        settings |= {"fusion": "sum" if number % 3 == 2 else "terms", "dim": model.config.dim}
        changed = dataclasses.replace(
            model,
            config=dataclasses.replace(model.config, evidence=number % 2, **settings),
            relation_table=helpers.random_params(rng, 1, len(model.relations), **settings).relations,
            stage=model.stage if number % 2 else None,
            rules=model.rules if number % 2 else None,
            calibration=None,
        )
        mkge_jax.save(changed, tmp_path / str(number))
        questions.append([f"--workdir={tmp_path / str(number)}", "--tail=red", "--relation=has_colour", "--top_k=3"])
    assert_as_with_jax(mkge, questions)


def test_export_needs_no_jax(shop_run, tmp_path):
    without_jax([["export", f"--workdir={shop_run}", f"--output={tmp_path}"]])
    np.testing.assert_array_equal(np.load(tmp_path / "entities.npz")["embeddings"], mkge_jax.load(shop_run).main_table)


@pytest.mark.parametrize(
    "flags",
    [
        "--head=a --tail=b",
        "--head=a --relation=r --tail=b",
        "--head=? --relation=r",
        "--head=a --relation=r --text=new",
        "--head=a --relation=r --top_k=1000",
        "--head=a --relation=r --distributed",
        "--queries=file",
    ],
)
def test_other_questions_start_jax(flags):
    assert runtime.needs_jax(*parsing.parse(["predict", *flags.split()]))


@pytest.mark.parametrize("width", [1, 3000])
def test_sums_by_owner_are_a_sparse_product(width):
    rng = np.random.default_rng(0)
    owner, table = np.sort(rng.zipf(1.5, 900) % 190), rng.normal(size=(20, width))
    rows, weights, matrix = rng.integers(20, size=900), rng.normal(size=900), np.zeros((200, 20))
    np.add.at(matrix, (owner, rows), weights)
    np.testing.assert_allclose(sums.by_owner(table, owner, rows, weights, 200), matrix @ table, atol=1e-9)
