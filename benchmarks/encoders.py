"""The frozen encoders' speed against their PyTorch originals and ONNX Runtime, on the CPU.

All settings of an encoder get the same inputs from the bundled graph, run once to warm up, and then take turns. The
best round of each counts. MiniLM's time includes tokenising. Pictures are timed from crops, since decoding and
cropping are the same Pillow calls everywhere. AlexNet has random weights, and its peer is torchvision's layers
written out in `torch.nn`, which is the same computation.
"""

import copy
import dataclasses
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnxruntime
import sentence_transformers
import torch
import transformers
from job import Job

import mkge_jax
from mkge_jax.io import picture_decoding
from mkge_jax.pretrained import frozen, identity

OURS, FLOAT32, BFLOAT16, ONNX = "mkge_jax", "PyTorch, float32", "PyTorch, bfloat16", "ONNX Runtime"
ROUNDS = 3
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Run = Callable[[], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Race:
    """Several ways to compute the same features, and our way to compute those of one input."""

    runs: dict[str, Run]
    single: Run


class Pooled(torch.nn.Module):
    """A transformers model that returns only its pooled output."""

    def __init__(self, model: torch.nn.Module):
        super().__init__()
        self.model = model

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.model(inputs).pooler_output


class Sentences(torch.nn.Module):
    """A sentence-transformers model as a function of tensors, for export."""

    def __init__(self, model: torch.nn.Module):
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.model({"input_ids": tokens, "attention_mask": mask})["sentence_embedding"]


def in_batches(function: Callable[[Any], np.ndarray], items: Any, size: int) -> np.ndarray:
    return np.concatenate([function(items[start : start + size]) for start in range(0, len(items), size)])


def exported(network: torch.nn.Module, examples: Sequence[torch.Tensor], axes: Sequence[int]) -> Callable[..., Any]:
    """The network in ONNX Runtime, for inputs that may differ from the examples in the size of `axes`."""
    names = [f"input{number}" for number in range(len(examples))]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Idle threads would slow the next runner.
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        varying = {name: {axis: f"axis{axis}" for axis in axes} for name in names}
        torch.onnx.export(network.eval(), tuple(examples), path, input_names=names, dynamic_axes=varying, dynamo=False)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def peers(network: torch.nn.Module, inputs: torch.Tensor, batch: int) -> dict[str, Run]:
    """The network in each of the peers' settings. In bfloat16, convolutions get their quicker memory layout."""
    halved = copy.deepcopy(network).to(torch.bfloat16, memory_format=torch.channels_last)
    halved_inputs = inputs.to(torch.bfloat16, memory_format=torch.channels_last) if inputs.ndim == 4 else inputs
    session = exported(network, [inputs[:batch]], axes=[])
    return {
        FLOAT32: lambda: in_batches(lambda x: network(x).numpy(), inputs, batch),
        BFLOAT16: lambda: in_batches(lambda x: halved(x).float().numpy(), halved_inputs, batch),
        ONNX: lambda: in_batches(session, inputs.numpy(), batch),
    }


def encode(encoder: frozen.TextEncoder, texts: Sequence[str]) -> np.ndarray:
    places, features = zip(*encoder.batches(texts), strict=True)
    return np.concatenate(features)[np.argsort(np.concatenate(places))]


def picture_race(
    encoder: identity.Identity, network: torch.nn.Module, normalising: Any, count: int, batch: int
) -> Race:
    ours = frozen.ImageEncoder(encoder)
    files = [own[0] for own in mkge_jax.load_graph("wordnet").pictures.values()][:count]
    crops = [ours.prepare(picture_decoding.decode(file.read())) for file in files]
    mean, deviation = normalising
    pixels = torch.tensor((np.stack(crops) / 255 - mean) / deviation).float().permute(0, 3, 1, 2).contiguous()
    runs = {OURS: lambda: in_batches(ours, crops, ours.batch_size), **peers(network, pixels, batch)}
    return Race(runs, lambda: ours(crops[:1]))


def minilm(batches: int) -> Race:
    texts = list(mkge_jax.load_graph("wordnet").texts[::3][: 32 * batches])
    ours, folder = frozen.TextEncoder(identity.PINNED["minilm"]), str(identity.weights(identity.PINNED["minilm"]))
    model = sentence_transformers.SentenceTransformer(folder, device="cpu")
    halved = sentence_transformers.SentenceTransformer(folder, device="cpu").to(torch.bfloat16)

    def tokenised(batch: Sequence[str], kind: str) -> list[Any]:
        encoded = model.tokenizer(batch, padding=True, truncation=True, return_tensors=kind)
        return [encoded["input_ids"], encoded["attention_mask"]]

    session = exported(Sentences(model), tokenised(texts[:4], "pt"), axes=[0, 1])

    def with_onnx() -> np.ndarray:
        """Texts of like length share a batch, as in sentence-transformers."""
        order = np.argsort([len(text) for text in texts])
        features = in_batches(lambda batch: session(*tokenised(batch, "np")), [texts[i] for i in order], 32)
        return features[np.argsort(order)]

    runs = {
        OURS: lambda: encode(ours, texts),
        FLOAT32: lambda: model.encode(texts),
        BFLOAT16: lambda: halved.encode(texts),
        ONNX: with_onnx,
    }
    return Race(runs, lambda: encode(ours, texts[:1]))


def dinov2(batches: int) -> Race:
    encoder = identity.PINNED["dinov2"]
    network = Pooled(transformers.AutoModel.from_pretrained(identity.weights(encoder)))
    return picture_race(encoder, network, IMAGENET, 8 * batches, batch=8)


def siglip(batches: int) -> Race:
    encoder = identity.PINNED["siglip"]
    network = Pooled(transformers.SiglipVisionModel.from_pretrained(identity.weights(encoder)))
    return picture_race(encoder, network, (0.5, 0.5), 8 * batches, batch=8)


def siglip_text(batches: int) -> Race:
    encoder = identity.text_tower(identity.PINNED["siglip"])
    assert encoder
    ours, folder = frozen.TextEncoder(encoder), identity.weights(encoder)
    texts = list(mkge_jax.load_graph("wordnet").names[: 16 * batches])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), pad_token="</s>")
    tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=64, return_tensors="pt")["input_ids"]
    network = Pooled(transformers.SiglipTextModel.from_pretrained(folder))
    return Race({OURS: lambda: encode(ours, texts), **peers(network, tokens, 16)}, lambda: encode(ours, texts[:1]))


