"""The errors that a user can act on. The command line prints them without a traceback."""


class UserError(ValueError):
    """A mistake in a file, a setting or a request. The message names the cause and the remedy."""


class NonFiniteError(UserError):
    """A loss or a score is NaN or infinite."""


def require(value: object, kind: type | tuple[type, ...], argument: str, wanted: str) -> None:
    """Refuses an argument of the wrong type."""
    if not isinstance(value, kind):
        raise UserError(f"`{argument}` must be {wanted}, not {type(value).__name__}.")
