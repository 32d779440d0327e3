"""How an unusable fit is reported."""

from collections.abc import Iterator
from contextlib import contextmanager


class FitError(ValueError):
    """A fit that cannot be used as asked: foreign, damaged, or from a newer release."""


@contextmanager
def report_damage() -> Iterator[None]:
    """Raise the errors of decoding a stored header or array as FitError."""
    try:
        yield
    except FitError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise FitError(f"This fit is damaged: {error}.") from error
