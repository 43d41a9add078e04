"""A user's own function as a frozen encoder."""

import functools
import json

import numpy as np
import pytest
from helpers import write_picture

from mkge_jax import UserError
from mkge_jax.io import picture_files
from mkge_jax.pretrained import extraction, identity
from mkge_jax.pretrained.store import Store


def lengths(texts):
    return [[len(text), text.count("a")] for text in texts]


def text_features(function, texts, root):
    return extraction.text_features(texts, Store(root, identity.resolve(function)))


def test_a_text_function_gets_each_text_and_its_features_are_never_stored(tmp_path):
    inputs = text_features(lengths, ["banana", "", "fig", "banana"], tmp_path)
    assert inputs.values.tolist() == [[6, 3], [0, 0], [3, 0], [6, 3]] and inputs.values.dtype == np.float32
    assert inputs.present.tolist() == [True, False, True, True]
    for value in (1, 2):  # Two functions of one name.
        assert text_features(lambda texts, value=value: [[value]], ["fig"], tmp_path).values == value
    assert not list(tmp_path.iterdir())


def test_an_image_function_gets_whole_rgb_pictures(tmp_path):
    for name, red in (("a.png", 10), ("b.png", 20)):
        write_picture(tmp_path / name, (red, 0, 0))
    (tmp_path / "c.png").touch()
    pictures = {1: [picture_files.from_file(path) for path in sorted(tmp_path.iterdir())]}
    encoder = identity.resolve(lambda images: np.array([image.getpixel((0, 0)) for image in images]))
    inputs, skipped, _ = extraction.image_features(2, pictures, Store(tmp_path / "store", encoder))
    assert inputs.values.tolist() == [[0, 0, 0], [15, 0, 0]] and len(skipped) == 1
    assert not (tmp_path / "store").exists()
    with pytest.raises(UserError, match=r"mkge_jax.load\(workdir, image_encoder=...\)"):
        extraction.image_features(2, pictures, Store(tmp_path, identity.Identity.from_json(encoder.to_json())))


def test_only_a_name_is_stored_and_the_function_must_be_passed_again(tmp_path):
    for function, name in ((lengths, "lengths"), (functools.partial(lengths), "partial")):
        record = json.loads(json.dumps(identity.resolve(function).to_json()))
        assert record == {"name": "function", "version": name, "location": ""}
        read_back = identity.Identity.from_json(record)
        assert read_back == identity.resolve(function)
        with pytest.raises(UserError, match=r"mkge_jax.load\(workdir, text_encoder=...\)"):
            extraction.text_features(["fig"], Store(tmp_path, read_back))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: None, "returned NoneType"),
        (lambda texts: [[text] for text in texts], "real numbers"),
        (lambda texts: [[0] * len(text) for text in texts], "real numbers"),
        (lambda texts: np.ones(len(texts)), r"shape \[256\]"),
        (lambda texts: np.ones((1, 4)), r"shape \[1, 4\]"),
        (lambda texts: np.ones((len(texts), 0)), r"shape \[256, 0\]"),
        (lambda texts: np.full((len(texts), 4), np.nan), "NaN"),
        (lambda texts: np.eye(len(texts)), "256 and then 44"),
    ],
)
def test_wrong_results_are_refused(function, message, tmp_path):
    with pytest.raises(UserError, match=message):
        text_features(function, [str(number) for number in range(300)], tmp_path)
