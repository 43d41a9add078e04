"""The settings, in groups by what they set, each with its help text and its limits. The flags are made from these.

A function asks for the group that it uses. The defaults are those of the `accurate` preset.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

STRUCTURE = "structure"
MODALITIES = (STRUCTURE, "text", "image", "numeric")


class Limit(NamedTuple):
    allows: Callable[[Any], bool]
    wording: str


_POSITIVE = Limit(lambda value: value > 0, "above 0")
_NATURAL = Limit(lambda value: value >= 0, "0 or more")
_SHARE = Limit(lambda value: 0 <= value < 1, "at least 0 and below 1")
_ANY = Limit(lambda value: True, "")


def one_of(*choices: object) -> Limit:
    return Limit(lambda value: value in choices, "one of " + ", ".join(map(str, choices)))


def setting(default: Any, help: str, limit: Limit = _ANY, takes_objects: bool = False) -> Any:
    """A field. With `takes_objects`, Python code may give an object of its own in place of a name."""
    return dataclasses.field(default=default, metadata={"help": help, "limit": limit, "takes_objects": takes_objects})


def _are_modalities(chosen: tuple) -> bool:
    return bool(chosen) and all(name in MODALITIES for name in chosen if isinstance(name, str))


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    """The form of a triple's score."""

    modalities: tuple[Any, ...] = setting(
        MODALITIES[:3],
        f"any of {','.join(MODALITIES)}; by default all that the data has",
        Limit(_are_modalities, f"any of {','.join(MODALITIES)}"),
        takes_objects=True,
    )
    interaction: Any = setting("complex", "transe, transh, transr, distmult, complex or rotate", takes_objects=True)
    dim: int = setting(256, "real numbers in an entity's vector", _POSITIVE)
    norm: int = setting(2, "1 or 2: the distance of the translations and RotatE", one_of(1, 2))
    fusion: str = setting(
        "sum", "sum: add the views; terms: score them apart, as the paper does", one_of("sum", "terms")
    )
    mu: float = setting(1.0, "weight of the text terms", _NATURAL)
    eta: float = setting(1.0, "weight of the image terms", _NATURAL)
    reciprocal: bool = setting(True, "give each relation a second vector, for ranking heads")
    unit_ball: bool = setting(False, "hold views and relations to an L2 norm of 1 or less")

    @property
    def modality_names(self) -> list[str]:
        return [modality if isinstance(modality, str) else modality.name for modality in self.modalities]

    def term_weight(self, modality: str) -> float:
        """The weight of a modality's terms in the paper's sum."""
        return {"text": self.mu, "image": self.eta}.get(modality, 1.0)


@dataclasses.dataclass(frozen=True)
class EncoderSettings:
    """How text and pictures become vectors."""

    text_encoder: Any = setting(
        "minilm",
        "cnn, minilm, or a hub id or folder of a BERT-family encoder",
        Limit(lambda name: name not in ("", "alexnet", "dinov2", "siglip"), "cnn, minilm, a hub id or a folder"),
        takes_objects=True,
    )
    text_prompt: str = setting("", 'goes before each text, such as "query:" for e5; by default the encoder\'s own')
    image_encoder: Any = setting(
        "",
        "alexnet, dinov2, siglip, or a hub id or folder of a DINOv2 or SigLIP; by default the preset's",
        Limit(lambda name: name not in ("cnn", "minilm"), "alexnet, dinov2, siglip, a hub id or a folder"),
        takes_objects=True,
    )
    image_weights: str = setting("", "AlexNet's weights (.pth or .safetensors), in place of the download")
    hidden: int = setting(256, "width of the MLP over frozen features; 0 for one matrix", _NATURAL)
    feature_dropout: float = setting(0.1, "dropout on frozen features", _SHARE)
    word_dim: int = setting(100, "Text-CNN: size of random word vectors", _POSITIVE)
    word_vectors: str = setting("", "Text-CNN: start from word2vec (text or .bin) or GloVe vectors")
    windows: tuple[int, ...] = setting(
        (2,),
        "Text-CNN: window sizes, such as 2 or 1,2,3",
        Limit(lambda sizes: min(sizes, default=0) > 0, "sizes above 0"),
    )
    max_words: int = setting(128, "Text-CNN: words kept of each description", _POSITIVE)


@dataclasses.dataclass(frozen=True)
class SamplingSettings:
    """How batches and negatives are drawn."""

    batch_size: int = setting(512, "most triples in a step, over all devices", _POSITIVE)
    sampling: str = setting("unif", "margin losses: unif or bern chooses the end to corrupt", one_of("unif", "bern"))
    negatives: int = setting(1024, "softmax: negatives shared by a batch; 0 for all entities", _NATURAL)
    seed: int = setting(
        0,
        "seed of the start, the order and the negatives",
        Limit(lambda seed: 0 <= seed < 2**31, "from 0 to 2147483647"),
    )


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """What training minimises."""

    loss: str = setting(
        "softmax",
        "softmax, margin (a hinge per term) or joint_margin (one hinge)",
        one_of("softmax", "margin", "joint_margin"),
    )
    margin: float = setting(4.0, "margin losses: the margin", _POSITIVE)
    relation_weight: float = setting(0.0, "weight of the loss against wrong relations", _NATURAL)
    n3: float = setting(0.04, "weight of the N3 regulariser", _NATURAL)
    structure_dropout: float = setting(0.3, "sum fusion: chance that a structure vector is left out", _SHARE)
    view_dropout: float = setting(
        0.2,
        "sum fusion: chance that each other view is left out, one at most",
        Limit(lambda chance: 0 <= chance <= 0.5, "from 0 to 0.5"),
    )


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    """How gradients change the parameters."""

    optimizer: str = setting("adagrad", "sgd, adagrad or adam", one_of("sgd", "adagrad", "adam"))
    learning_rate: float = setting(0.15, "the optimizer's step size", _POSITIVE)
    encoder_learning_rate: float = setting(
        1e-3, "Adam's rate for the encoders; 0 trains them like the tables", _NATURAL
    )


@dataclasses.dataclass(frozen=True)
class StepSettings(OptimizerSettings, LossSettings, SamplingSettings, ScoreSettings):
    """All that the compiled training step depends on."""

    precision: str = setting(
        "auto",
        "of training's matrix products: float32, bfloat16, or auto for bfloat16 where it is faster",
        one_of("auto", "float32", "bfloat16"),
    )


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long training goes on, and which parameters are kept."""

    epochs: int = setting(10, "passes over the training triples; raise it to continue a run", _POSITIVE)
    eval_every: int = setting(2, "epochs between validations; 0 turns them and early stopping off", _NATURAL)
    averaging: float = setting(0.6, "each validation also tries a blend with this share of the best so far", _SHARE)
    patience: int = setting(5, "validations without a gain before stopping; 0 never stops", _NATURAL)


@dataclasses.dataclass(frozen=True)
class RuleSettings:
    """Rules, and the second stage that is built on them."""

    evidence: float = setting(2.0, "weight of one-step rules in score_fn; 0 for no rules and no second stage", _NATURAL)
    rerank: bool = setting(True, "order answers with the second stage")
    missing_share: float | None = setting(
        None, "the share of true facts that the data lacks, for confidence; by default it is estimated", _SHARE
    )
    trust_split: bool = setting(False, "let validation overrule a likely rule of which it has no example")
