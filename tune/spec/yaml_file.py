"""Reading the YAML of a spec or of a `--set` value."""

import logging
import shlex
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from analysis.record.reader import MANIFEST
from casn.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
NO_BREAK_SPACE = "\xa0"
log = logging.getLogger("casn")


def read_spec_file(path: Path) -> dict[str, Any]:
    if path.is_dir():
        fix = f"If it holds your data, `casn init {shlex.quote(str(path))}` writes one."
        if (path / MANIFEST).exists():
            fix = "To resume the sweep in it, give its spec, and the folder as --out."
        raise InputError(f"{path} is a folder, and a spec is a YAML file. {fix}")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"The spec {path} cannot be read ({error.strerror}). Give a YAML file."
        ) from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a spec.")
    settings = parse_yaml(content, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold `key: value` lines, such as `dataset: data/PACS`.")
    return settings


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--set {assignment} must be KEY=VALUE, as in search.trials=5.")
        # An unset shell variable must not pass for null, which removes the entry.
        if key.strip().lower().startswith("space.") and not value.strip():
            raise InputError(f"--set {assignment} has no value. Give one, or null to remove it.")
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides


def parse_yaml(text: str | bytes, where: str) -> Any:
    """Mappings with keys in lower case, lists, None and strings.

    Every scalar stays text until its key gives it a type, because YAML 1.1's own guesses are
    wrong for us: it reads 1e-3 as a string, the domain `no` as false and `015` as 13.
    """
    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ""
        if "'\\t'" in str(error.problem):
            hint = " Indent with spaces, not tabs."
        elif "'`'" in str(error.problem):
            hint = " If it was pasted from Markdown, remove the lines with ```."
        elif NO_BREAK_SPACE in (text if isinstance(text, str) else text.decode(errors="ignore")):
            hint = " It has no-break spaces, as pasted text may. Replace them with plain ones."
        raise InputError(f"{where}{line} is not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError:
        raise InputError(f"{where} is nested more than {MAX_DEPTH} deep.") from None
    return None if root is None else _Builder(where).build(root, 0)


class _Builder:
    def __init__(self, where: str) -> None:
        self.where = where
        self.values = self.characters = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1  # Aliases count each time that they are used.
        if depth > MAX_DEPTH:
            raise InputError(f"{self.where} is nested more than {MAX_DEPTH} deep.")
        if self.values > MAX_VALUES:
            raise InputError(f"{self.where} has more than {MAX_VALUES:,} values.")
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            self.check_commas(node)
            return [self.build(item, depth + 1) for item in node.value]
        self.characters += len(node.value)
        if self.characters > MAX_BYTES:
            raise InputError(f"{self.where} has more than {MAX_BYTES:,} characters in its values.")
        return None if node.tag.endswith(":null") else node.value

    def check_commas(self, node: yaml.SequenceNode) -> None:
        """YAML reads [0,1, 0,5] as four numbers. The spacing gives decimal commas away."""
        pairs = list(pairwise(node.value))
        tight = [
            f"{a.value},{b.value}"
            for a, b in pairs
            if b.start_mark.index - a.end_mark.index == 1
            and all(isinstance(n.value, str) and n.value.isdigit() and not n.style for n in (a, b))
        ]
        if tight and (len(tight) < len(pairs) or (len(pairs) == 1 and ",0" in tight[0])):
            log.warning(
                "%s, line %d: %s is read as two values. If it is one number, use a decimal point.",
                *(self.where, node.start_mark.line + 1, tight[0]),
            )

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        built: dict[str, Any] = {}
        for key, value in node.value:
            self.characters += len(key.value)
            place = f"{self.where}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a plain name.")
            if (name := key.value.lower()) in built:
                raise InputError(f"{place}: {key.value} is set twice. Remove one.")
            built[name] = self.build(value, depth + 1)
        if isinstance(built.get("<<"), dict):
            return built.pop("<<") | built
        return built
