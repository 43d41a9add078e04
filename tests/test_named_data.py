"""The bundled graph, downloads and TFDS."""

import hashlib
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from helpers import labelled, write_picture
from tensorboard.summary.writer.record_writer import RecordWriter

from mkge_jax import UserError, load_graph
from mkge_jax.data.tfds_builder import Wn9Img
from mkge_jax.io import named, picture_decoding

FILES = {
    "train.txt": "n01\tn02\t_hypernym\r\nn02\tn03\t_hypernym\r\nn03\tn01\t_hyponym\r\n",
    "valid.txt": "n02\tn01\t_hyponym\r\n",
    "test.txt": "n03\tn02\t_hyponym\r\n",
    "entity2text.txt": "01\tdog, a pet\n02\tcanine, a mammal\n03\tanimal, a being\n04\tstone, not in WN9\n",
}


def test_the_bundled_graph():
    graph = load_graph("wordnet")
    assert len(graph.entities) >= 3000 and len(graph.pictures) >= 600 and len(graph.relations) == 9
    assert all(graph.descriptions) and graph.trained.all()
    assert len(graph.test) / len(graph.triples) == pytest.approx(0.09, abs=0.002)
    assert sum(path.stat().st_size for path in named.BUNDLED.rglob("*") if path.is_file()) < 10e6


@pytest.fixture
def wn9(server, tmp_path, monkeypatch):
    folder, address, _ = server
    for name, content in FILES.items():
        (folder / name).write_bytes(content.encode())
    pinned = [
        named.Download(f"./{name}", hashlib.sha256(content.encode()).hexdigest()) for name, content in FILES.items()
    ]
    monkeypatch.setitem(named.DOWNLOADS, "wn9", pinned)
    monkeypatch.setattr(named, "HOST", address)
    monkeypatch.setenv("MKGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    return server


def test_a_download_happens_once_and_takes_an_imagenet_folder(wn9, tmp_path):
    write_picture(tmp_path / "imagenet/n01/n01_1.JPEG")
    for _ in range(2):
        graph = load_graph("wn9", images=tmp_path / "imagenet")
    assert len(wn9[2]) == 4 and graph.texts == ["dog: a pet", "canine: a mammal", "animal: a being"]
    assert labelled(graph, "test") == {("n03", "_hyponym", "n02")} and list(graph.pictures) == [0]


def test_a_wrong_download_is_not_kept(wn9, tmp_path):
    (wn9[0] / "train.txt").write_text("tampered")
    with pytest.raises(UserError, match="SHA-256"):
        load_graph("wn9")
    assert not list((tmp_path / "cache/data/wn9").iterdir())


def test_a_failed_download_says_which_files_go_where(wn9, tmp_path):
    (wn9[0] / "test.txt").unlink()
    with pytest.raises(UserError, match=f"(?s)put these files in {tmp_path}/cache/data/wn9.*test.txt.*entity2text.txt"):
        load_graph("wn9")
    (tmp_path / "cache/data/wn9/test.txt").write_bytes(FILES["test.txt"].encode())
    assert len(load_graph("wn9").test) == 1


def test_the_tfds_builder_round_trips(wn9, tmp_path):
    picture = write_picture(tmp_path / "imagenet/n02/n02_1.JPEG")
    Wn9Img(imagenet=tmp_path / "imagenet").download_and_prepare()
    graph, direct = load_graph("tfds:wn9_img"), load_graph("wn9")
    assert all(labelled(graph, split) == labelled(direct, split) for split in ("train", "valid", "test"))
    assert graph.texts == direct.texts and [p.read() for p in graph.pictures[1]] == [picture.read_bytes()]
    assert "tensorflow" not in sys.modules


def prepare(name, features, **splits):
    class Prepared(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager):
            return {split: self._generate_examples(rows) for split, rows in splits.items()}

        def _generate_examples(self, rows):
            return enumerate(dict(zip(features, row, strict=True)) for row in rows)

    Prepared.name = name
    builder = Prepared(file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


def as_tfrecords(folder):
    """Rewrites prepared data sets in TFDS's default format, which it needs TensorFlow to write."""
    for path in list(folder.rglob("*.array_record-*")):
        writer = RecordWriter(path.with_name(path.name.replace("array_record", "tfrecord")).open("wb"))
        for record in ArrayRecordReader(str(path)).read_all():
            writer.write(record)
        writer.close()
        path.unlink()
    for path in folder.rglob("dataset_info.json"):
        path.write_text(path.read_text().replace("array_record", "tfrecord"))


@pytest.mark.parametrize("tfrecords", [False, True])
def test_any_tfds_triples_with_tfds_pictures(tmp_path, monkeypatch, tfrecords):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    facts = [("a", "r", "b"), ("b", "r", "c")]
    prepare(
        "links",
        {name: tfds.features.Text() for name in ("lhs", "relation", "rhs")},
        train=facts,
        validation=[("a", "r", "c")],
    )
    red = str(write_picture(tmp_path / "red.png"))
    prepare(
        "photos",
        {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=["z", "c"])},
        train=[(red, "c")] * 12 + [(red, "z")],
    )
    if tfrecords:
        as_tfrecords(tmp_path)
    graph = load_graph("tfds:links", images="tfds:photos")
    assert labelled(graph, "train") == set(facts) and labelled(graph, "valid") == {("a", "r", "c")}
    ((entity, own),) = graph.pictures.items()
    assert graph.entities[entity] == "c" and len(own) == 10
    assert np.asarray(picture_decoding.decode(own[0].read()))[0, 0].tolist() == [255, 0, 0]
    for name, message in (("absent", "No prepared TFDS"), ("photos", "lhs, relation and rhs")):
        with pytest.raises(UserError, match=message):
            load_graph(f"tfds:{name}")
