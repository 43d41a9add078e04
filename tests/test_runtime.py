"""What the command line settles for the whole process, and files that killed processes leave behind."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import helpers
import jax
import pytest
from jax._src import xla_bridge

from mkge_jax import files
from mkge_jax.cli import runtime
from mkge_jax.cli.parsing import Given

_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@pytest.fixture
def settings(monkeypatch):
    """The JAX settings that were asked for. None is really made."""
    asked = {}
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    return asked


def test_the_devices_are_named_and_so_is_a_gpu_that_jax_cannot_use(capsys, monkeypatch, settings):
    runtime.quieten()
    runtime.start_jax(Given())
    monkeypatch.setattr(xla_bridge.hardware_utils, "has_visible_nvidia_gpu", lambda: True)
    xla_bridge._suggest_missing_backends()  # JAX calls this once, as it starts.
    out, err = capsys.readouterr()
    assert not out and err.startswith("Devices: 8 × cpu.\n") and "An NVIDIA GPU may be present" in err


def test_a_back_end_that_cannot_start_is_a_message(shop, tmp_path):
    process = helpers.start(f"--data={shop}", f"--workdir={tmp_path}", env={"JAX_PLATFORMS": "missing"})
    err = helpers.finish(process, 1)[1]
    assert "Unable to initialize backend 'missing'" in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("coordinator", "listening"),
    [("host0:1234", None), ("127.0.0.1:1234",) * 2, ("[::1]:1234",) * 2, ("localhost:1234",) * 2],
)
def test_several_hosts_listen_where_others_reach_them_and_share_no_cache(coordinator, listening, monkeypatch, settings):
    calls = []
    monkeypatch.setenv("XLA_FLAGS", "--mine")
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options | settings))
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    runtime.start_jax(Given(coordinator=coordinator, process_count=2, process_id=0))
    assert calls[0]["coordinator_bind_address"] == listening and calls[0]["jax_enable_preemption_service"] is False
    assert settings["jax_enable_compilation_cache"] is False
    assert os.environ["XLA_FLAGS"] == "--xla_cpu_collective_timeout_seconds=604800 --mine"


@pytest.mark.parametrize(
    ("command", "has_tpu", "before", "after"),
    [
        ("train", True, {}, {}),
        ("update", True, {}, _ON_DEMAND),
        ("add", False, {}, _ON_DEMAND),
        ("serve", False, {}, _ON_DEMAND),
        ("serve", True, {}, _ON_DEMAND | {"JAX_PLATFORMS": "cpu"}),
        ("serve", True, *[{"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "JAX_PLATFORMS": "tpu"}] * 2),
    ],
)
def test_a_server_and_an_update_fit_on_one_accelerator(command, has_tpu, before, after, monkeypatch):
    at_start = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict(before))
        patch.setattr(runtime.importlib.util, "find_spec", lambda name: has_tpu and name == "libtpu")
        patch.setattr(runtime.allocator, "keep_freed_memory", lambda in_one_pool: None)
        patch.setattr(runtime, "start_jax", lambda given: at_start.append(dict(os.environ)))
        with runtime.prepared(command, Given()):
            assert at_start == [after]


def test_ci_compiles_with_the_cuda_that_users_install():
    installed = re.findall(r"^cuda = jax\[cuda(\d+)\]", (helpers.ROOT / "setup.cfg").read_text(), re.MULTILINE)
    compiled = re.findall(r"(?:jax-cuda|nvcc==)(\d+)", (helpers.ROOT / ".ci/run").read_text())
    assert len(installed) == 1 and set(compiled) == set(installed)


def test_a_coordinator_needs_a_port(mkge):
    assert "HOST:PORT" in mkge("--coordinator=127.0.0.1", "--process_count=2", "--process_id=0", status=1).err


def test_sigterm_ends_a_host_before_training():
    script = (
        "import sys, time; from mkge_jax.cli import parsing, runtime; "
        "runtime.start_jax(parsing.parse(sys.argv[1:])[1]); print('joined', flush=True); time.sleep(30)"
    )
    command = [sys.executable, "-c", script, helpers.two_hosts()[0], "--process_count=1", "--process_id=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert "joined\n" in process.stdout
        process.terminate()
        assert process.wait() == -signal.SIGTERM


def test_a_read_only_compilation_cache_is_read_and_never_written(monkeypatch, settings):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions would not hold for root.
    os.makedirs(jax.config.jax_compilation_cache_dir, exist_ok=True)
    runtime.start_jax(Given())
    assert settings == {
        "jax_compilation_cache_dir": jax.config.jax_compilation_cache_dir,
        "jax_persistent_cache_min_compile_time_secs": math.inf,
        "jax_persistent_cache_enable_xla_caches": "none",
    }


def test_a_cache_folder_that_cannot_be_made_stops_no_command(shop_run, tmp_path):
    (tmp_path / "file").touch()
    env = {"MKGE_CACHE": f"{tmp_path}/file/cache", "PYTHONWARNINGS": "always::UserWarning"}
    process = helpers.start("predict", f"--workdir={shop_run}", "--head=item0", "--tail=red", env=env)
    out, err = helpers.finish(process)
    assert out and "cache" not in err


def test_only_the_scratch_files_of_killed_writers_are_removed(tmp_path):
    script = (
        "import pathlib, sys; from mkge_jax import files\n"
        "with files.replacing(pathlib.Path(sys.argv[1])) as scratch:\n"
        "    scratch.write_text('whole'); print(flush=True); sys.stdin.read()"
    )
    killed, alive = writers = [
        subprocess.Popen([sys.executable, "-c", script, tmp_path / name], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for name in ("killed", "alive")
    ]
    for writer in writers:
        writer.stdout.readline()
    killed.kill()
    killed.communicate()
    (tmp_path / ".notes.partial").touch()
    assert len(list(tmp_path.glob(".*.partial"))) == 3
    with files.replacing(tmp_path / "outer") as scratch:
        scratch.write_text("whole")
        files.write(tmp_path / "inner", "whole")
    alive.communicate()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".notes.partial", "alive", "inner", "outer"]
    assert (tmp_path / "alive").read_text() == (tmp_path / "outer").read_text() == "whole"


# Stand-ins for the programs that the TPU script calls. This gcloud runs a command twice, as after a dropped connection.
_PROGRAMS = {
    "git": 'mkdir -p mkge_jax && tar -cf "${5#--output=}" mkge_jax',
    "gcloud": 'if [ "$4" = scp ]; then cp "$5" .; else bash -c "${8#--command=}" && bash -c "${8#--command=}"; fi',
    "python3": '[[ "$*" == *"--target .uv"* ]] && mkdir -p .uv/bin && cp ../bin/uv .uv/bin',
    "uv": "mkdir -p .venv/bin && cp ../bin/mkge .venv/bin",
    "mkge": 'printf "%s\\n" "$@"; for _ in {1..600}; do [ -e ../stop ] && exit; sleep 0.1; done',
}


@pytest.mark.skipif(not all(map(shutil.which, ("bash", "flock", "setsid"))), reason="needs bash and util-linux")
def test_the_tpu_script_starts_one_run_that_outlives_it(tmp_path):
    (tmp_path / "bin").mkdir()
    for name, body in _PROGRAMS.items():
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    command = ["bash", helpers.ROOT / "launch/tpu.sh", "pod", "zone-a", "gs://bucket/run", "--data=my data"]
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, "timeout": 30}
    try:
        first = subprocess.run(command, capture_output=True, text=True, **options)
        assert first.returncode == 0 and "--follow pod zone-a" in first.stderr
        log, deadline = tmp_path / "mkge.log", time.monotonic() + 30
        while "--data" not in log.read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        second = subprocess.run(command, capture_output=True, text=True, **options)
        assert second.returncode == 1 and "still going" in second.stderr
        assert log.read_text() == "--flagfile=launch/tpu.flags\n--workdir=gs://bucket/run\n--data=my data\n"
    finally:
        (tmp_path / "stop").touch()
