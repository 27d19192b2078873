"""The one test of wording: what a short session prints, word for word.

Its sweep is a stored one, so the figures are the same on every processor. Other tests assert exit
statuses, values and what a message names.
"""

import shlex
from pathlib import Path

EXAMPLE = Path(__file__).with_name("terminal.txt")
SESSION = (
    "init patients.csv --label-column outcome --domain-column site --ignore-columns part",
    "sweep patients.yaml --set space.lamda=1",
    "status sweeps/verdicts",
    "report sweeps/verdicts",
    "best sweeps/verdicts --algorithm erm --test-domain c",
)


def test_a_session_prints_the_stored_example(cli, stored, monkeypatch, tmp_path):
    monkeypatch.chdir(stored("format-2"))
    shown = []
    for line in SESSION:
        result = cli(*shlex.split(line))
        shown.append(f"$ casn {line}\n{result.err}{result.out}[exit status {result.status}]\n")
    text = "\n".join(shown).replace(f"{Path.cwd()}/", "")
    (now := tmp_path / EXAMPLE.name).write_text(text, encoding="utf-8")
    assert text == EXAMPLE.read_text(encoding="utf-8"), f"If that is meant: cp {now} {EXAMPLE}"
