"""Names and counts in a sentence, as messages, summaries and reports all give them."""

from collections.abc import Iterable, Sequence

LONGEST_NAME = 60  # characters
MOST_NAMED = 8  # items in a sentence


def joined(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def named(names: Sequence[str]) -> str:
    """Such as `: E1 and E9`, to follow their count; nothing if they are too many."""
    return f": {joined(names)}" if len(names) <= MOST_NAMED else ""


def listed(names: Iterable[object], most: int = 6) -> str:
    """Names for a message, and a count of those that don't fit."""
    texts = [shortened(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def shortened(name: object) -> str:
    text = str(name)
    return text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
