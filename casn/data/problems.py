"""What is wrong with a data set, gathered so that one pass names all of it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from casn.errors import ProblemsError

SHOWN = 5
"""Cases to a message. `casn data check --json` has them all."""
log = logging.getLogger("casn")


@dataclass(frozen=True)
class Finding:
    message: str
    """The cause and the fix."""
    cases: Sequence[str] = ()
    """The files, lines or names that it applies to."""

    def text(self, shown: int = SHOWN) -> str:
        lines = [self.message, *self.cases[:shown]]
        if len(self.cases) > shown:
            lines.append(f"… and {len(self.cases) - shown:,} more")
        return "\n  ".join(lines)


@dataclass
class Findings:
    """Readers add a problem here if they can go on past it, and raise InputError if not."""

    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was mended or decided, as phrases in lower case, for the table of results."""

    def refuse(self, message: str, cases: Sequence[str] = ()) -> None:
        self.problems.append(Finding(message, cases))

    def warn(self, message: str, cases: Sequence[str] = ()) -> None:
        """Of what only the user can judge."""
        self.warnings.append(Finding(message, cases))

    def mend(self, where: object, what: str, cases: Sequence[str] = ()) -> None:
        """A note whose cases the user should look at, and so a warning too."""
        self.notes.append(what)
        self.warn(f"{where}: {what}.", cases)

    def extend(self, other: "Findings") -> None:
        self.problems += other.problems
        self.warnings += other.warnings
        self.notes += other.notes

    def deliver(self) -> None:
        """Log the warnings, and raise the problems as one error."""
        for warning in self.warnings:
            log.warning("%s", warning.text())
        self.warnings = []
        if self.problems:
            raise ProblemsError("\n".join(problem.text() for problem in self.problems))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listed(names: Sequence[str], shown: int = SHOWN) -> str:
    return ", ".join(names[:shown]) + (", …" if len(names) > shown else "")
