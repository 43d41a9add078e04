"""Files that users have stored must open in every later release. Never regenerate `format1`."""

import json
import shutil

import helpers
import numpy as np

import mkge_jax

FORMAT1 = helpers.ROOT / "tests/format1"


def test_a_model_of_format_1_gives_the_scores_that_it_gave_when_it_was_saved():
    model, saved = mkge_jax.load(FORMAT1 / "run"), json.loads((FORMAT1 / "scores.json").read_text())
    larger = mkge_jax.add_entities(model, {"new": mkge_jax.Entity("Model 99", "sturdy red lamp")})
    np.testing.assert_allclose(
        mkge_jax.score_fn(larger.params, larger.ids(saved["triples"])), saved["scores"], atol=1e-4
    )
    assert model.entities[-1] == "added" and model.is_updated and model.evidence


def test_a_checkpoint_of_format_1_resumes(tmp_path):
    workdir = shutil.copytree(FORMAT1 / "run", tmp_path / "run")
    record = json.loads((workdir / "run.json").read_text())["config"]
    config = mkge_jax.Config(**record | {"epochs": record["epochs"] + 1})
    losses = mkge_jax.train(config, mkge_jax.load_graph(FORMAT1 / "data"), workdir).history.losses
    saved = [json.loads(line)["loss"] for line in (FORMAT1 / "run/log.jsonl").read_text().splitlines()]
    assert losses[:-1] == saved and losses[-1] < min(saved[:2])
    assert mkge_jax.load(workdir).entities[-1] == "added"
