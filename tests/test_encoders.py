"""The frozen encoders against their PyTorch originals."""

import json
import pickle
import shutil
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from helpers import write_picture
from PIL import Image

import mkge_jax
from mkge_jax import UserError, files
from mkge_jax.io import named, picture_decoding, picture_files
from mkge_jax.pretrained import choice, extraction, frozen, hub, identity, packing, preprocessing, store, torch_files
from mkge_jax.settings import EncoderSettings

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch", reason="needs the `reference` extra")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TEXTS = ["dog: a domestic animal", "Un café, s'il vous plaît", "猫は小さな動物です", "word " * 700]


def picture():
    return Image.open(sorted((named.BUNDLED / "images").iterdir())[0]).convert("RGB").resize((301, 200))


def encode_pictures(encoder, images, dtype=jnp.float32):
    network = frozen.ImageEncoder(encoder, dtype)
    return network([network.prepare(image) for image in images])


def encode(encoder, texts, dtype=jnp.float32):
    places, batches = zip(*frozen.TextEncoder(encoder, dtype).batches(texts), strict=True)
    return np.concatenate(batches)[np.argsort(np.concatenate(places))]


def assert_rounded(result, exact):
    """bfloat16 was really used, and kept each feature's direction and length."""
    lengths = np.linalg.norm(result, axis=1), np.linalg.norm(exact, axis=1)
    assert ((result * exact).sum(1) / lengths[0] / lengths[1]).min() > 0.999
    np.testing.assert_allclose(*lengths, rtol=0.01)
    assert np.linalg.norm(result - exact) > 1e-4 * np.linalg.norm(exact)


@pytest.fixture(scope="module", autouse=True)
def one_device():
    """A batch is padded to a row for each device, so the eight simulated ones would multiply the work."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frozen, "_devices", lambda: jax.local_devices()[:1])
        yield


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
    result = encode_pictures(encoder, [picture()])
    assert np.linalg.norm(result - expected) / np.linalg.norm(expected) < 1e-4
    assert_rounded(encode_pictures(encoder, [picture()], jnp.bfloat16), result)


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
    monkeypatch.setattr(identity, "ALEXNET_SHA256", files.sha256(folder / "alexnet.pth"))
    for _ in range(2):
        with pytest.raises(UserError, match="lacks features.0"):
            frozen.ImageEncoder(identity.resolve("alexnet"))
    assert len(requests) == 3


def test_only_the_whole_checksum_makes_a_file_the_published_alexnet(tmp_path, monkeypatch):
    (tmp_path / "weights").touch()
    assert identity.resolve("alexnet") == identity.Identity("alexnet", "7be5be79")
    for digest, published in ((identity.ALEXNET_SHA256, True), ("7be5be79" + "0" * 56, False)):
        monkeypatch.setattr(files, "sha256", lambda path, digest=digest: digest)
        assert (identity.resolve("alexnet", str(tmp_path / "weights")) == identity.resolve("alexnet")) == published


def test_one_features_command_switches_the_paper_preset_to_alexnet(alexnet, tmp_path, mkge):
    data = tmp_path / "data"
    for label, colour in zip("abc", ("red", "green", "blue"), strict=True):
        write_picture(data / f"images/{label}.png", colour)
    (data / "train.tsv").write_text("a\tr\tb\nb\tr\tc\n")
    graph = mkge_jax.load_graph(data)
    extraction.image_features(
        len(graph.entities), graph.pictures, store.Store(data / "features", identity.PINNED["dinov2"])
    )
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
    images = [picture(), picture_decoding.decode(data)]
    result = encode_pictures(encoder, images)
    assert_rounded(encode_pictures(encoder, images, jnp.bfloat16), result)
    np.testing.assert_allclose(result[:1], expected, atol=1e-3)
    (shipped,) = store.Store(graph.shipped_features, encoder).read({picture_decoding.content_key(data)}).values()
    np.testing.assert_allclose(result[1], shipped, rtol=1e-3, atol=1e-3)


def siglip_features(folder, texts, length):
    """transformers' features of `picture()` and of the texts."""
    import transformers

    model = transformers.AutoModel.from_pretrained(folder)
    pixels = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(picture(), return_tensors="pt")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), pad_token="</s>")
    tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
    with torch.no_grad():
        outputs = model.vision_model(**pixels), model.text_model(tokens["input_ids"])
    return [output.pooler_output.numpy() for output in outputs]


