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
from mkge_jax.reranking import comparisons, fine_tuning, network
from mkge_jax.retrieval import kernel, ranking, scan
from mkge_jax.retrieval.tables import Blocks
from mkge_jax.stage_settings import DEFAULT
from mkge_jax.training import state, step, tables

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda13_plugin") and not os.environ.get("MKGE_NEEDS_CUDA_PLUGIN"),
    reason="needs jax-cuda13-plugin",
)

MIB = 2**20
ENTITIES, MANY_ENTITIES = 65_536, 5_000_000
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


def leaving(program, queries):
    """The bytes of a program's results, for each query."""
    return program.memory_analysis().output_size_in_bytes / queries


def scan_arguments(preset, blocks, spaces=()):
    """Those of a full batch. The second stage adds `spaces` of the real width, and a thousand groups of entities."""
    mesh, size, whole = blocks.mesh, blocks.sizes[-1], functools.partial(gpus.array, blocks.mesh)
    params, dim = params_on(mesh, preset, sharding.ROWS), SCORES[preset]["dim"]

    def by_entity(*width, dtype=np.float32):
        return gpus.array(mesh, (blocks.rows or blocks.entities, *width), dtype, sharding.ROWS)

    pairs, asked = scan.Adjustments.room(size), blocks.asked_room(size)
    entities = scan.Entities({view: by_entity(dim) for view in params.views})
    batch = scan.Batch(
        anchors={view: whole((size, dim)) for view in params.views},
        roles=whole((size,), np.int32),
        adjustments=scan.Adjustments(*(whole((pairs,), dtype) for dtype in (np.int32, np.int32, np.float32, bool))),
        asked=scan.Asked(whole((asked,), np.int32), whole((asked,), np.int32), whole((asked,)), whole((), np.int32)),
    )
    if spaces:
        tables = {name: by_entity(DEFAULT.space_width) for name in spaces}
        entities = entities._replace(spaces=tables, group=by_entity(dtype=np.int32), offset=by_entity())
        pulls = {name: whole((size, DEFAULT.space_width)) for name in spaces}
        batch = batch._replace(pulls=pulls, penalties=whole((22, 1000)), slot=batch.roles)
    return params.scorer, (entities, params.relations, batch)


@pytest.mark.parametrize("preset", SCORES)
def test_ranking_holds_a_few_blocks_of_scores_and_returns_only_counts(preset, mesh):
    blocks = Blocks.of(MANY_ENTITIES, mesh)
    scorer, arguments = scan_arguments(preset, blocks)
    program, size = gpus.compiled(scan.program(scorer, blocks), *arguments), blocks.sizes[-1]
    assert size >= 1000 and leaving(program, size) < 64 and max(moved(program), default=0) <= 4 * size
    assert temporary(program) < 5 * size * blocks.width * 4 / MIB
    look_up = gpus.compiled(ranking.look_up(mesh), arguments[0].views, arguments[2].roles)
    assert max(moved(look_up), default=0) <= size * SCORES[preset]["dim"] * len(scorer.views)


@pytest.mark.parametrize("count", [1, 4])
def test_the_kernel_stores_no_scores(count):
    blocks = Blocks.of(ENTITIES, gpus.mesh("H100", count))
    scorer, arguments = scan_arguments("paper", blocks)
    program, check = (gpus.compiled(kernel.program(scorer, blocks, how), *arguments) for how in ("kernel", "reference"))
    assert "mosaic_gpu" in program.as_text() and leaving(program, blocks.sizes[-1]) < 64
    operands = 7 * 50 * 4 * (blocks.rows or ENTITIES) / count / MIB
    assert temporary(program) < 2 * operands + 16 and temporary(check) < 3 * operands + 16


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


def test_answering_among_five_million_entities_returns_a_few_kilobytes_for_each_query(mesh):
    """All three programs of a real batch. One row of scores would be 20 MB."""
    blocks, whole, spaces = Blocks.of(MANY_ENTITIES, mesh), functools.partial(gpus.array, mesh), ("fused", "text")
    scorer, (entities, relations, batch) = scan_arguments("accurate", blocks, spaces)
    size, places, width = blocks.sizes[-1], DEFAULT.shortlist + 1, DEFAULT.space_width
    retrieving = gpus.compiled(scan.program(scorer, blocks, places), entities, relations, batch)

    rows = comparisons.Rows(entities.views, entities.views["fused"], entities.spaces, {"text": entities.spaces["text"]})
    compared = comparisons.Compared(
        anchors=jax.tree.map(lambda table: whole((size, table.shape[1])), rows),
        roles=batch.roles,
        answers={name: whole((size, DEFAULT.peers, width)) for name in spaces},
        candidates=whole((size, places), np.int32),
    )
    by_holder = whole((size * places * DEFAULT.peers,), np.int32)
    holders = comparisons.Holders(by_holder, by_holder, whole((size * places + 1,), np.int32))
    comparing = comparisons.program(scorer, blocks, DEFAULT.vote_sharpness)
    describing = gpus.compiled(comparing, rows, relations, compared, holders)
    weights = mkge_jax.load(helpers.ROOT / "tests/format2").reranker.networks
    lists, shares = lists_on(mesh, size, weights, np.float32), whole((len(weights["centre"]), size))
    reranking = gpus.compiled(jax.jit(network.logits), gpus.placed(weights, mesh), lists, shares)

    programs = retrieving, describing, reranking
    assert leaving(retrieving, size) < 900 and sum(leaving(program, size) for program in programs) < 11_000
    assert sum(moved(retrieving) + moved(describing)) / size < 10_000  # Numbers between the devices.
    assert max(map(temporary, programs)) < 2048


def lists_on(mesh, count, weights, dtype):
    whole, shape = functools.partial(gpus.array, mesh), (count, DEFAULT.shortlist + 1)
    features = whole((*shape, weights["centre"].shape[1]), dtype)
    by_place, by_query = whole(shape, bool), whole((count,), bool)
    return network.Lists(features, whole(shape), by_place, by_place, by_query, whole((count,), np.int32), by_query)


@pytest.mark.parametrize("card", ["H100", "A100"])
def test_fitting_the_reranker(card):
    mesh, weights = gpus.mesh(card, 1), mkge_jax.load(helpers.ROOT / "tests/format2").reranker.networks
    lists, one = lists_on(mesh, 40_000, weights, np.float16), jax.tree.map(lambda stacked: stacked[0], weights)
    fitted = gpus.placed((one, jax.eval_shape(fine_tuning._optimizer(DEFAULT).init, one), one), mesh)
    examples = network.Examples(*[lists.relation] * 2, lists.listed, gpus.array(mesh, (40_000,)), lists.relation)
    batches, steps = gpus.array(mesh, (100, 32), np.int32), gpus.array(mesh, (), np.int32)
    one_round = jax.jit(fine_tuning._round, static_argnums=0, donate_argnums=1)
    program = gpus.compiled(one_round, DEFAULT, fitted, fitted[0], (lists, examples), batches, steps, batches)
    assert temporary(program) < 256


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
