"""The programs of a run, compiled for real GPUs by XLA's CUDA plugin. Nothing is run, so no GPU is needed.

`.ci/run` shows how to install the plugin. It sets MKGE_NEEDS_CUDA_PLUGIN, under which these tests cannot be skipped.
"""

import dataclasses
import functools
import importlib.util
import math
import os
import re

import gpus
import helpers
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mkge_jax
from mkge_jax import presets, sharding
from mkge_jax.pretrained import alexnet, bert, dinov2, frozen, packing, siglip
from mkge_jax.pretrained.transformer import Layout
from mkge_jax.reranking import comparisons, likeness, network
from mkge_jax.retrieval import candidates, counting, kernel, ranking
from mkge_jax.training import state, step, tables

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin") and not os.environ.get("MKGE_NEEDS_CUDA_PLUGIN"),
    reason="needs jax-cuda13-plugin",
)

MIB = 2**20
ENTITIES = 65_536
SCORES = {
    "paper": {"dim": 50, "interaction": "transe", "modalities": "structure,text,image"},
    "accurate": {"dim": 256, "interaction": "complex", "fusion": "sum", "reciprocal": True},
}


@pytest.fixture(params=[("H100", 1), ("H100", 4), ("A100", 1)], ids=lambda machine: f"{machine[1]}x{machine[0]}")
def mesh(request):
    return gpus.mesh(*request.param)


@pytest.fixture(autouse=True)
def no_compilation_cache():
    """It has no key for a program that cannot be loaded."""
    jax.config.update("jax_enable_compilation_cache", False)
    yield
    jax.config.update("jax_enable_compilation_cache", True)


def temporary(program):
    """The MiB that each device needs besides the arguments and the results."""
    return program.memory_analysis().temp_size_in_bytes / MIB


def result_sizes(program, operations):
    """The number of floats in each result of the operations that a regular expression names."""
    results = re.findall(rf"= (.*?) (?:{operations})\(", program.as_text())
    shapes = re.findall(r"\b(?:f32|bf16)\[([\d,]+)\]", " ".join(results))
    return [math.prod(map(int, shape.split(","))) for shape in shapes]


def moved(program):
    return result_sizes(program, "(?:all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-start)?")


@functools.cache
def problem_of(preset):
    settings = {"paper": {}, "accurate": {"negatives": 1024}}[preset]  # A softmax over all would read every row.
    config = presets.check(preset=preset, text_encoder="cnn", evidence=0, **settings)
    return helpers.fitting(config, *helpers.random_graph(ENTITIES)).problem


@pytest.mark.parametrize(("preset", "budget"), [("paper", 48), ("accurate", 80)])
def test_a_training_step_copies_and_gathers_no_table(preset, budget, mesh):
    """On an H100, 32 MiB of each budget is the workspace of cuBLAS."""
    problem = problem_of(preset)
    start = state.abstract(problem, mesh)
    data = state.Data(
        *(gpus.placed(part, mesh, spec) for part, spec in zip(problem.data, state.DATA_SPECS, strict=True))
    )
    number = gpus.array(mesh, (), np.int32)
    program = gpus.compiled(step.build(problem, mesh), start, data, number, number)
    own_rows = start.params["structure"].size // mesh.size
    assert max(result_sizes(program, "copy|gather|transpose") + moved(program)) < own_rows
    assert bool(moved(program)) == (mesh.size > 1)
    # The state is updated in place.
    assert program.memory_analysis().alias_size_in_bytes >= 0.99 * program.memory_analysis().output_size_in_bytes
    assert temporary(program) < budget


@pytest.mark.parametrize("preset", SCORES)
def test_validation_makes_its_tables_a_block_at_a_time(preset, mesh):
    problem = problem_of(preset)
    inputs, trained = problem.data.inputs, np.ones(ENTITIES, bool)
    others = tables.Others.of(problem, inputs, trained, [""] * ENTITIES, mesh.size)
    arguments = state.abstract(problem, mesh).params, *gpus.placed((inputs, others), mesh, sharding.ROWS)
    program = gpus.compiled(tables.build(problem, mesh, ENTITIES), *arguments)
    # The most that moves is one block's word vectors: 4 words for each entity, 100 wide.
    assert max(moved(program), default=0) <= tables._BLOCK * mesh.size * 4 * 100 < ENTITIES * SCORES[preset]["dim"]
    assert temporary(program) < 128