def alexnet(batches: int) -> Race:
    nn = torch.nn
    torch.manual_seed(0)
    features = nn.Sequential(
        *(nn.Conv2d(3, 64, 11, 4, 2), nn.ReLU(True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(64, 192, 5, 1, 2), nn.ReLU(True), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(192, 384, 3, 1, 1), nn.ReLU(True)),
        *(nn.Conv2d(384, 256, 3, 1, 1), nn.ReLU(True)),
        *(nn.Conv2d(256, 256, 3, 1, 1), nn.ReLU(True), nn.MaxPool2d(3, 2)),
    )
    classifier = nn.Sequential(
        nn.Dropout(), nn.Linear(9216, 4096), nn.ReLU(True), nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU(True)
    )
    network = nn.Sequential(features, nn.Flatten(), classifier).eval()
    for weight in network.parameters():
        if weight.ndim > 1:  # Keeps the signal from fading under the biases.
            nn.init.kaiming_normal_(weight)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "alexnet.pth"
        torch.save(nn.ModuleDict({"features": features, "classifier": classifier}).state_dict(), path)
        return picture_race(identity.resolve("alexnet", str(path)), network, IMAGENET, 32 * batches, batch=32)


RACES = {
    "minilm": (minilm, 32),
    "dinov2": (dinov2, 4),
    "siglip": (siglip, 2),
    "siglip-text": (siglip_text, 2),
    "alexnet": (alexnet, 4),
}
"""Each with the number of the peers' batches that it takes."""


def best_seconds(job: Job, runs: dict[str, Run]) -> dict[str, float]:
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(1 if job.quick else ROUNDS):
        for name, run in runs.items():
            started = job.clock()
            run()
            best[name] = min(best[name], job.clock() - started)
    return best


def lowest_cosine(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.min((left * right).sum(1) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)))


def measure(job: Job, name: str) -> tuple:
    """The fields of a `Line`, beside the fastest of the peers' settings."""
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    make, batches = RACES[name]
    race = make(1 if job.quick else batches)
    has_bfloat16 = frozen.quickest_dtype() == jnp.bfloat16  # Without its instructions, PyTorch's is very slow.
    runs = {setting: run for setting, run in race.runs.items() if has_bfloat16 or setting != BFLOAT16}
    features = {setting: run() for setting, run in runs.items()}
    cosines = {setting: lowest_cosine(own, features[FLOAT32]) for setting, own in features.items()}
    if not all(cosine > 0.9 for cosine in cosines.values()):
        raise SystemExit(f"The settings compute different features. Their lowest cosines are {cosines}.")
    seconds, single = best_seconds(job, runs), job.timed(race.single)["steady"]
    ours, fastest = seconds.pop(OURS), min(seconds, key=seconds.__getitem__)
    work = f"The {name} encoder on {len(features[OURS]):,} inputs, in {np.dtype(frozen.quickest_dtype()).name}"
    note = f"one input {1000 * single:.0f} ms; lowest cosine with PyTorch's float32 {cosines[OURS]:.5f}"
    return work, ours, fastest, seconds[fastest], note
