"""Several devices, several processes, and lowering for accelerators that are not here."""

import dataclasses
import json
import re
import shutil
import subprocess

import helpers
import jax
import numpy as np
import pytest
from etils import epath
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import mkge_jax
from mkge_jax import presets, sharding
from mkge_jax.graph.triples import Sparse
from mkge_jax.pretrained import alexnet, frozen
from mkge_jax.retrieval import kernel, scan
from mkge_jax.retrieval.tables import Blocks
from mkge_jax.training import state, step, tables
from mkge_jax.training.checkpoint import Checkpoints

SMALL = {"text_encoder": "cnn", "dim": 8, "word_dim": 8, "hidden": 4, "batch_size": 50, "eval_every": 0}
# SGD, because Adam and Adagrad turn the rounding of a gradient near 0 into a whole step.
SGD = SMALL | {"optimizer": "sgd", "learning_rate": 0.01, "encoder_learning_rate": 0, "epochs": 2}
KINDS = {"paper": {"preset": "paper", "norm": 2}, "sampled": {"negatives": 14}, "full": {"negatives": 0}}


def fitting(entities=31, **settings):
    graph, features = helpers.random_graph(entities)
    return helpers.fitting(presets.check(**settings), graph, features)


def assert_close(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-5), a, b)


@pytest.mark.parametrize(("kind", "devices"), [("paper", 3), ("sampled", 8), ("full", 3)])
def test_training_does_not_depend_on_the_device_count(kind, devices):
    one, many = (fitting(**SGD | KINDS[kind]).run(sharding.make_mesh(count))[1] for count in (1, devices))
    assert_close(one.params, many.params)
    assert many.history.losses == pytest.approx(one.history.losses, rel=1e-5)


@pytest.mark.parametrize(("kind", "devices"), [("paper", 1), ("paper", 3), ("sampled", 8)])
def test_validation_sees_the_vectors_that_the_model_has(kind, devices):
    """Three entities have no training triple: one has text, one a picture and one nothing."""
    graph, features = helpers.random_graph(31)
    descriptions = ["", "", "red lamp", *graph.descriptions[3:]]
    graph = dataclasses.replace(graph, train=graph.train[graph.train[:, ::2].min(1) > 2], descriptions=descriptions)
    own, mesh = helpers.fitting(presets.check(**SGD | KINDS[kind]), graph, features), sharding.make_mesh(devices)
    params, inputs = state.initial(own.problem, mesh).params, {each.name: x for each, x in own.inputs.items()}
    others = tables.Others.of(own.problem, inputs, graph.trained, graph.entities, devices)
    made = tables.build(own.problem, mesh, 31)(
        params, own.problem.place(mesh).inputs, sharding.place(others, mesh, sharding.ROWS)
    )
    expected = own.model(jax.tree.map(np.asarray, params)).vectors.views
    assert_close({view: np.asarray(table)[:31] for view, table in made.items()}, expected)


@pytest.mark.slow
def test_a_checkpoint_restores_on_any_device_count(tmp_path):
    checkpoints = Checkpoints(epath.Path(tmp_path))
    for epochs, devices in ((1, 8), (2, 3), (3, 1)):
        outcome = fitting(**SGD | KINDS["paper"] | {"epochs": epochs}).run(sharding.make_mesh(devices), checkpoints)[1]
    assert_close(outcome.params, fitting(**SGD | KINDS["paper"] | {"epochs": 3}).run(sharding.make_mesh())[1].params)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2", "3"]


@pytest.mark.slow
def test_memory_falls_with_the_device_count_and_no_step_gathers_a_table():
    entities, dim = 24_000, 64
    problem = fitting(entities, **SMALL | {"dim": dim, "negatives": 32, "evidence": 0}).problem
    held = {}
    for devices in (1, 8):
        mesh = sharding.make_mesh(devices)
        data = problem.place(mesh)
        compiled = step.build(problem, mesh).lower(state.abstract(problem, mesh), data, 0, 1).compile()
        memory = compiled.memory_analysis()
        held[devices] = memory.argument_size_in_bytes
        assert not re.search(rf"f32\[{entities // devices},{dim}\]\S* copy\(", compiled.as_text())
    assert held[8] < held[1] / 6
    moved = re.findall(r"= (.*?) (?:all-gather|all-reduce|reduce-scatter|all-to-all)\(", compiled.as_text())
    sizes = [
        np.prod([int(n) for n in shape.split(",")]) for result in moved for shape in re.findall(r"\[([\d,]+)\]", result)
    ]
    assert sizes and max(sizes) < entities * dim / 50