def test_siglip_matches_transformers():
    pictures, texts = identity.resolve("siglip"), ["a picture of a Hot-Dog"]
    words = identity.text_tower(pictures)
    of_picture, of_text = siglip_features(identity.weights(pictures), texts, 64)
    np.testing.assert_allclose(encode_pictures(pictures, [picture()]), of_picture, atol=1e-3)
    np.testing.assert_allclose(encode(words, texts), of_text, atol=1e-3)
    assert_rounded(encode_pictures(pictures, [picture()], jnp.bfloat16), of_picture)
    assert_rounded(encode(words, texts, jnp.bfloat16), of_text)


def test_a_siglip_of_another_size_from_a_folder(tmp_path, monkeypatch):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config=sizes | {"max_position_embeddings": 12}, vision_config=sizes | {"image_size": 30, "patch_size": 7}
    )
    torch.manual_seed(0)
    folder = tmp_path / "model"
    transformers.SiglipModel(config).save_pretrained(folder)
    settings = {"image_processor_type": "SiglipImageProcessor", "size": {"height": 30, "width": 30}}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    shutil.copy(identity.weights(identity.PINNED["siglip"]) / "tokenizer.json", folder)
    of_picture, of_texts = siglip_features(folder, TEXTS, 12)

    monkeypatch.setattr(frozen, "quickest_dtype", lambda: jnp.float32)
    monkeypatch.setattr(frozen, "_devices", jax.local_devices)
    encoder = identity.resolve(str(folder))
    picture().save(tmp_path / "a.png")
    pictures = {0: [picture_files.from_file(tmp_path / "a.png")]}
    inputs, _, _ = extraction.image_features(1, pictures, store.Store(tmp_path, encoder))
    np.testing.assert_allclose(inputs.values, of_picture, atol=1e-3)
    inputs = extraction.text_features(TEXTS * 3, store.Store(tmp_path, identity.text_tower(encoder)))
    np.testing.assert_allclose(inputs.values, np.tile(of_texts, (3, 1)), atol=1e-3)


@pytest.fixture
def siglip_2(tmp_path):
    """A small random model, with the settings that google/siglip2-base-patch16-224 publishes."""
    import tokenizers
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config=sizes | {"max_position_embeddings": 12, "vocab_size": 256_000},
        vision_config=sizes | {"image_size": 30, "patch_size": 7},
    )
    torch.manual_seed(0)
    folder = tmp_path / "model"
    transformers.SiglipModel(config).save_pretrained(folder)
    words = {"<pad>": 0, "<eos>": 1, "<unk>": 2, "hot": 3, "Hot": 4, "dog": 5}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"do_lower_case": True, "pad_token": "<pad>", "eos_token": "<eos>", "tokenizer_class": "GemmaTokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    settings = {"image_processor_type": "SiglipImageProcessor", "size": {"height": 30, "width": 30}, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def test_siglip_2_follows_its_own_files_and_reuses_no_features_from_before(siglip_2, tmp_path, monkeypatch):
    import transformers

    model = transformers.AutoModel.from_pretrained(siglip_2)
    pixels = transformers.AutoImageProcessor.from_pretrained(siglip_2, backend="pil")(picture(), return_tensors="pt")
    with torch.no_grad():
        outputs = model.vision_model(**pixels), model.text_model(torch.tensor([[3, 5, 1] + [0] * 9]))
    picture().save(tmp_path / "a.png")
    pictures = {0: [picture_files.from_file(tmp_path / "a.png")]}

    def features(encoder):
        of_picture = extraction.image_features(1, pictures, store.Store(tmp_path, encoder))[0]
        of_text = extraction.text_features(["Hot dog"], store.Store(tmp_path, identity.text_tower(encoder)))
        return of_picture.values, of_text.values

    warnings = []
    monkeypatch.setattr(frozen, "quickest_dtype", lambda: jnp.float32)
    monkeypatch.setattr(frozen.log, "warning", lambda message, *_: warnings.append(message))
    encoder = identity.resolve(str(siglip_2))
    recorded = identity.Identity.from_json({"name": "folder", "version": encoder.version, "location": str(siglip_2)})
    for before, now, output in zip(features(recorded), features(encoder), outputs, strict=True):
        np.testing.assert_allclose(now, output.pooler_output.numpy(), atol=1e-4)
        assert np.abs(before - now).max() > 1e-3
    assert len(warnings) == 2 and "Train it again" in warnings[0]
    assert identity.Identity.from_json(encoder.to_json()) == encoder != recorded
    assert choice.image_encoder(EncoderSettings(), recorded) == encoder  # So the workdir refuses to resume.
    (siglip_2 / "tokenizer_config.json").unlink()
    with pytest.raises(UserError, match="SigLIP 2, and needs"):
        identity.resolve(str(siglip_2))


