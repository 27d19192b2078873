"""Lists, durations and paragraphs, as notes and errors give them."""

import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100
"""Of a terminal."""


def listed(names: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """All of them, or where there are more than `most`, half as many and a count of the rest."""
    texts = list(map(str, names))
    if len(texts) <= most:
        return separator.join(texts)
    return f"{separator.join(texts[: most // 2])} and {len(texts) - most // 2:,} more"


def joined(texts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(texts[:-1]), texts[-1])))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def wrapped(text: str, bullet: str = "") -> str:
    """A paragraph that fits a terminal. Names and paths stay whole."""
    # At the start of a line, Markdown would take these words for a list, a rule or a heading.
    glued = re.sub(r" (?=([-+=]+|\d+[.)])( |$))", "\0", text)
    lines = textwrap.wrap(
        glued,
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")
