"""Finding and decoding pictures, and the feature store."""

import io
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from helpers import encoded, write_picture
from PIL import Image

from mkge_jax import UserError, load_graph
from mkge_jax.io import picture_decoding
from mkge_jax.io.summary import summarise
from mkge_jax.pretrained import cropping, extraction
from mkge_jax.pretrained.identity import Identity
from mkge_jax.pretrained.store import Store


@pytest.mark.parametrize(
    ("image", "kind", "options", "colour"),
    [
        (Image.new("L", (4, 4), 90), "JPEG", {}, (90, 90, 90)),
        (Image.new("1", (4, 4), 1), "PNG", {}, (255, 255, 255)),
        (Image.new("RGB", (4, 4), "red").convert("P"), "PNG", {}, (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", {}, (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "PNG", {}, (127, 127, 127)),
        (Image.new("P", (4, 4), 0), "GIF", {"transparency": 0}, (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "JPEG", {}, (0, 255, 255)),
        (Image.fromarray(np.full((4, 4), 0x8000, np.uint16)), "PNG", {}, (128, 128, 128)),
        (Image.new("F", (4, 4), 0.5), "TIFF", {}, (128, 128, 128)),
        (Image.new("F", (4, 4), 1.02), "TIFF", {}, (255, 255, 255)),
        (Image.new("F", (4, 4), 90.0), "TIFF", {}, (90, 90, 90)),
        (Image.new("F", (4, 4), 32768.0), "TIFF", {}, (128, 128, 128)),
        (Image.new("F", (4, 4), float("nan")), "TIFF", {}, (0, 0, 0)),
        (Image.new("RGB", (4, 4), (90, 90, 90)), "AVIF", {}, (90, 90, 90)),
        (Image.new("RGB", (4, 4), "blue"), "WEBP", {"lossless": True}, (0, 0, 255)),
        (Image.new("RGB", (1, 1), "lime"), "BMP", {}, (0, 255, 0)),
        (Image.new("RGB", (1, 30000), "lime"), "PNG", {}, (0, 255, 0)),
    ],
)
def test_every_mode_becomes_rgb(image, kind, options, colour):
    pixels = cropping.for_dinov2(picture_decoding.decode(encoded(image, kind, **options)))
    assert pixels.shape == (224, 224, 3)
    np.testing.assert_allclose(pixels.mean((0, 1)), colour, atol=2)


def test_exif_rotation_is_applied():
    image, exif = Image.new("RGB", (40, 20), "white"), Image.Exif()
    image.paste("black", (0, 0, 20, 20))
    exif[0x0112] = 6
    upright = picture_decoding.decode(encoded(image, "JPEG", exif=exif))
    assert upright.size == (20, 40) and upright.getpixel((10, 5))[0] < 10


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(picture_decoding, "MAX_PIXELS", 99)
    with pytest.raises(ValueError, match="pixels"):
        picture_decoding.decode(encoded(Image.new("L", (10, 10))))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.tsv").write_text("head\trelation\ttail\na\tr\tb\nn01\tr\tn02\n/m/1\tr\tb_1\n")
    return tmp_path


def test_every_layout_is_found(folder):
    for name in (
        "a/1.png",
        "a/more/2.PNG",
        "b.JPG",
        "b_1.png",
        "n01_7.JPEG",
        "n01_12.JPEG",
        "listed.png",
        "stranger.png",
    ):
        write_picture(folder / "images" / name)
    with tarfile.open(folder / "images/n02.tar", "w") as tar:
        data = encoded(Image.new("RGB", (3, 3), "blue"))
        member = tarfile.TarInfo("../../escape.JPEG")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    (folder / "entities.tsv").write_text("id\timage\n/m/1\timages/listed.png\n")
    graph = load_graph(folder)
    found = {graph.entities[e]: own for e, own in graph.pictures.items()}
    assert {label: len(own) for label, own in found.items()} == {
        "a": 2,
        "b": 1,
        "b_1": 1,
        "n01": 2,
        "n02": 1,
        "/m/1": 1,
    }
    assert found["n02"][0].read() == data and not list(folder.parent.glob("escape*"))
    assert [note for note in graph.origin.notes if "no entity matches stranger.png." in note]


def test_pictures_that_match_nothing_are_an_error(folder):
    write_picture(folder / "images/IMG_0001.jpg")
    with pytest.raises(UserError, match="named after an entity"):
        load_graph(folder)


def test_bad_files_are_skipped_and_named(folder):
    write_picture(folder / "images/a/good.png")
    noise = encoded(Image.effect_noise((64, 64), 50), "JPEG")
    bad = {
        "cut.jpg": noise[: len(noise) // 2],
        "empty.jpg": b"",
        "page.jpg": b"<html>404</html>",
        ".DS_Store": b"x",
        "Thumbs.db": b"x",
    }
    for name, content in bad.items():
        (folder / "images/a" / name).write_bytes(content)
    (folder / "images/b.jpg").write_bytes(b"")
    summary = summarise(load_graph(folder))
    assert summary["with_images"] == 1 and len(summary["skipped"]) == 6
    assert all(any(name in line for line in summary["skipped"]) for name in bad)


class MeanColour:
    """An encoder that counts its work, and can be interrupted."""

    batch_size = 2
    prepare = staticmethod(np.asarray)

    def __init__(self):
        self.seen, self.limit = 0, np.inf

    def __call__(self, crops):
        if self.seen >= self.limit:
            raise KeyboardInterrupt
        self.seen += len(crops)
        return np.float32([crop.mean((0, 1)) for crop in crops])


@pytest.fixture
def encoder(monkeypatch):
    encoder = MeanColour()
    monkeypatch.setattr(extraction, "_image_encoder", lambda identity: encoder)
    return encoder


def features(folder, version="1"):
    graph = load_graph(folder)
    return extraction.image_features(
        len(graph.entities), graph.pictures, Store(folder / "store", Identity("mean", version))
    )[0].values[0]


def test_the_first_ten_good_pictures_are_averaged_and_only_changes_are_recomputed(folder, encoder):
    for number in range(14):
        write_picture(folder / f"images/a/{number:02}.png", (number, 0, 0))
    (folder / "images/a/00.png").write_bytes(b"")
    assert (features(folder)[0], encoder.seen) == (5.5, 10)
    assert (features(folder)[0], encoder.seen) == (5.5, 10)
    write_picture(folder / "images/a/01.png", (101, 0, 0))
    assert (features(folder)[0], encoder.seen) == (15.5, 11)
    assert (features(folder, version="2")[0], encoder.seen) == (15.5, 21)


def test_an_interrupted_extraction_goes_on_and_a_damaged_part_is_redone(folder, encoder):
    for number in range(8):
        write_picture(folder / f"images/a/{number}.png", (number, 0, 0))
    encoder.limit = 4
    with pytest.raises(KeyboardInterrupt):
        features(folder)
    encoder.limit = np.inf
    assert (features(folder)[0], encoder.seen) == (3.5, 8)
    next((folder / "store").rglob("*.npz")).write_bytes(b"PK damaged")
    assert (features(folder)[0], encoder.seen) == (3.5, 12)


def test_a_part_damaged_anywhere_never_gives_wrong_features(folder, encoder):
    for number in range(2):
        write_picture(folder / f"images/a/{number}.png", (2 * number, 7, 9))
    graph = load_graph(folder)
    features(folder)
    (part,) = (folder / "store").rglob("*.npz")
    whole = part.read_bytes()
    for place in range(0, len(whole), 11):
        for other in part.parent.glob("*.npz"):
            other.unlink()
        part.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        inputs, _, _ = extraction.image_features(6, graph.pictures, Store(folder / "store", Identity("mean", "1")))
        assert inputs.values[0].tolist() == [1, 7, 9]
    assert encoder.seen > 2


def test_the_black_features_stored_for_a_float_picture_are_not_used(folder, encoder):
    data = encoded(Image.new("F", (4, 4), 1.0), "TIFF")
    (folder / "images").mkdir()
    (folder / "images/a.tiff").write_bytes(data)
    Store(folder / "store", Identity("mean", "1")).add([picture_decoding.content_key(data)], np.zeros((1, 3)))
    assert features(folder).tolist() == [255, 255, 255]


def test_a_store_that_cannot_be_written_still_gives_features(folder, encoder):
    write_picture(folder / "images/a.png", (5, 0, 0))
    (folder / "store").write_text("A file in its place stops root too.")
    assert features(folder)[0] == 5


def test_the_bundled_features_need_no_encoder_and_no_decoding(tmp_path):
    script = f"""
import sys
from pathlib import Path
from mkge_jax.io import named, picture_files
from mkge_jax.pretrained import extraction, identity, store

def bundled(name):
    return store.Store(Path({str(tmp_path)!r}), identity.PINNED[name], named.BUNDLED / "features")

picture = picture_files.from_file(min((named.BUNDLED / "images").iterdir()))
assert extraction.image_features(1, {{0: [picture]}}, bundled("dinov2"))[0].values.any()
assert extraction.text_features(sys.argv[1:], bundled("minilm")).values.any()
assert not {{"flax", "tokenizers", "PIL", "huggingface_hub"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, load_graph("wordnet").texts[0]], check=True)
