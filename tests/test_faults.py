"""Kills, damage, clashes and bad settings."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import helpers
import jax
import numpy as np
import pytest
import safetensors.numpy

import mkge_jax
from mkge_jax import main
from mkge_jax.model import arrays
from mkge_jax.training import checkpoint, loop, memory, step
from mkge_jax.workdir import Workdir


@pytest.fixture
def train(mkge, shop, tmp_path):
    return lambda *flags, **options: mkge(
        f"--data={shop}", f"--workdir={tmp_path}/run", *helpers.QUICK, *flags, **options
    )


@pytest.fixture
def copy(shop_run, tmp_path):
    return shutil.copytree(shop_run, tmp_path / "run")


@pytest.fixture(scope="module")
def stopped_runs(shop, tmp_path_factory):
    """Copies a run of 4 epochs, or the same run taken on to 8, to a workdir."""
    folder = tmp_path_factory.mktemp("stopped")
    for epochs in (4, 8):
        assert main.run([f"--data={shop}", f"--workdir={folder}/run", *helpers.QUICK, f"--epochs={epochs}"]) == 0
        shutil.copytree(folder / "run", folder / str(epochs))
    return lambda epochs, workdir: shutil.copytree(folder / str(epochs), workdir)


def results(workdir):
    return [(workdir / name).read_bytes() for name in ("model.safetensors", "metrics.json", "log.jsonl")]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.slow
def test_kills_and_signals_change_nothing(shop, tmp_path):
    """Each process saves after every call, so that a kill can be aimed at a checkpoint being written."""
    (tmp_path / "sitecustomize.py").write_text(
        "from mkge_jax.training import loop\nloop.CHECKPOINT_SECONDS, loop._SAVING_SHARE = 0, 1e9\n"
    )
    flags, run = [f"--data={shop}", *helpers.QUICK, "--epochs=60", "--patience=0"], tmp_path / "run"
    search_path = os.pathsep.join([str(tmp_path), str(helpers.ROOT)])

    def newest():
        return max((int(path.name) for path in run.glob("checkpoints/*") if path.name.isdecimal()), default=0)

    for sent, status, writing in (
        (signal.SIGKILL, -9, True),
        (signal.SIGTERM, 143, False),
        (signal.SIGKILL, -9, False),
        (signal.SIGINT, 130, False),
    ):
        before, deadline = newest(), time.monotonic() + 300
        process = helpers.start(*flags, f"--workdir={run}", env={"PYTHONPATH": search_path})
        while newest() == before or writing and not list(run.glob("checkpoints/*tmp*")):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.002)
        process.send_signal(sent)
        err = helpers.finish(process, status)[1]
        assert "Traceback" not in err and (status < 0 or f"Saved at epoch {newest()}" in err)
    assert "Resuming" in helpers.finish(helpers.start(*flags, f"--workdir={run}"))[1]
    helpers.finish(helpers.start(*flags, f"--workdir={tmp_path}/whole"))
    assert results(run) == results(tmp_path / "whole")


def test_raising_epochs_continues_and_lowering_is_refused(train, shop_run, stopped_runs, tmp_path):
    stopped_runs(8, tmp_path / "run")
    assert "Resuming from epoch 8" in train().err
    assert results(tmp_path / "run") == results(shop_run)
    assert "past --epochs=4" in train("--epochs=4", status=1).err


def test_an_early_stop_stands_until_epochs_are_raised(train, tmp_path):
    def epochs(limit):
        train("--learning_rate=1e-30", "--encoder_learning_rate=1e-30", "--patience=1", f"--epochs={limit}")
        return len((tmp_path / "run/log.jsonl").read_text().splitlines())

    assert [epochs(40), epochs(40), epochs(41)] == [8, 8, 12]


def test_another_run_is_refused_and_nothing_changes(train, copy, shop, tmp_path):
    before = contents(copy)
    assert "--dim was 16, now 8" in train("--dim=8", status=1).err
    assert "the test triples changed" in train("--split_seed=1", status=1).err
    edited = shutil.copytree(shop, tmp_path / "edited")
    np.savez(edited / "image_features.npz", item0=np.ones(8))
    assert "the image encoder was" in train(f"--data={edited}", status=1).err
    (edited / "entities.tsv").write_text((shop / "entities.tsv").read_text().replace("sturdy", "frail"))
    assert "the texts changed" in train(f"--data={edited}", status=1).err
    with Workdir(copy).locked():
        assert "Another run is using" in train(status=1).err
    assert contents(copy) == before


@pytest.mark.parametrize("damage", ["truncate", "flip", "remove"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, shop_run, stopped_runs, tmp_path, damage):
    stopped_runs(8, tmp_path / "run")
    largest = max(
        (path for path in (tmp_path / "run/checkpoints/8").rglob("d/*")), key=lambda path: path.stat().st_size
    )
    for path in (tmp_path / "run/checkpoints/8").rglob("d/*") if damage == "remove" else [largest]:
        data = path.read_bytes()
        path.unlink()
        if damage != "remove":
            path.write_bytes(
                data[:100] if damage == "truncate" else data[:300] + bytes(b ^ 1 for b in data[300:304]) + data[304:]
            )
    err = train().err
    assert "is damaged" in err and "Resuming from epoch 4" in err
    assert {path.name for path in (tmp_path / "run/checkpoints").iterdir()} == {"4", "12"}
    assert results(tmp_path / "run") == results(shop_run)


def test_a_full_disk_loses_nothing(train, shop_run, stopped_runs, tmp_path, monkeypatch):
    def full(path, *_, **__):
        with open(f"{path}.tmp" if Path(path).name.isdecimal() else path, "wb") as file:
            file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    stopped_runs(4, tmp_path / "run")
    model = (tmp_path / "run/model.safetensors").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.ocp, "save", full)
        assert "the disk is full" in train(status=1).err
        (tmp_path / "run/checkpoints/12.tmp").unlink()
        patch.setattr(arrays, "_write", lambda file, _: full(file.name))
        with pytest.raises(OSError):
            mkge_jax.save(mkge_jax.load(shop_run), tmp_path / "run")
    assert (tmp_path / "run/model.safetensors").read_bytes() == model
    assert "Resuming from epoch 4" in train().err and results(tmp_path / "run") == results(shop_run)


def test_nan_stops_the_run_and_keeps_the_last_good_model(train, tmp_path, monkeypatch):
    assert "lower --learning_rate" in train("--learning_rate=1e30", status=1).err
    assert not (tmp_path / "run/model.safetensors").exists()
    compiling = step.compiling

    def poisoned(*arguments):
        run = compiling(*arguments)()
        return lambda: (
            lambda state, data, first, count: run(
                state._replace(params=jax.tree.map(lambda x: x * (np.nan if first >= 4 else 1), state.params)),
                data,
                first,
                count,
            )
        )

    monkeypatch.setattr(loop.step, "compiling", poisoned)
    err = train(status=1).err
    assert "NaN or infinite in epoch 5" in err and "model of epoch 4 is kept" in err
    assert mkge_jax.evaluate(mkge_jax.load(tmp_path / "run"))["link_prediction"]["default"]["filtered"]["mrr"] > 0.2


def test_out_of_memory_names_the_flags(train, monkeypatch):
    monkeypatch.setattr(memory, "host_limit", lambda: np.inf)
    assert "Lower --batch_size" in train("--hidden=2000000000", "--dim=200000", "--modalities=image", status=1).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--dim=0", "--dim=0 must be above 0"),
        ("--dim=7", "must be even"),
        ("--epochs=1.5", "whole number"),
        ("--learning_rate=nan", "finite"),
        ("--interaction=transz", "one of transe"),
        ("--modalities=sound", "structure,text,image"),
        ("--norm=3", "one of 1, 2"),
        ("--holdout=0.9", "below 0.5"),
        ("--epoch=3", "Did you mean"),
        ("--split=train", "valid|test"),
        ("--flagfile=absent.flags", "absent.flags"),
        ("false", "Unexpected argument"),
        ("--process_id=1", "together"),
    ],
)
def test_bad_flags_are_refused_before_any_work(mkge, tmp_path, flag, message):
    printed = mkge("--data=/no/such/data", f"--workdir={tmp_path}/run", flag, status=1)
    assert message in printed.err and not printed.out and not (tmp_path / "run").exists()


def test_a_damaged_or_newer_model_is_explained(copy, mkge):
    path = copy / "model.safetensors"
    arrays = safetensors.numpy.load(path.read_bytes())
    arrays["manifest"] = np.frombuffer(json.dumps({"format": 99}).encode(), np.uint8)
    path.write_bytes(safetensors.numpy.save(arrays))
    assert "Upgrade" in mkge("evaluate", f"--workdir={copy}", status=1).err
    path.write_bytes(b"short")
    assert "damaged" in mkge("evaluate", f"--workdir={copy}", status=1).err


def test_fewer_epochs_do_not_replace_a_model_whose_checkpoints_were_deleted(train, copy):
    shutil.rmtree(copy / "checkpoints")
    before = contents(copy)
    assert "--epochs was 12, now 1" in train("--epochs=1", status=1).err
    assert contents(copy) == before


def test_a_start_that_has_seen_the_test_triples_is_refused(train, shop_run):
    assert "of this run's valid and test triples" in train(f"--init_from={shop_run}", "--split_seed=1", status=1).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--text_encoder=dinov2", "must be cnn, minilm"),
        ("--text_encoder=", "must be cnn, minilm"),
        ("--image_encoder=cnn", "must be alexnet"),
        ("--image_encoder=dinov2", "would go unused"),
    ],
)
def test_an_encoder_that_cannot_apply_is_refused(train, flag, message):
    assert message in train(flag, status=1).err
