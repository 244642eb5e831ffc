"""Expected failures: a message plus a hint. Any other exception is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """A refusal or a failed check."""

    exit_status = 1

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class InputError(Error):
    """Bad usage, or a file, label or annotation that cannot be accepted."""

    exit_status = 2

    def within(self, place: str) -> "InputError":
        """The same error, led by the file or field that it was found in."""
        return type(self)(f"{place}: {self.message}", hint=self.hint)


@contextmanager
def within(place: object) -> Iterator[None]:
    """Lead any InputError of the block by the file or field that is being read."""
    try:
        yield
    except InputError as error:
        raise error.within(str(place)) from error
