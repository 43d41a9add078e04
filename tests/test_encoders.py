"""The frozen encoders against their PyTorch originals."""

import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from helpers import write_picture
from PIL import Image

import mkge_jax
from mkge_jax import UserError, files
from mkge_jax.io import named, picture_decoding
from mkge_jax.pretrained import features, frozen, identity, store, torch_files

torch = pytest.importorskip("torch", reason="needs the `reference` extra")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TEXTS = ["dog: a domestic animal", "Un café, s'il vous plaît", "猫は小さな動物です", "word " * 700]


def picture():
    return Image.open(sorted((named.BUNDLED / "images").iterdir())[0]).convert("RGB").resize((301, 200))


@pytest.fixture(scope="module")
def alexnet(tmp_path_factory):
    """A PyTorch AlexNet with torchvision's layer numbers and random weights, and its file."""
    nn = torch.nn
    torch.manual_seed(0)
    layers = []
    for shape, pooled in (
        ((3, 64, 11, 4, 2), 1),
        ((64, 192, 5, 1, 2), 1),
        ((192, 384, 3, 1, 1), 0),
        ((384, 256, 3, 1, 1), 0),
        ((256, 256, 3, 1, 1), 1),
    ):
        layers += [nn.Conv2d(*shape), nn.ReLU()] + [nn.MaxPool2d(3, 2)] * pooled
    dense = [
        nn.Dropout(),
        nn.Linear(9216, 4096),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(4096, 4096),
        nn.ReLU(),
        nn.Linear(4096, 1000),
    ]
    network = nn.ModuleDict({"features": nn.Sequential(*layers), "classifier": nn.Sequential(*dense)}).eval()
    for weight in network.parameters():
        if weight.ndim > 1:  # Keeps the signal from fading under the biases.
            nn.init.kaiming_normal_(weight)
    path = tmp_path_factory.mktemp("weights") / "alexnet.pth"
    torch.save(network.state_dict(), path)
    return network, path


def test_alexnet_matches_pytorch(alexnet):
    network, path = alexnet
    # torchvision: the short side to 256, bilinear, then the centre.
    pixels = np.asarray(picture().resize((385, 256), Image.Resampling.BILINEAR))[16:240, 80:304]
    with torch.no_grad():
        x = torch.tensor((pixels / 255 - MEAN) / STD).float().permute(2, 0, 1)[None]
        expected = network["classifier"][:6](network["features"](x).flatten(1)).numpy()
    encoder = identity.resolve("alexnet", str(path))
    result = frozen.ImageEncoder(encoder)([frozen.crop(picture(), encoder)])
    assert np.linalg.norm(result - expected) / np.linalg.norm(expected) < 1e-4


def test_every_weights_format(tmp_path):
    base = torch.arange(24.0).reshape(4, 6)
    state = {"a": base, "view": base.T[1:], "half": base.half(), "parameter": torch.nn.Parameter(base + 1)}
    torch.save(state, tmp_path / "zip.pth")
    torch.save(state, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    expected = {name: tensor.detach().numpy().copy() for name, tensor in state.items()}
    safetensors.numpy.save_file(expected, tmp_path / "new.safetensors")
    for path in tmp_path.iterdir():
        np.testing.assert_equal(torch_files.read(path), expected)


def test_a_pickle_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "plain.pth").write_bytes(pickle.dumps(Touch()))
    torch.save({"a": Touch()}, tmp_path / "zip.pth")
    for name in ("plain.pth", "zip.pth"):
        with pytest.raises(UserError, match="not part of a state dict"):
            torch_files.read(tmp_path / name)
    assert not (tmp_path / "touched").exists()


