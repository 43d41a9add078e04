"""Checkpoints on storage that refuses, fails or cannot rename. The storage is a local folder that plays that part."""

import errno
import json
import os

import helpers
import jax
import jax.numpy as jnp
import pytest
from etils import epath

from mkge_jax import sharding
from mkge_jax.errors import UserError
from mkge_jax.training import checkpoint
from mkge_jax.training.checkpoint import Checkpoints


class HttpError(Exception):
    """What a cloud file system raises for a status that has no `OSError`."""


def save(checkpoints, *positions):
    for position in positions:
        checkpoints.save(position, {"table": jnp.full(3000, float(position))}, {"position": position})


def restored(checkpoints):
    layout = jax.NamedSharding(sharding.make_mesh(), sharding.ROWS)
    result = checkpoints.restore({"table": jax.ShapeDtypeStruct((3000,), jnp.float32, sharding=layout)})
    assert result is None or (result[0]["table"] == result[1]["position"]).all()
    return result and result[1]["position"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def wrapped(wrapper, cause):
    wrapper.__cause__ = cause
    return wrapper


@pytest.fixture
def folder(tmp_path):
    save(Checkpoints(epath.Path(tmp_path)), 4, 8)
    return epath.Path(tmp_path)


def test_a_refusal_or_an_outage_is_not_damage(folder, monkeypatch):
    load = checkpoint.ocp.load
    for error in (
        PermissionError(errno.EACCES, "Permission denied"),
        OSError("Forbidden: 403"),
        HttpError("Service Unavailable, 503"),
        ValueError("PERMISSION_DENIED: HTTP response code: 403"),
        wrapped(Exception("Encountered error while reading array index"), ValueError("UNAVAILABLE: 503")),
        wrapped(checkpoint.ocp.errors.InvalidLayoutError("Could not recognize it"), HttpError("503")),
    ):

        def failing(path, target, error=error):
            if path.name == "8":
                raise error
            return load(path, target)

        with monkeypatch.context() as patch, pytest.raises(UserError, match="Could not read .*8 .*Nothing was changed"):
            patch.setattr(checkpoint.ocp, "load", failing)
            restored(Checkpoints(folder))
    assert names(folder) == ["4", "8"] and restored(Checkpoints(folder)) == 8


def test_a_folder_that_cannot_be_listed_is_not_empty(folder, monkeypatch):
    def failing(_):
        raise HttpError("503")

    monkeypatch.setattr(type(folder), "iterdir", failing)
    with pytest.raises(UserError, match="Could not list .*503"):
        restored(Checkpoints(folder))


@pytest.mark.parametrize("name", ["_CHECKPOINT_METADATA", "state/_METADATA", "state/manifest.ocdbt"])
@pytest.mark.parametrize("damage", ["truncate", "remove"])
def test_a_damaged_checkpoint_stays_until_training_has_passed_it(folder, name, damage):
    if damage == "remove":
        (folder / "8" / name).unlink()
    else:
        os.truncate(folder / "8" / name, 20)
    checkpoints = Checkpoints(folder)
    assert restored(checkpoints) == 4
    save(checkpoints, 5)
    assert names(folder) == ["4", "5", "8"]
    save(checkpoints, 9)
    assert names(folder) == ["5", "9"]


def test_a_save_that_was_cut_short_in_an_object_store_never_happened(folder, monkeypatch):
    """There a checkpoint is written under its final name, and its commit file comes last."""
    monkeypatch.setattr(checkpoint.files, "is_remote", lambda path: True)
    for position, before in ((8, 4), (4, None)):
        (folder / f"{position}/commit_success.txt").unlink()
        (folder / f"{position}/state/manifest.ocdbt").unlink()
        assert restored(Checkpoints(folder)) == before
    save(Checkpoints(folder), 4)
    assert names(folder) == ["4"] and restored(Checkpoints(folder)) == 4


_HOST = """
    import json, sys
    import jax, numpy as np
    from etils import epath
    from jax._src.lib import xla_client
    from mkge_jax import sharding
    from mkge_jax.cli import parsing, runtime
    from mkge_jax.errors import UserError
    from mkge_jax.training import checkpoint

    def as_on_a_pod(*arguments, node_id, make=xla_client.make_cpu_client, **options):
        return make(*arguments, node_id=1 - node_id, **options)

    xla_client.make_cpu_client = as_on_a_pod
    runtime.start_jax(parsing.parse(sys.argv[2:])[1])
    assert jax.process_index() != checkpoint.ocp.multihost.process_index()
    folder, load, results = epath.Path(sys.argv[1]), checkpoint.ocp.load, []
    tree = sharding.place({"table": np.arange(8, dtype=np.float32)}, sharding.make_mesh(), sharding.ROWS)
    for position in (4, 8):
        checkpoint.Checkpoints(folder).save(position, tree, {"position": position})
    for fault in ("", "DATA_LOSS", "UNAVAILABLE", "unshared"):
        def failing(path, target):
            if fault and jax.process_index() == 1 and path.name == "8":
                raise ValueError(fault)
            return load(path, target)

        checkpoint.ocp.load = failing
        seen = folder / "empty" if fault == "unshared" and jax.process_index() == 1 else folder
        try:
            results.append(checkpoint.Checkpoints(seen).restore(tree)[1]["position"])
        except UserError:
            results.append("stopped")
    print(json.dumps(results))
"""


def test_hosts_resume_from_the_same_checkpoint_or_not_at_all(tmp_path):
    """A TPU pod numbers its processes by their place in it, and Orbax by the ids with which they joined."""
    for out, _ in helpers.on_two_hosts(_HOST, tmp_path):
        assert json.loads(out.splitlines()[-1]) == [8, 4, "stopped", "stopped"]
