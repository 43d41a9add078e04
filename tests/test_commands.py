"""What the commands print and write."""

import html.parser
import json
import shutil
import subprocess
import sys

import helpers
import pytest
from tensorboard.compat.proto.event_pb2 import Event

import mkge_jax
from mkge_jax import presets
from mkge_jax.cli import options, parsing


def test_metrics_json_has_the_agreed_shape(shop_run):
    metrics = json.loads((shop_run / "metrics.json").read_text())
    assert list(metrics["link_prediction"]) == ["default", "score_fn"]
    assert metrics["split"] == "test" and metrics["triples"] == sum(
        r["triples"] for r in metrics["per_relation"].values()
    )
    default = metrics["link_prediction"]["default"]
    assert (
        list(default["raw"])
        == list(metrics["relation_prediction"]["filtered"])
        == ["mr", "mrr", "hits@1", "hits@3", "hits@10"]
    )
    assert default["filtered"]["mrr"] > max(0.9, default["raw"]["mrr"])
    assert metrics["slices"]["unseen_entity"] == {"triples": 0, "filtered": None}
    pooled = sum(r["triples"] * (r["head"]["mr"] + r["tail"]["mr"]) for r in metrics["per_relation"].values())
    assert pooled / (2 * metrics["triples"]) == pytest.approx(default["filtered"]["mr"])


def test_evaluate_needs_only_the_model_file(mkge, shop_run, tmp_path):
    shutil.copy(shop_run / "model.safetensors", tmp_path)
    mkge("evaluate", f"--workdir={tmp_path}")
    assert (tmp_path / "metrics.json").read_text() == (shop_run / "metrics.json").read_text()
    assert "valid triples" in mkge("evaluate", f"--workdir={tmp_path}", "--split=valid").out


def test_inspect(mkge, shop):
    summary = mkge("inspect", f"--data={shop}", "--format=json")
    assert [summary[key] for key in ("entities", "relations", "with_text", "with_images")] == [64, 3, 64, 40]
    assert summary["triples"] == {"train": 116, "valid": 14, "test": 14}
    assert {name: own["type"] for name, own in summary["relation_types"].items()} == {
        "has_colour": "N-1",
        "is_a": "N-1",
        "includes": "1-N",
    }
    graph = mkge_jax.load_graph(shop)
    pairs = {(h, t) for h, _, t in helpers.labelled(graph, "train")}
    assert summary["leakage"] == {
        "inverse": sum((t, h) in pairs for h, _, t in helpers.labelled(graph, "test")),
        "symmetric": 0,
    }
    assert "head,relation,tail (from the header)" in mkge("inspect", f"--data={shop}").out
    assert "triples.train\t116" in mkge("inspect", f"--data={shop}", "--format=tsv").out


def test_the_report_is_self_contained_and_escaped(mkge, shop, tmp_path):
    hostile, data = "<script>alert(1)</script>", shutil.copytree(shop, tmp_path / "data")
    for name, word in (("triples.tsv", "is_a"), ("entities.tsv", "Model")):
        (data / name).write_text((data / name).read_text().replace(word, f'">{hostile}'))
    mkge(f"--data={data}", f"--workdir={tmp_path}", *helpers.QUICK)
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert not [
        tag
        for tag, attributes in tags
        if tag in ("script", "link") or any(k in ("src", "href") and not v.startswith("data:") for k, v in attributes)
    ]
    for part in (
        hostile,
        "Settings",
        "Data",
        "Loss per triple",
        "Validation MRR",
        "By relation",
        "Good answers",
        "The worst answers",
        "Map",
    ):
        assert part in "".join(texts)


def test_the_logs_agree(shop_run):
    log = [json.loads(line) for line in (shop_run / "log.jsonl").read_text().splitlines()]
    assert [row["epoch"] for row in log if "valid_mrr" in row] == [4, 8, 12] and log[-1]["loss"] < log[0]["loss"]
    data, losses = next((shop_run / "tensorboard").iterdir()).read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        losses += [v.simple_value for v in Event.FromString(data[12 : 12 + size]).summary.value if v.tag == "loss"]
        data = data[16 + size :]
    assert losses == pytest.approx([row["loss"] for row in log])


def test_help_shows_one_commands_flags_and_loads_nothing_heavy(mkge):
    for name in options.COMMANDS:
        text = mkge(name, "--help").out
        assert f"mkge {name} --" in text and ("--top_k" in text) == (
            name in ("predict", "search", "audit", "duplicates")
        )
    script = "import sys, mkge_jax.main as m; m.run(['train', '-h']); assert not {'jax', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("path", sorted((helpers.ROOT / "launch").rglob("*.flags")), ids=lambda path: path.stem)