def test_alexnet_downloads_by_checksum_and_is_never_random(server, tmp_path, monkeypatch):
    folder, address, requests = server
    monkeypatch.setenv("MKGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(identity, "ALEXNET_URL", f"{address}/alexnet.pth")
    with pytest.raises(UserError, match="--image_weights"):
        frozen.ImageEncoder(identity.resolve("alexnet"))
    torch.save({"other": torch.zeros(1)}, folder / "alexnet.pth")
    with pytest.raises(UserError, match="SHA-256"):
        frozen.ImageEncoder(identity.resolve("alexnet"))
    monkeypatch.setattr(identity, "ALEXNET_SHA256", files.sha256(folder / "alexnet.pth")[:8])
    for _ in range(2):
        with pytest.raises(UserError, match="lacks features.0"):
            frozen.ImageEncoder(identity.resolve("alexnet"))
    assert len(requests) == 3


def test_one_features_command_switches_the_paper_preset_to_alexnet(alexnet, tmp_path, mkge):
    data = tmp_path / "data"
    for label, colour in zip("abc", ("red", "green", "blue"), strict=True):
        write_picture(data / f"images/{label}.png", colour)
    (data / "train.tsv").write_text("a\tr\tb\nb\tr\tc\n")
    graph = mkge_jax.load_graph(data)
    features.gather(graph, {"image": identity.PINNED["dinov2"]}, data / "features")
    common = [f"--data={data}", "--preset=paper", f"--feature_dir={tmp_path}/features"]

    def encoder(run, *flags):
        printed = mkge(*common, f"--workdir={tmp_path}/{run}", "--epochs=1", *flags)
        return json.loads((tmp_path / run / "run.json").read_text())["encoders"]["image"][
            "name"
        ], "mkge features" in printed.err

    assert encoder("first") == ("facebook/dinov2-small", True)
    assert "3 entities have features from alexnet" in mkge("features", *common, f"--image_weights={alexnet[1]}").out
    assert encoder("second") == encoder("third", f"--image_weights={alexnet[1]}") == ("alexnet", False)
    assert encoder("first")[0] == "facebook/dinov2-small"
    assert mkge(
        "predict",
        f"--workdir={tmp_path}/second",
        f"--image={data}/images/a.png",
        "--relation=r",
        common[2],
        "--format=json",
    )


def test_dinov2_matches_transformers_and_the_bundled_features():
    import transformers

    encoder = identity.PINNED["dinov2"]
    folder = identity.weights(encoder)
    with torch.no_grad():
        inputs = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(picture(), return_tensors="pt")
        expected = transformers.AutoModel.from_pretrained(folder)(**inputs).pooler_output.numpy()
    graph = mkge_jax.load_graph("wordnet")
    data = next(iter(graph.pictures.values()))[0].read()
    crops = [frozen.crop(image, encoder) for image in (picture(), mkge_jax.io.picture_decoding.decode(data))]
    result = frozen.ImageEncoder(encoder)(crops)
    np.testing.assert_allclose(result[:1], expected, atol=1e-3)
    (shipped,) = store.Store(graph.shipped_features, encoder).read({picture_decoding.content_key(data)}).values()
    np.testing.assert_allclose(result[1], shipped, rtol=1e-3, atol=1e-3)


def encode(encoder, texts):
    rows = {
        place: row
        for places, batch in frozen.TextEncoder(encoder).batches(texts)
        for place, row in zip(places, batch, strict=True)
    }
    return np.stack([rows[place] for place in range(len(texts))])


@pytest.mark.parametrize("name", ["minilm", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"])
def test_text_encoders_match_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    encoder = identity.resolve(name)
    expected = SentenceTransformer(str(identity.weights(encoder)), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(encode(encoder, TEXTS), expected, atol=1e-3)


@pytest.mark.parametrize("family", ["MPNet", "Roberta", "DistilBert"])
def test_other_families_from_a_folder(tmp_path, family):
    import tokenizers
    import transformers

    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "hidden_dim": 8,
    }
    config = getattr(transformers, f"{family}Config")(vocab_size=9, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    network = getattr(transformers, f"{family}ForMaskedLM")(config).eval()
    network.save_pretrained(tmp_path)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 3, "b": 4, "?": 5}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    with torch.no_grad():
        expected = network.base_model(torch.tensor([[3, 4, 4] * 50])).last_hidden_state.mean(1)
    np.testing.assert_allclose(encode(identity.resolve(str(tmp_path)), ["a b b " * 50]), expected, atol=1e-3)
