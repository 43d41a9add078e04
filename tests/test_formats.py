"""Files that users have stored must open in every later release. Never regenerate the samples."""

import json
import shutil

import helpers
import numpy as np
import pytest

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


def test_format_1_gains_the_second_stage_when_its_command_is_repeated_and_loses_no_accuracy(mkge, tmp_path):
    """Today's defaults differ from that run's settings, which it keeps."""
    workdir = shutil.copytree(FORMAT1 / "run", tmp_path / "run")
    earlier = mkge_jax.load(workdir)
    assert mkge_jax.predict(earlier, "item0", "is_a")[0].confidence is None
    assert "Resuming from epoch 4" in mkge(f"--data={FORMAT1}/data", f"--workdir={workdir}").err
    model = mkge_jax.load(workdir)
    np.testing.assert_allclose(model.main_table, earlier.main_table, atol=1e-5)
    assert model.mined and mkge_jax.predict(model, "item0", "is_a", include_known=True)[0].confidence == 1
    before, after = (
        mkge_jax.evaluate(own)["link_prediction"]["default"]["filtered"]["mrr"] for own in (earlier, model)
    )
    assert after >= before


def test_a_run_resumes_with_the_rates_that_were_the_defaults_when_it_began(mkge, tmp_path):
    command = f"--data={FORMAT1}/data", f"--workdir={tmp_path}", "--modalities=structure", "--dim=8", "--evidence=0"
    mkge(*command, "--epochs=1", "--learning_rate=0.05", "--n3=0.008")
    assert "Resuming from epoch 1" in mkge(*command, "--epochs=2").err
    config = mkge_jax.load(tmp_path).config
    assert (config.learning_rate, config.n3) == (0.05, 0.008)
    assert "--n3 was 0.008" in mkge(*command, "--epochs=2", "--n3=0.1", status=1).err


@pytest.mark.parametrize("sample", ["format2", "format3", "format4"])
def test_a_model_gives_the_answers_that_it_gave_when_it_was_saved(sample):
    folder = helpers.ROOT / "tests" / sample
    model, saved = mkge_jax.load(folder), json.loads((folder / "answers.json").read_text())
    assert model.mined.differences and model.is_updated == (sample != "format2")
    for query, answers in saved:
        found = mkge_jax.predict(model, *query, top_k=3)
        assert [[a.head, a.relation, a.tail] for a in found] == [answer[:3] for answer in answers]
        np.testing.assert_allclose(
            [[a.score, a.confidence] for a in found], [answer[3:] for answer in answers], atol=2e-3
        )