def params_on(mesh, preset, spec):
    params = helpers.random_params(None, ENTITIES, 11, draw=np.zeros, **SCORES[preset])
    return jax.tree.map(lambda x: gpus.placed(x, mesh, spec if len(x) == ENTITIES else sharding.WHOLE), params)


def ranking_programs(preset, path, mesh):
    """Each program that ranks a full chunk, by name."""
    params = params_on(mesh, preset, sharding.ROWS)
    layout = counting.Layout.of(params.scorer, ENTITIES, mesh)
    size = ranking.chunk_size(params.scorer, 10_000, ENTITIES, mesh)
    ids, bonus = gpus.array(mesh, (size,), np.int32), gpus.array(mesh, (size,))
    listed = gpus.array(mesh, (ranking.report_size(size),), np.int32)
    queries, programs = (
        counting.Queries(ids, ids, gpus.array(mesh, (size,), bool)),
        path.programs(params.scorer, layout),
    )
    done = {"tile": gpus.compiled(counting.tile, layout, list(params.views.values()))}
    tiles = done["tile"].out_info[0]
    done["look_up"] = gpus.compiled(counting.look_up(layout), tiles, ids)
    done["score"] = gpus.compiled(programs.score, tiles, params.relations, done["look_up"].out_info, queries)
    done["count"] = gpus.compiled(programs.count, done["score"].out_info, ids, bonus)
    done["report"] = gpus.compiled(programs.report, done["score"].out_info, listed, listed)
    if path is kernel:
        done["check"] = gpus.compiled(kernel.reference(layout), done["score"].out_info, ids, bonus)
    own_rows = ENTITIES * SCORES[preset]["dim"] // mesh.size
    assert all(size < own_rows for program in done.values() for size in moved(program))
    return done


@pytest.mark.parametrize("preset", SCORES)
def test_portable_ranking_needs_room_for_two_score_matrices_at_most(preset, mesh):
    programs = ranking_programs(preset, counting, mesh)
    matrix = 1024 / mesh.size
    assert programs["score"].memory_analysis().output_size_in_bytes == matrix * MIB
    assert temporary(programs.pop("score")) < 1.1 * matrix
    assert max(map(temporary, programs.values())) < 64


@pytest.mark.parametrize("count", [1, 4])
def test_the_kernel_stores_no_scores(count):
    programs = ranking_programs("paper", kernel, gpus.mesh("H100", count))
    assert "mosaic_gpu" in programs["count"].as_text()
    assert temporary(programs.pop("check")) < 1.2 * 1024 / count
    assert programs["score"].memory_analysis().output_size_in_bytes < 128 * MIB
    assert max(map(temporary, programs.values())) < 64


def test_the_kernel_is_the_default_only_where_it_compiles():
    methods = [ranking.default_method(gpus.mesh(card, 1).devices[0]) for card in ("H100", "A100")]
    assert methods == ["kernel", "portable"]


@pytest.mark.parametrize("preset", SCORES)
def test_score_fn_and_its_gradient(preset, mesh):
    params, triples = params_on(mesh, preset, sharding.WHOLE), gpus.array(mesh, (4096, 3), np.int32, sharding.ROWS)
    program = gpus.compiled(jax.jit(mkge_jax.score_fn), params, triples)
    assert temporary(program) < 32 and not moved(program)
    gradient = jax.jit(jax.grad(lambda params, triples: mkge_jax.score_fn(params, triples).sum()))
    assert temporary(gpus.compiled(gradient, params, triples)) < 128


@pytest.mark.parametrize("preset", SCORES)
def test_score_all_needs_little_beside_its_result(preset):
    mesh = gpus.mesh("H100", 1)
    ids = gpus.array(mesh, (1024,), np.int32)
    program = gpus.compiled(jax.jit(mkge_jax.score_all), params_on(mesh, preset, sharding.WHOLE), ids, ids)
    assert temporary(program) < 2.5 * program.memory_analysis().output_size_in_bytes / MIB


