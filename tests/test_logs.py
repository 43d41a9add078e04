"""The curves, as a TensorBoard that is already running sees them."""

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from mkge_jax import files
from mkge_jax.report import logs
from mkge_jax.training.loop import History
from mkge_jax.workdir import Workdir


def curve(reader, tag="loss"):
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in reader.Reload().Tensors(tag)]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_running_tensorboard_follows_training(tmp_path, monkeypatch, is_remote):
    workdir = Workdir(tmp_path)
    logs.write(workdir, History(losses=[9.0]))
    (path,) = (tmp_path / "tensorboard").iterdir()
    monkeypatch.setattr(files, "is_remote", lambda path: is_remote)
    reader = EventAccumulator(str(path.parent), size_guidance={"tensors": 0})
    with path.open("rb") as held:
        # Further epochs, an epoch half done and then whole, and a resume from an older checkpoint.
        for losses in ([9.0], [9.0, 8.0, 3.5], [9.0, 8.0, 7.0, 6.0], [9.0, 8.5], [9.0, 8.5, 7.0]):
            before = path.read_bytes()
            logs.write(workdir, History(losses=losses, validations=[(1, 0.25)]))
            assert curve(reader) == list(enumerate(losses, 1)) and curve(reader, "valid_mrr") == [(1, 0.25)]
            assert path.read_bytes().startswith(before)
        assert held.read() == path.read_bytes()


def test_nothing_is_logged_twice_and_a_write_that_was_cut_short_is_made_good(tmp_path):
    workdir, history = Workdir(tmp_path), History(losses=[0.3, 0.2, 0.1])
    logs.write(workdir, history)
    (path,) = (tmp_path / "tensorboard").iterdir()
    whole = path.read_bytes()
    logs.write(workdir, history)
    assert path.read_bytes() == whole
    path.write_bytes(whole[:-7])
    logs.write(workdir, history)
    reader = EventAccumulator(str(path.parent), size_guidance={"tensors": 0})
    assert [loss for _, loss in curve(reader)] == pytest.approx(history.losses)
