"""The error for input that the user can correct."""

import difflib
import re
from collections.abc import Iterable

LONGEST_LINE, LONGEST_MESSAGE = 1000, 10_000
"""A message quotes what the user gave, which can have any length."""


class InputError(ValueError):
    """A `ValueError` for a wrong spec, data set or argument. It names the cause and the fix."""

    def __init__(self, message: str) -> None:
        lines = (_shortened(line, LONGEST_LINE) for line in message.split("\n"))
        super().__init__(_shortened("\n".join(lines), LONGEST_MESSAGE))


class ProblemsError(InputError):
    """Each line is a problem of its own, unless it is indented as a case of the one above."""


def each_labelled(label: str, problems: str) -> str:
    return re.sub(r"(?m)^(?=\S)", f"{label}: ", problems)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or else all of them."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.65)
    if close:
        return f"Did you mean {by_lower[close[0]]}?"
    return f"Choose from {', '.join(by_lower.values())}."


def first_line(error: BaseException | str) -> str:
    """A library's error, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".")[:300] if lines else type(error).__name__


def with_full_stop(error: BaseException) -> str:
    """Our own error, which ends in a question or in nothing, as the end of a sentence."""
    return str(error) if str(error).endswith("?") else f"{error}."


def _shortened(text: str, most: int) -> str:
    """The cause stands at the start, and the fix at the end."""
    return text if len(text) <= most else f"{text[: most // 2 - 2]} … {text[2 - most // 2 :]}"
