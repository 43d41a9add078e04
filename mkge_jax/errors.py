"""The errors that a user can act on. The command line prints them without a traceback."""


class UserError(ValueError):
    """A mistake in a file, a setting or a request. The message names the cause and the remedy."""


class NonFiniteError(UserError):
    """A loss or a score is NaN or infinite."""
