"""Every setting of a run, with its help text and its limits. The flags are made from this."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from mkge_jax.errors import UserError

MODALITIES = ("structure", "text", "image")
_Limit = tuple[Callable[[Any], bool], str]

_POSITIVE: _Limit = (lambda x: x > 0, "above 0")
_NATURAL: _Limit = (lambda x: x >= 0, "0 or more")
_SHARE: _Limit = (lambda x: 0 <= x < 1, "at least 0 and below 1")
_ANY: _Limit = (lambda x: True, "")


def _one_of(*choices: object) -> _Limit:
    return choices.__contains__, "one of " + ", ".join(map(str, choices))


def _setting(default: Any, group: str, help: str, limit: _Limit = _ANY) -> Any:
    return dataclasses.field(default=default, metadata={"group": group, "help": help, "limit": limit})


@dataclasses.dataclass(frozen=True)
class Config:
    """A complete set of settings. `mkge_jax.configure` fills it from a preset and the graph's size."""

    preset: str = _setting(
        "accurate", "Model", "accurate (the default) or paper; flags win over it", _one_of("accurate", "paper")
    )
    modalities: tuple[str, ...] = _setting(
        MODALITIES,
        "Model",
        "any of structure,text,image; by default all that the data has",
        (lambda x: bool(x) and set(x) <= set(MODALITIES), "any of structure,text,image"),
    )
    interaction: str = _setting(
        "complex",
        "Model",
        "transe, transh, transr, distmult, complex or rotate",
        _one_of("transe", "transh", "transr", "distmult", "complex", "rotate"),
    )
    dim: int = _setting(256, "Model", "real numbers in an entity's vector", _POSITIVE)
    norm: int = _setting(2, "Model", "1 or 2: the distance of the translations and RotatE", _one_of(1, 2))
    fusion: str = _setting(
        "sum", "Model", "sum: add the views; terms: score them apart, as the paper does", _one_of("sum", "terms")
    )
    mu: float = _setting(1.0, "Model", "weight of the text terms", _NATURAL)
    eta: float = _setting(1.0, "Model", "weight of the image terms", _NATURAL)
    reciprocal: bool = _setting(True, "Model", "give each relation a second vector, for ranking heads")
    unit_ball: bool = _setting(False, "Model", "hold views and relations to an L2 norm of 1 or less")
    evidence: float = _setting(
        2.0, "Model", "weight of the bonus for linked and mentioned candidates; 0 for none", _NATURAL
    )

    text_encoder: str = _setting(
        "minilm",
        "Encoders",
        "cnn, minilm, or a hub id or folder of a BERT-family encoder",
        (lambda x: x not in ("", "alexnet", "dinov2"), "cnn, minilm, a hub id or a folder"),
    )
    image_encoder: str = _setting(
        "",
        "Encoders",
        "alexnet, dinov2, or a hub id or folder of a DINOv2; by default the preset's",
        (lambda x: x not in ("cnn", "minilm"), "alexnet, dinov2, a hub id or a folder"),
    )
    image_weights: str = _setting("", "Encoders", "AlexNet's weights (.pth or .safetensors), in place of the download")
    hidden: int = _setting(512, "Encoders", "width of the MLP over frozen features; 0 for one matrix", _NATURAL)
    word_dim: int = _setting(100, "Encoders", "Text-CNN: size of random word vectors", _POSITIVE)
    word_vectors: str = _setting("", "Encoders", "Text-CNN: start from word2vec (text or .bin) or GloVe vectors")
    windows: tuple[int, ...] = _setting(
        (2,),
        "Encoders",
        "Text-CNN: window sizes, such as 2 or 1,2,3",
        (lambda x: min(x, default=0) > 0, "sizes above 0"),
    )
    max_words: int = _setting(128, "Encoders", "Text-CNN: words kept of each description", _POSITIVE)

    epochs: int = _setting(16, "Training", "passes over the training triples; raise it to continue a run", _POSITIVE)
    batch_size: int = _setting(512, "Training", "most triples in a step, over all devices", _POSITIVE)
    optimizer: str = _setting("adagrad", "Training", "sgd, adagrad or adam", _one_of("sgd", "adagrad", "adam"))
    learning_rate: float = _setting(0.05, "Training", "the optimizer's step size", _POSITIVE)
    encoder_learning_rate: float = _setting(
        1e-3, "Training", "Adam's rate for the encoders; 0 trains them like the tables", _NATURAL
    )
    loss: str = _setting(
        "softmax",
        "Training",
        "softmax, margin (a hinge per term) or joint_margin (one hinge)",
        _one_of("softmax", "margin", "joint_margin"),
    )
    margin: float = _setting(4.0, "Training", "margin losses: the margin", _POSITIVE)
    sampling: str = _setting(
        "unif", "Training", "margin losses: unif or bern chooses the end to corrupt", _one_of("unif", "bern")
    )
    negatives: int = _setting(1024, "Training", "softmax: rivals shared by a batch; 0 for all entities", _NATURAL)
    relation_weight: float = _setting(0.0, "Training", "weight of the loss against wrong relations", _NATURAL)
    n3: float = _setting(0.005, "Training", "weight of the N3 regulariser", _NATURAL)
    structure_dropout: float = _setting(
        0.3, "Training", "sum fusion: chance that a structure vector is left out", _SHARE
    )
    view_dropout: float = _setting(
        0.2,
        "Training",
        "sum fusion: chance that text, or else images, are left out",
        (lambda x: 0 <= x <= 0.5, "from 0 to 0.5"),
    )
    feature_dropout: float = _setting(0.1, "Training", "dropout on frozen features", _SHARE)
    init_from: str = _setting("", "Training", "start from the structure and relations of this workdir's model")
    seed: int = _setting(
        0,
        "Training",
        "seed of the start, the order and the negatives",
        (lambda x: 0 <= x < 2**31, "from 0 to 2147483647"),
    )
    eval_every: int = _setting(
        2, "Training", "epochs between validations; 0 turns them and early stopping off", _NATURAL
    )
    averaging: float = _setting(
        0.6, "Training", "each validation also tries a blend with this share of the best so far", _SHARE
    )
    patience: int = _setting(5, "Training", "validations without a gain before stopping; 0 never stops", _NATURAL)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _typed(field, getattr(self, field.name))
            within, limit = field.metadata["limit"]
            if not within(value):
                raise UserError(f"--{field.name}={as_text(value)} must be {limit}.")
            object.__setattr__(self, field.name, value)
        object.__setattr__(self, "modalities", tuple(m for m in MODALITIES if m in self.modalities))
        if self.interaction in ("complex", "rotate") and self.dim % 2:
            raise UserError(f"--dim={self.dim} must be even for --interaction={self.interaction}.")
        if self.image_weights and self.image_encoder not in ("", "alexnet"):
            raise UserError(f"--image_weights are AlexNet's, but --image_encoder is {self.image_encoder}.")
        if self.word_vectors and self.text_encoder != "cnn":
            raise UserError("--word_vectors needs --text_encoder=cnn.")
        if self.evidence and not self.reciprocal:
            raise UserError("--evidence differs for heads and tails, so it needs --reciprocal.")
        if len(self.windows) > self.dim:
            raise UserError(f"--windows has more sizes than --dim={self.dim} has room for.")


def _typed(field: dataclasses.Field, value: Any) -> Any:
    """The value in its field's type. Text is parsed as a flag would be."""

    def convert(kind: type, item: Any) -> Any:
        if kind is bool:
            return {"true": True, "false": False, "1": True, "0": False}[str(item).lower()]
        text = str(item).strip()
        result = kind(text.lower().removeprefix("l") if field.name == "norm" else text)
        if kind is float and not math.isfinite(result):
            raise ValueError(item)
        return result

    default: Any = field.default
    kind = type(default[0] if isinstance(default, tuple) else default)
    try:
        if isinstance(default, tuple):
            items = value if isinstance(value, tuple | list) else str(value).split(",")
            return tuple(convert(kind, item) for item in items)
        return convert(kind, value)
    except (ValueError, KeyError):
        wanted = {bool: "true or false", int: "a whole number", float: "a finite number"}[kind]
        raise UserError(f"--{field.name}={as_text(value)} must be {wanted}.") from None


def as_text(value: object) -> str:
    """A setting as it is written after `=`."""
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--{name}={as_text(value)}" for name, value in settings.items()]