def test_a_dinov2_follows_its_own_files_or_is_refused(tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 70}
    torch.manual_seed(0)
    model = transformers.Dinov2Model(transformers.Dinov2Config(initializer_range=0.2, **sizes)).eval()
    model.save_pretrained(tmp_path)
    settings = {"image_processor_type": "BitImageProcessor", "resample": 2, "image_mean": 0.3, "image_std": [1, 2, 3]}
    settings |= {"size": {"shortest_edge": 50}, "crop_size": {"height": 42, "width": 42}, "rescale_factor": 0.01}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    pixels = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")(picture(), return_tensors="pt")
    with torch.no_grad():
        expected = model(**pixels).pooler_output.numpy()
    np.testing.assert_allclose(encode_pictures(identity.resolve(str(tmp_path)), [picture()]), expected, atol=1e-3)
    for key, value in (("do_center_crop", False), ("crop_size", {"height": 42, "width": 28}), ("size", 50)):
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings | {key: value}))
        with pytest.raises(UserError, match=f"{key} = .* not supported"):
            identity.resolve(str(tmp_path))


@pytest.mark.parametrize("name", ["siglip", "dinov2"])
def test_the_pinned_models_have_the_preprocessing_of_their_families(name):
    pinned = identity.PINNED[name]
    folder = huggingface_hub.snapshot_download(pinned.name, revision=pinned.version, allow_patterns="*config.json")
    assert preprocessing.differences(name, lambda file: identity.read_json(Path(folder, file))) == ""


def test_only_siglip_has_a_text_tower():
    for name in ("dinov2", "alexnet", len, str(identity.weights(identity.PINNED["dinov2"]))):
        assert identity.text_tower(identity.resolve(name)) is None