@pytest.mark.parametrize("card", ["H100", "A100"])
@pytest.mark.parametrize("preset", SCORES)
def test_the_programs_that_answer(preset, card):
    """They use one device. The paper's model needs only the first, for its confidence."""
    mesh = gpus.mesh(card, 1)
    params, array = params_on(mesh, preset, sharding.WHOLE), functools.partial(gpus.array, mesh)
    table, pull, ids = array((ENTITIES, 128)), array((ENTITIES,)), array((64,), np.int32)
    spaces = {"text": candidates.Space(table, table, pull, pull)} if preset == "accurate" else {}
    queries = array((64, 2), np.int32)
    programs = [gpus.compiled(candidates._score, params, spaces, queries)]
    if preset == "accurate":
        paired = comparisons.PairTables(params.views["fused"], {"text": table})
        peers = likeness.Peers(array((64, 101, likeness.PEERS), np.int32), array((64, likeness.PEERS), np.int32))
        scored, listed = programs[0].out_info, array((64, 101), np.int32)
        programs.append(gpus.compiled(comparisons._compare, params, spaces, paired, scored, queries, listed, peers))
        programs.append(gpus.compiled(comparisons._both_ways, params, array((comparisons.PAIRS_AT_ONCE, 3), np.int32)))
        weights = mkge_jax.load(helpers.ROOT / "tests/format2").stage.networks
        pairs = array((64, 101, weights["centre"].shape[1]), np.float16)
        lists = network.Lists(pairs, array((64, 101)), array((64, 101), bool), ids, array((64,), bool))
        programs.append(gpus.compiled(network.logits, gpus.placed(weights, mesh), lists))
        one = jax.tree.map(lambda stacked: stacked[0], weights)
        start = gpus.placed((one, jax.eval_shape(network._optimizer().init, one), one), mesh)
        examples, batches = network.Examples(ids, ids, array((64, 101), bool), ids), array((100, 32), np.int32)
        programs.append(gpus.compiled(network._round, start, lists, examples, batches, batches))
    assert max(map(temporary, programs)) < 256


# The real widths and one device's real batch. One block stands for its repeats, and a second for a last that differs.
_MINILM = Layout(width=384, depth=1, heads=12, hidden=1536, epsilon=1e-12, norm_first=False)
_DINOV2 = Layout(width=384, depth=2, heads=6, hidden=1536, epsilon=1e-6, norm_first=True)
_SIGLIP = Layout(width=768, depth=1, heads=12, hidden=3072, epsilon=1e-6, norm_first=True, tanh_gelu=True)
_PIXELS, _TOKENS = np.zeros((1, 224, 224, 3), np.uint8), np.zeros((1, 64), np.int32)
ENCODERS = {  # The module, a row of its input, the rows in a batch, and the budget in MiB.
    "alexnet": (alexnet.AlexNet(), _PIXELS, 256, 512),
    "dinov2": (dinov2.Dinov2(_DINOV2, 14), _PIXELS, 32, 256),
    "minilm": (bert.Bert(_MINILM, 30522, 512, False, False, True), packing.Packed(*[_TOKENS] * 3), 128, 256),
    "siglip pictures": (siglip.PictureTower(_SIGLIP, 16), _PIXELS, 32, 256),
    "siglip text": (siglip.TextTower(dataclasses.replace(_SIGLIP, depth=2), 32000, 64, 768), _TOKENS, 128, 256),
}


@functools.cache
def weights_of(name):
    """The shapes, with the matrices in bfloat16 as on these cards. AlexNet's first layer stays in float32."""
    module, row, *_ = ENCODERS[name]
    shapes = jax.eval_shape(module.init, jax.random.key(0), np.float32(row) if row is _PIXELS else row)["params"]

    def rounded(path, x):
        is_matrix = path[-1].key.endswith(("weight", "kernel")) and path[-1].key != "features.0.kernel"
        return x.update(dtype=jnp.bfloat16) if is_matrix else x

    return jax.tree.map_with_path(rounded, shapes)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_works_on_each_device_alone(name, mesh):
    module, row, rows, budget = ENCODERS[name]
    function = frozen.over_rows(
        functools.partial(frozen.apply_to_pixels if row is _PIXELS else frozen.apply, module), mesh
    )
    batch = jax.tree.map(lambda x: gpus.array(mesh, (rows * mesh.size, *x.shape[1:]), x.dtype, sharding.ROWS), row)
    program = gpus.compiled(function, gpus.placed(weights_of(name), mesh), batch)
    assert temporary(program) < budget and not moved(program)
