"""The exceptions that a command turns into a message."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Tell = Callable[[str], None]  # gives the user a sentence that is no error


class UserError(ValueError):
    """Input that cannot be used. The message names the cause and the cure; a command prints it and exits with 2."""


class RunError(RuntimeError):
    """A run that cannot go on. What is stored is sound; a command prints the message and exits with 1."""


class OutageError(RunError):
    """The database or the scheduler has failed, as when the disk is full. Once it is back, the run can be resumed."""


@contextmanager
def at(key: str) -> Iterator[None]:
    """Say where in a file a mistake is."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from error.__cause__