@pytest.mark.parametrize("name", ["minilm", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"])
def test_text_encoders_match_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    encoder = identity.resolve(name)
    expected = SentenceTransformer(str(identity.weights(encoder)), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(encode(encoder, TEXTS), expected, atol=1e-3)
    assert_rounded(encode(encoder, TEXTS[:2], jnp.bfloat16), expected[:2])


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
        expected = [network.base_model(torch.tensor([[3, 4, 4] * n])).last_hidden_state[0].mean(0) for n in (50, 30)]
    sharing_a_row = ["a b b " * 50, "a b b " * 30]
    np.testing.assert_allclose(encode(identity.resolve(str(tmp_path)), sharing_a_row), np.stack(expected), atol=1e-3)


def test_packing_places_each_text_once_and_wastes_little():
    sizes = dict(enumerate(np.random.default_rng(0).integers(0, 50, 2000).tolist()))
    rows = list(packing.rows(sizes, 64))
    assert sorted(text for row in rows for text in row) == list(sizes)
    assert all(sum(sizes[text] for text in row) <= 64 and len(row) <= packing.slot_count(64) for row in rows)
    assert sum(sizes.values()) > 0.97 * 64 * len(rows)


@pytest.fixture
def small_encoder(tmp_path):
    """A random BERT with first-token pooling, a default prompt and a limit of 9 tokens, as version 6 saves it."""
    import sentence_transformers
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(initializer_range=0.5, **sizes)).save_pretrained(tmp_path / "bert")
    tokenizer = transformers.AutoTokenizer.from_pretrained(identity.weights(identity.PINNED["minilm"]))
    tokenizer.save_pretrained(tmp_path / "bert")
    model = sentence_transformers.SentenceTransformer(
        str(tmp_path / "bert"), device="cpu", prompts={"query": "query: "}, default_prompt_name="query"
    )
    model.max_seq_length, model[1].pooling_mode = 9, "cls"
    model.save(str(tmp_path / "model"), create_model_card=False)
    return model, str(tmp_path / "model")


def test_the_length_limit_and_prompts_are_those_of_sentence_transformers(small_encoder):
    model, folder = small_encoder
    default, explicit = identity.resolve(folder), identity.resolve(folder, prompt="passage: ")
    np.testing.assert_allclose(encode(default, TEXTS), model.encode(TEXTS), atol=1e-3)
    np.testing.assert_allclose(encode(explicit, TEXTS), model.encode(TEXTS, prompt="passage: "), atol=1e-3)
    assert default.prompt == "query: " and default != explicit and default.slug != explicit.slug


def test_identities_survive_storing_and_old_records_compare_equal():
    with_prompt, tower = identity.resolve("minilm", prompt="query: "), identity.text_tower(identity.PINNED["siglip"])
    for encoder in (with_prompt, tower):
        assert identity.Identity.from_json(json.loads(json.dumps(encoder.to_json()))) == encoder
    old = {"name": with_prompt.name, "version": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", "location": ""}
    assert identity.Identity.from_json(old) == identity.resolve("minilm") != with_prompt


def test_a_cache_filled_by_transformers_is_not_taken_for_the_whole_model(tmp_path, monkeypatch):
    minilm = identity.PINNED["minilm"]
    whole = identity.weights(minilm)
    partial = tmp_path / whole.relative_to(whole.parents[2])
    partial.mkdir(parents=True)
    for name in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(whole / name, partial)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with monkeypatch.context() as offline:
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(UserError, match="could not be fetched whole"):
            frozen.TextEncoder(minilm)
    assert np.linalg.norm(encode(minilm, TEXTS[:1])) == pytest.approx(1, abs=1e-5)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert identity.weights(minilm) == partial


def test_a_hub_model_without_pooling_files_is_whole_and_needs_no_second_download(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "MODEL_FILES", ["*.json"])  # The weights would be a large download.
    with pytest.raises(UserError, match=r"lacks model.safetensors\)"):
        identity.resolve("distilbert/distilbert-base-uncased")
    (folder,) = tmp_path.glob("*/snapshots/*")
    (folder / "model.safetensors").touch()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert identity.weights(identity.resolve("distilbert/distilbert-base-uncased")) == folder


@pytest.mark.parametrize("model", ["minilm", "folder"])
def test_format_1_features_are_used_only_if_they_are_right(model, request, tmp_path):
    encoder = identity.resolve("minilm" if model == "minilm" else request.getfixturevalue("small_encoder")[1])
    texts = TEXTS[:2]
    right = encode(encoder, texts)
    keys = np.array([picture_decoding.content_key(text.encode()) for text in texts], "S")
    folder = tmp_path / encoder.slug
    folder.mkdir()
    stored = right.astype(np.float16)
    np.savez(folder / "right.npz", keys=keys[:1], features=stored[:1])
    np.savez(folder / "wrong.npz", keys=keys[1:], features=6 * right[1:])
    for _ in range(2):
        values = extraction.text_features(texts, store.Store(tmp_path, encoder)).values
        np.testing.assert_array_equal(values[0], stored[0])
        assert np.linalg.norm(values[1] - right[1]) < 0.03 * np.linalg.norm(right[1])
        assert len(list(folder.glob("*.npz"))) == 3


def test_text_features_damaged_in_the_middle_or_with_nowhere_to_go_are_computed(tmp_path):
    minilm = identity.PINNED["minilm"]
    right = extraction.text_features(TEXTS[:3], store.Store(tmp_path, minilm)).values
    (part,) = tmp_path.rglob("*.npz")
    whole = part.read_bytes()
    part.write_bytes(whole[:2000] + bytes(100) + whole[2100:])
    for root in (tmp_path, part / "below a file"):
        np.testing.assert_array_equal(extraction.text_features(TEXTS[:3], store.Store(root, minilm)).values, right)
