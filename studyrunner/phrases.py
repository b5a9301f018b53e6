"""Names in a sentence, as the summaries and the reports both give them."""

from collections.abc import Iterable, Sequence

MOST_NAMED = 8  # items in a sentence


def joined(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def named(names: Sequence[str]) -> str:
    """Such as `: E1 and E9`, to follow their count; nothing if they are too many."""
    return f": {joined(names)}" if len(names) <= MOST_NAMED else ""
