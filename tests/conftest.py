import functools
import http.server
import json
import threading

import helpers
import hypothesis
import jax
import pytest

from mkge_jax import main, sharding

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")

# Compiling takes most of the tests' time, and half as long without LLVM's optimisations. The slow tests keep them,
# and so do these files, which test what the compiler makes.
_OPTIMISED_FILES = ("test_ranking.py", "test_gpu_compilation.py")
jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """A cache of the tests' own, shared by the workers, and one of the eight devices unless a test asks for more."""
    cache = helpers.shared_root(tmp_path_factory) / "cache"
    jax.config.update("jax_compilation_cache_dir", str(cache / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    make_mesh = sharding.make_mesh
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MKGE_CACHE", str(cache))
        patch.setenv("JAX_PLATFORMS", "cpu")
        patch.setattr(sharding, "make_mesh", lambda count=1: make_mesh(count))
        yield


@pytest.fixture(autouse=True)
def compiler(request, monkeypatch):
    """Chooses whether a test's programs are optimised, in this process and in those that it starts."""
    is_optimised = request.node.get_closest_marker("slow") or request.path.name in _OPTIMISED_FILES
    is_quick = "quick_compiles" in request.fixturenames or not is_optimised
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(is_quick))
    jax.config.update("jax_disable_most_optimizations", is_quick)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def quick_compiles():
    """Asking for this keeps `compiler` from optimising a test that it otherwise would."""


@pytest.fixture
def mkge(capsys):
    """Runs the command line in this process and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        result = main.run([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert result == status, printed.err
        return json.loads(printed.out) if "--format=json" in arguments and not status else printed

    return run


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return helpers.made_once(tmp_path_factory, "shop", helpers.write_shop)


@pytest.fixture(scope="session")
def shop_run(shop, tmp_path_factory):
    """The workdir of a finished run on `shop`. Tests that change it take a copy."""

    def train(workdir):
        assert main.run([f"--data={shop}", f"--workdir={workdir}", *helpers.QUICK]) == 0

    return helpers.made_once(tmp_path_factory, "run", train)


@pytest.fixture
def server(tmp_path):
    """A folder served on loopback: (folder, address, the paths requested)."""
    folder, requests = tmp_path / "served", []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def log_message(self, *_):
            pass

    httpd = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    threading.Thread(target=httpd.serve_forever, daemon=True).start()
    yield folder, f"http://127.0.0.1:{httpd.server_port}", requests
    httpd.shutdown()
    httpd.server_close()
