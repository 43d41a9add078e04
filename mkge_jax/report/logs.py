"""The history as JSON Lines and as TensorBoard scalars."""

import io
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from mkge_jax import files, sharding
from mkge_jax.training.loop import History
from mkge_jax.workdir import Workdir

Scalars = Mapping[int, Mapping[str, float]]
"""Each epoch's values, by name."""


def write(workdir: Workdir, history: History) -> None:
    """Brings both logs up to `history`. A resume repeats no epoch."""
    scalars = {epoch: {"loss": loss} for epoch, loss in enumerate(history.losses, 1)}
    for epoch, mrr in history.validations:
        scalars[epoch]["valid_mrr"] = mrr
    workdir.write(
        "log.jsonl", "".join(json.dumps({"epoch": epoch, **values}) + "\n" for epoch, values in scalars.items())
    )
    if sharding.is_leader():
        _append_events(workdir.path / "tensorboard/events.out.tfevents.mkge", scalars)


def _append_events(path: epath.Path, scalars: Scalars) -> None:
    """A running TensorBoard keeps the file open and reads on from where it stopped, so the file may only grow."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    content = path.read_bytes() if path.exists() else b""
    records, end = _records(content)
    added = io.BytesIO()
    for event in _new_events([Event.FromString(record) for record in records], scalars):
        event.wall_time = time.time()
        RecordWriter(added).write(event.SerializeToString())
    if not end or files.is_remote(path):  # An object cannot be appended to, but there TensorBoard reads by offset.
        files.write(path, content[:end] + added.getvalue())
    else:
        with open(path, "ab") as file:
            file.truncate(end)
            file.write(added.getvalue())


def _records(content: bytes) -> tuple[list[bytes], int]:
    """The whole TFRecords, and where the last ends. A full disk can leave part of one after them."""
    records, start = [], 0
    while (end := start + 16 + int.from_bytes(content[start : start + 8], "little")) <= len(content):
        records.append(content[start + 12 : end - 4])
        start = end
    return records, start


def _new_events(logged: list[Any], scalars: Scalars) -> Iterator[Any]:
    """The events after which TensorBoard shows `scalars`. A `START` makes it drop that step and all later ones.

    That corrects an epoch which was logged half done, or trained again from an older checkpoint.
    """
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary

    shown: dict[int, dict[str, float]] = {}
    for event in logged:
        if event.HasField("session_log"):
            shown = {epoch: values for epoch, values in shown.items() if epoch < event.step}
        elif event.HasField("summary"):
            shown[event.step] = {value.tag: value.simple_value for value in event.summary.value}
    first = 1
    while first in scalars and shown.get(first) == {tag: np.float32(value) for tag, value in scalars[first].items()}:
        first += 1
    if not logged:
        yield Event(file_version="brain.Event:2")
    if not logged or first in shown:
        yield Event(step=first, session_log=SessionLog(status=SessionLog.START))
    for epoch in range(first, len(scalars) + 1):
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars[epoch].items()]
        yield Event(step=epoch, summary=Summary(value=values))
