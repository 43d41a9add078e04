"""How a SigLIP or DINOv2 model wants its pictures and captions prepared, according to its own files.

Models of one family differ in this. SigLIP 2 has SigLIP's `model_type`, but resizes bilinearly, needs its text
lower-cased and pads it with another token.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mkge_jax.errors import UserError

PICTURE_FILE, TOKENIZER_FILE = "preprocessor_config.json", "tokenizer_config.json"
_BICUBIC = 3
_SIGLIP_2_WORDS = 256_000


class Preprocessing(NamedTuple):
    """The defaults are those of DINOv2. AlexNet has the same `mean` and `std`.

    Attributes:
        mean: with `std`, for each channel of pixels from 0 to 1.
        resample: the number of a Pillow filter.
        short_side: what DINOv2's picture is scaled to, before a square of `crop` is cut from its centre.
        pad_token: empty for the token that ends a text.
    """

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    resample: int = _BICUBIC
    short_side: int = 256
    crop: int = 224
    lower_case: bool = False
    pad_token: str = ""


def of(family: str, differences: str = "") -> Preprocessing:
    """That of the family's first model, changed by an encoder's `differences`."""
    usual = Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3) if family == "siglip" else Preprocessing()
    return usual._replace(**json.loads(differences or "{}"))


def differences(name: str, read: Callable[[str], Any]) -> str:
    """Where a model departs from the first of its family, as JSON, or an empty string.

    Args:
        read: the contents of one of the model's JSON files, empty if it has no such file.
    """
    config = read("config.json")
    family = config.get("model_type")
    if family not in ("siglip", "dinov2"):
        return ""
    usual, pictures, tokenizer = of(family), read(PICTURE_FILE), read(TOKENIZER_FILE)
    if config.get("text_config", {}).get("vocab_size") == _SIGLIP_2_WORDS and not (pictures and tokenizer):
        raise UserError(f"The encoder {name} is a SigLIP 2, and needs its {PICTURE_FILE} and {TOKENIZER_FILE}.")
    own = _colours(pictures, usual) | {"resample": pictures.get("resample", usual.resample)}
    if family == "siglip":
        side = config.get("vision_config", {}).get("image_size", 224)
        _expect(name, PICTURE_FILE, pictures, do_resize=True, size={"height": side, "width": side})
        _expect(name, TOKENIZER_FILE, tokenizer, padding_side="right")
        own |= _captions(tokenizer)
    else:
        short_side = _number(pictures.get("size"), "shortest_edge", usual.short_side)
        crop = min(_number(pictures.get("crop_size"), "height", usual.crop), short_side)
        sizes = {"size": {"shortest_edge": short_side}, "crop_size": {"height": crop, "width": crop}}
        _expect(name, PICTURE_FILE, pictures, do_resize=True, do_center_crop=True, **sizes)
        own |= {"short_side": short_side, "crop": crop}
    changed = {field: value for field, value in own.items() if value != getattr(usual, field)}
    return json.dumps(changed, sort_keys=True) if changed else ""


def _colours(pictures: dict[str, Any], usual: Preprocessing) -> dict[str, Any]:
    """`mean` and `std`, with the model's rescaling folded in."""
    scale = 255 * pictures.get("rescale_factor", 1 / 255) if pictures.get("do_rescale", True) else 255
    stated = {"mean": pictures.get("image_mean", usual.mean), "std": pictures.get("image_std", usual.std)}
    if not pictures.get("do_normalize", True):
        stated = {"mean": 0, "std": 1}
    channels = {field: value if isinstance(value, Sequence) else [value] * 3 for field, value in stated.items()}
    return {field: tuple(round(value / scale, 8) for value in values) for field, values in channels.items()}


def _captions(tokenizer: dict[str, Any]) -> dict[str, Any]:
    pad, end = (tokenizer.get(f"{role}_token") or "" for role in ("pad", "eos"))
    pad, end = (token["content"] if isinstance(token, dict) else token for token in (pad, end))
    lowers_itself = tokenizer.get("tokenizer_class") == "SiglipTokenizer"  # Its tokenizer.json has that step.
    return {
        "lower_case": bool(tokenizer.get("do_lower_case")) and not lowers_itself,
        "pad_token": "" if pad == end else pad,
    }


def _number(size: Any, key: str, default: int) -> int:
    return size.get(key, default) if isinstance(size, dict) else default


def _expect(name: str, file: str, settings: dict[str, Any], **supported: Any) -> None:
    for key, value in supported.items():
        if settings.get(key, value) != value:
            raise UserError(
                f"The {file} of {name} has {key} = {json.dumps(settings[key])}, which is not supported. "
                "Bring the encoder's output with --image_features."
            )
