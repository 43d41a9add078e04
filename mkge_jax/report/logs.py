"""The history as JSON Lines and as TensorBoard scalars. Both are rewritten whole, so a resume repeats nothing."""

import io
import json

from mkge_jax.training.loop import History
from mkge_jax.workdir import Workdir


def write(workdir: Workdir, history: History) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    scalars = {epoch: {"loss": loss} for epoch, loss in enumerate(history.losses, 1)}
    for epoch, mrr in history.validations:
        scalars[epoch]["valid_mrr"] = mrr
    workdir.write(
        "log.jsonl", "".join(json.dumps({"epoch": epoch, **values}) + "\n" for epoch, values in scalars.items())
    )
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for epoch, values in scalars.items():
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        writer.write(Event(step=epoch, summary=summary).SerializeToString())
    workdir.write("tensorboard/events.out.tfevents.mkge", content.getvalue())
