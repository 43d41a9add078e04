"""Two processes on loopback, of which one is slow or fails."""

import helpers
import pytest

_COMMAND = """
    import pathlib, sys, time
    import jax
    from mkge_jax import hosts, main, sharding
    from mkge_jax.cli import training
    from mkge_jax.errors import UserError

    folder, collectives, largest = pathlib.Path(sys.argv[1]), [], sharding.largest
    sharding.largest = lambda *values: collectives.append(values) or largest(*values)
    hosts._POLL_MILLISECONDS = 20

    def late(process, name):
        if jax.process_index() == process:
            time.sleep(0.5)
            (folder / name).touch()

    def train(given):
        assert collectives, "the connections must be open before any slow work"
        late(1, "features")
        hosts.barrier()
        assert (folder / "features").exists()
        late(0, "report")

    def evaluate(given):
        if jax.process_index() == 1:
            raise UserError("My disk is missing.")
        hosts.barrier()
        raise AssertionError("went on alone")

    training.train, training.evaluate = train, evaluate
    status = main.run(sys.argv[2:])
    assert status or (folder / "report").exists()
    sys.exit(status)
"""


def test_no_host_goes_on_or_leaves_without_a_slow_one(tmp_path):
    for _, err in helpers.on_two_hosts(_COMMAND, tmp_path, "train"):
        assert "Traceback" not in err


def test_a_host_that_fails_tells_the_others_why(tmp_path):
    (_, first), (_, second) = helpers.on_two_hosts(_COMMAND, tmp_path, "evaluate", statuses=(1, 1))
    assert first.endswith("mkge: Process 1 stopped: My disk is missing.\n")
    assert second.endswith("mkge: My disk is missing.\n")


_PROGRAM = """
    import pathlib, sys, time
    import jax

    data, workdir = map(pathlib.Path, sys.argv[1:3])
    address, _, number = (flag.partition("=")[2] for flag in sys.argv[3:])
    jax.distributed.initialize(
        address, 2, int(number), cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    import mkge_jax
    from mkge_jax import pipeline
    from mkge_jax.report import page

    def late(module, name, process):
        def function(*arguments, original=getattr(module, name)):
            if jax.process_index() == process:
                time.sleep(2)
                (workdir / name).touch()
            return original(*arguments)

        setattr(module, name, function)

    def run(*arguments, original=pipeline.Fitting.run, **options):
        assert (workdir / "prepare").exists()
        return original(*arguments, **options)

    late(pipeline, "prepare", 1)
    late(page, "render", 0)
    pipeline.Fitting.run = run
    graph = mkge_jax.load_graph(data)
    config = mkge_jax.configure(graph, modalities="structure", dim=4, epochs=1, eval_every=0, rerank=False)
    mkge_jax.train(config, graph, workdir)
    print("report:", (workdir / "report.html").exists())
"""


@pytest.mark.slow
def test_train_in_python_waits_for_the_features_and_the_report(shop, tmp_path, quick_compiles):
    for out, _ in helpers.on_two_hosts(_PROGRAM, shop, tmp_path):
        assert out.endswith("report: True\n")