def test_every_flagfile_is_valid(path, monkeypatch):
    monkeypatch.chdir(helpers.ROOT)
    _, given = parsing.parse([f"--flagfile={path}"])
    assert given.source and presets.check(**given.settings)


def test_flags_win_over_the_preset_and_defaults_follow_the_size():
    graph, _ = helpers.random_graph()
    config = mkge_jax.configure(graph, preset="paper", dim=10)
    assert (config.dim, config.margin, config.modalities) == (10, 4, ("structure", "text"))
    assert mkge_jax.configure(graph).batch_size < mkge_jax.configure(mkge_jax.load_graph("wordnet")).batch_size
    with pytest.raises(mkge_jax.UserError, match="image, which the data lacks"):
        mkge_jax.configure(graph, modalities="structure,image")


def test_a_dense_graph_is_regularised_less_than_a_sparse_one():
    rows = [[(f"e{n % size}", f"r{n // 900}", f"e{n // 30 % size}") for n in range(2700)] for size in (30, 2700)]
    dense, sparse = (mkge_jax.configure(mkge_jax.load_graph(own)).n3 for own in rows)
    assert 0.02 <= dense < 0.025 and sparse == 0.04


@pytest.mark.slow
def test_reproduce_prints_seven_tables_and_resumes(mkge, shop, tmp_path, quick_compiles):
    command = (
        "reproduce",
        f"--data={shop}",
        f"--workdir={tmp_path}",
        "--epochs=1",
        "--dim=4",
        "--word_dim=4",
        "--eval_every=0",
    )
    out = mkge(*command).out
    assert all(f"Table {number}:" in out for number in range(2, 9)) and "[92.12]" in out
    metrics = json.loads((tmp_path / "MKGE-bern-0/metrics.json").read_text())
    assert f"{metrics['link_prediction']['SIR']['filtered']['mr']:.1f} [17]" in out
    again = mkge(*command)
    assert again.out == out and again.err.count("Resuming") == 10


def test_reproduce_gives_mean_and_spread():
    from mkge_jax.experiments import paper

    assert paper._cell([{"hits@10": 0.90}, {"hits@10": 0.92}], ["hits@10"], 92.84) == "91.0 ± 1.4 [92.84]"


@pytest.mark.slow
def test_tune_writes_a_flagfile_that_reaches_the_same_validation_mrr(mkge, shop, tmp_path, quick_compiles):
    command = (
        "tune",
        "--space=paper",
        f"--data={shop}",
        f"--workdir={tmp_path}",
        "--epochs=2",
        "--dim=4",
        "--windows=2",
    )
    assert mkge(*command, "--trials=1").err.count("Trial") == 1 == mkge(*command, "--trials=2").err.count("Trial")
    assert "other settings" in mkge(*command, "--dim=6", status=1).err
    mkge(f"--flagfile={tmp_path}/best.flags")
    last = json.loads((tmp_path / "best/log.jsonl").read_text().splitlines()[-1])
    assert f"# Validation MRR {last['valid_mrr']:.4f}" in (tmp_path / "best.flags").read_text()


def test_an_empty_list_says_why(mkge, shop_run):
    ask = ("predict", f"--workdir={shop_run}", "--relation=has_colour")
    assert "item0 has 1 already" in mkge(*ask, "--head=item0").err
    assert "No entity of the sort of red is the head of has_colour" in mkge(*ask, "--head=red").err


def test_a_missing_share_counts_for_one_question(mkge, shop_run):
    ask = ("predict", f"--workdir={shop_run}", "--head=twin1", "--relation=is_a", "--format=json")
    low, high = (mkge(*ask, f"--missing_share={share}")[0]["confidence"] for share in (0.001, 0.5))
    assert low < high and "--missing_share" in mkge(*ask, "--missing_share=2", status=1).err


def test_an_instant_model_is_cleaned_but_not_tuned(mkge, shop, tmp_path):
    data, run = (f"--data={shop}", "--preset=instant", "--modalities=structure,image"), f"--workdir={tmp_path / 'run'}"
    assert "trains nothing" in mkge("tune", *data, run, status=1).err
    mkge(*data, run)
    (tmp_path / "triples.csv").write_text("item0,is_a,blue\n")
    (tmp_path / "merged.csv").write_text("id,into\ntwin1,item47\n")
    mkge("update", run, f"--data={tmp_path}")
    assert mkge("predict", run, "--head=twin1", "--relation=is_a", "--include_known", "--format=json")[0]["known"]
    assert mkge("audit", run, "--format=json")[0]["tail"] == "blue"
    assert all(row["likelihood"] < 0.9 for row in mkge("duplicates", run, "--format=json"))