@pytest.mark.slow
def test_two_processes_match_one(shop, tmp_path):
    flags = [f"--data={shop}", *helpers.QUICK, "--optimizer=sgd", "--encoder_learning_rate=0", "--learning_rate=0.02"]

    def together(*arguments):
        joining = helpers.two_hosts()
        processes = [
            helpers.start(*arguments, f"--workdir={tmp_path}/two", *joining, f"--process_id={i}") for i in (0, 1)
        ]
        try:
            return [helpers.finish(process) for process in processes]
        finally:
            for process in processes:
                process.kill()

    together(*flags, "--epochs=4")
    (out, err), (other_out, _) = together(*flags)
    assert "Resuming from epoch 4" in err and "MRR" in out and "MRR" not in other_out
    helpers.finish(helpers.start(*flags, f"--workdir={tmp_path}/one", devices=2))
    one, two = (mkge_jax.load(tmp_path / name) for name in ("one", "two"))
    assert_close(one.tables, two.tables)
    (tmp_path / "two/metrics.json").unlink()
    together("evaluate")
    assert json.loads((tmp_path / "two/metrics.json").read_text()) == mkge_jax.evaluate(two)


MESH = AbstractMesh((8,), (sharding.AXIS,), (AxisType.Auto,))


def abstract(tree, spec=sharding.WHOLE):
    def shape(x):
        rows = (sharding.round_up(x.shape[0], 8),) if spec == sharding.ROWS else np.shape(x)[:1]
        return jax.ShapeDtypeStruct(rows + np.shape(x)[1:], x.dtype, sharding=NamedSharding(MESH, spec))

    return jax.tree.map(shape, tree)


def lower(function, *arguments, platform="tpu", **options):
    exported = jax.export.export(function, platforms=[platform], **options)(*arguments)
    assert exported.platforms == (platform,) and exported.nr_devices == 8
    return exported.mlir_module()


@pytest.mark.parametrize("kind", ["paper", "sampled"])
def test_training_lowers_for_tpu(kind):
    problem = fitting(**SMALL | KINDS[kind]).problem
    data = state.Data(*map(abstract, problem.data, state.DATA_SPECS))
    module = lower(step.build(problem, MESH), state.abstract(problem, MESH), data, *abstract([np.int32(0)] * 2))
    assert "stablehlo.while" in module and "callback" not in module


@pytest.mark.parametrize(
    ("interaction", "method", "platform"),
    [("transe", "portable", "tpu"), ("complex", "portable", "tpu"), ("transe", "kernel", "cuda")],
)
def test_ranking_lowers_for_accelerators(interaction, method, platform):
    params = helpers.random_params(np.random.default_rng(0), 512, 3, 50, interaction=interaction)
    blocks, ids = Blocks.of(512, MESH), np.zeros(16, np.int32)
    program = (kernel if method == "kernel" else scan).program(params.scorer, blocks)
    adjustments = scan.Adjustments.of(Sparse.of([], np.add), (ids, ids), len(ids))
    batch = scan.Batch(params.rows(ids), ids, adjustments, scan.Asked.of(blocks.asked_room(len(ids)), ids, ids, ids))
    unchecked = [jax.export.DisabledSafetyCheck.custom_call("mosaic_gpu_v2")]
    arguments = abstract(scan.Entities(params.views), sharding.ROWS), abstract(params.relations), abstract(batch)
    module = lower(program, *arguments, platform=platform, disabled_checks=unchecked)
    assert "all_reduce" in module and ("mosaic_gpu" in module) == (method == "kernel")


def test_alexnet_and_score_fn_lower_for_tpu(shop_run):
    pixels = np.zeros((8, 224, 224, 3), np.uint8)
    weights = jax.eval_shape(alexnet.AlexNet().init, jax.random.key(0), np.float32(pixels))["params"]
    features = jax.jit(lambda params, x: frozen.apply_to_pixels(alexnet.AlexNet(), params, x))
    assert "convolution" in lower(features, abstract(weights), abstract(pixels, sharding.ROWS))
    model = mkge_jax.load(shop_run)
    assert "gather" in lower(jax.jit(mkge_jax.score_fn), abstract(model.params), abstract(model.known, sharding.ROWS))


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_tpu_script_in_a_dry_run():
    script = ["bash", helpers.ROOT / "launch/tpu.sh", "--dry-run", "pod", "zone-a"]
    lines = subprocess.check_output([*script, "gs://bucket/run", "--data=my data"], text=True).splitlines()
    assert len(lines) == 4 and all("--worker=all" in line for line in lines[1:])
    assert "tpu" in lines[2] and "--workdir=gs://bucket/run" in lines[3] and r"my\\\ data" in lines[3]
    assert "tail" in subprocess.check_output([*script[:3], "--follow", *script[3:]], text=True)
    assert subprocess.run([*script, "local/run"], capture_output=True).returncode == 2
