"""A user's own function as a frozen encoder, with its results checked."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mkge_jax.errors import UserError
from mkge_jax.pretrained.identity import Identity

_TEXTS_IN_A_CALL = 256


class FunctionEncoder:
    """Offers a function in the ways of `frozen.TextEncoder` and `frozen.ImageEncoder`."""

    batch_size = 16

    def __init__(self, encoder: Identity, modality: str):
        if encoder.function is None:
            raise UserError(
                f"This model's {modality} encoder is {encoder}, and a function is not stored with a model. "
                f"Pass it again in Python, as `mkge_jax.load(workdir, {modality}_encoder=...)`."
            )
        self._function, self._prompt = encoder.function, encoder.prompt
        self._subject = f"The {modality} encoder, {encoder},"
        self._width: int | None = None

    def prepare(self, image: Any) -> Any:
        """The function gets each picture whole."""
        return image

    def batches(self, texts: Sequence[str]) -> Iterator[tuple[list[int], np.ndarray]]:
        for start in range(0, len(texts), _TEXTS_IN_A_CALL):
            batch = [self._prompt + text for text in texts[start : start + _TEXTS_IN_A_CALL]]
            yield list(range(start, start + len(batch))), self(batch)

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        result = self._function(list(items))
        try:
            # The copy protects the features from a function that fills the same array in every call.
            features = np.asarray(result).astype(np.float32, casting="same_kind", copy=True)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"{self._subject} must return an array of real numbers, but returned {type(result).__name__} ({error})."
            ) from error
        if features.ndim != 2 or len(features) != len(items) or not features.size:
            raise UserError(
                f"{self._subject} must return an array of shape [{len(items)}, width] for {len(items)} inputs, "
                f"but returned one of shape {list(features.shape)}."
            )
        width = features.shape[1]
        if self._width not in (None, width):
            raise UserError(f"{self._subject} must keep one width, but returned {self._width} and then {width}.")
        if not np.isfinite(features).all():
            raise UserError(f"{self._subject} returned a number that is NaN, infinite or too large for float32.")
        self._width = width
        return features
