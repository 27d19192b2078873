import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

HOSTILE = [
    r"\input{x} 100% a_b #1 $x$ ~^&amp;",
    '[x](y) <img src=x onerror="alert(1)"> **b** __c__ `d`|~~e~~',
    "*Zoë Łódź Việt 素描 эскиз 🙂",
    "(a--b) +90%\nnext",
]


@pytest.fixture
def sweep(write_sweep, trial):
    """Writes a sweep in which each row scores the same on every domain."""

    def write(name, scores, domains="ab", dataset="letters", **changes):
        trials = [
            trial(row, domain, 0, 0, 0.5, score) | {"key": f"{i}-{j}"}
            for i, (row, score) in enumerate(scores.items())
            for j, domain in enumerate(domains)
        ]
        data = {"name": dataset, "domains": list(domains)}
        budgets = dict.fromkeys(scores, 1)
        return write_sweep(trials, budgets, [0], domains, name, data=data, **changes)

    return write


@pytest.fixture
def hostile(sweep):
    return sweep("toy", dict.fromkeys(["erm", *HOSTILE], 0.5), HOSTILE, HOSTILE[0])


def cells(text):
    lines = (line for line in text.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_data_sets_stand_side_by_side_under_one_backbone_only(cli, sweep):
    one, two = sweep("one", {"erm": 0.1}, "a"), sweep("two", {"erm": 0.2}, "b", "digits")
    three = sweep("three", {"erm": 0.3}, "b", "digits", backbone={"name": "vit"})
    header, _, joined, apart = cells(cli("report", one, two, three).out)
    assert header[2::4] == ["letters a", "digits b"]
    assert joined[1:3] + joined[6:7] == ["one, two (timm:resnet18, frozen)", "10.0", "20.0"]
    assert apart[1:3] + apart[6:7] == ["three (vit, frozen)", "", "30.0"]


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"dataset": "digits", "regime": "fine-tuning", "backbone": {"name": "vit"}},
        {"dataset": "digits", "backbone": None},
    ],
)
def test_sweeps_that_differ_never_share_a_line(cli, sweep, changes):
    first = {"backbone": None} if "backbone" in changes and not changes["backbone"] else {}
    one, two = sweep("one", {"erm": 0.1}, **first), sweep("two", {"erm": 0.2}, **changes)
    if "regime" in changes:
        manifest = json.loads((two / "sweep.json").read_text())
        manifest["spec"]["train"]["augment_validation"] = False
        (two / "sweep.json").write_text(json.dumps(manifest))
    lines = [line for line in cells(cli("report", one, two).out) if line[0] == "erm"]
    assert [("10.0" in line, "20.0" in line) for line in lines] == [(True, False), (False, True)]


@pytest.mark.parametrize("domains", ["ab", "a"])
def test_tables_of_features_keep_their_own_lines_and_names(cli, sweep, domains):
    one = sweep("one", {"erm": 0.1}, "ab", "pacs-dinov2", backbone=None)
    two = sweep("two", {"erm": 0.2}, domains, "pacs-resnet18", backbone=None)
    text = cli("report", one, two, "--format", "latex").out
    assert re.findall(r"\{c\}\{(.+?)\}|^ERM & (\S+)", text, re.MULTILINE) == [
        *(("pacs-dinov2", ""), ("", "10.0")),
        *(("pacs-resnet18", ""), ("", "20.0")),
    ]


def test_published_rows_under_another_heading_name_their_data_set(cli, sweep, tmp_path):
    paper = tmp_path / "paper.csv"
    paper.write_text("dataset,algorithm,domain,mean\nPACS,erm,a,50\n")
    folder = sweep("one", {"erm": 0.1}, "a", "pacs-dinov2", backbone=None)
    assert "published (paper.csv) on PACS" in cli("report", folder, "--published", paper).out


def test_more_trials_win_no_bold(cli, write_sweep, trial):
    trials = [trial("erm", domain, 0, 0, 0.5, test) for domain, test in (("a", 0.5), ("b", 0.9))]
    trials += [trial("irm", domain, 0, i, 0.5, 0.8) for domain in "ab" for i in range(2)]
    folder = write_sweep(trials, {"erm": 1, "irm": 2})
    assert re.findall(r"textbf\{(.+?)\}", cli("report", folder, "--format", "latex").out) == [
        "90.0"
    ]


def test_bold_is_for_the_best_and_its_ties_but_not_the_combined_row(cli, sweep):
    folder = sweep("toy", {"erm": 0.7, "casn-base": 0.8, "casn-irm": 0.8001})
    text = cli("report", folder, "--format", "latex").out
    assert re.findall(r"^CaSN(.*?) & \\textbf", text, re.MULTILINE) == [" (base)", " (irm)"]
    (folder / "trials/0-0.json").unlink()  # Nobody knows the best on a while ERM's is missing.
    text = cli("report", folder, "--format", "latex").out
    assert r"CaSN (base) & 80.0 & \textbf{80.0} & 80.0 &" in text


@pytest.mark.slow
def test_latex_compiles_as_it_is_whatever_the_names(cli, hostile, sweep, shared, unavailable):
    if not shutil.which("pdflatex"):
        unavailable("needs pdflatex with booktabs")
    other, paper = sweep("x_y", {"erm": 0.5}, dataset="PACS"), shared / "reference/published.csv"
    unrun = sweep("unrun", {f"row{i}": 0.5 for i in range(14)}, "abcdef", backbone=None)
    shutil.rmtree(unrun / "trials")
    output, sources = hostile / "table.tex", (hostile, other, unrun)
    assert cli("report", *sources, "--published", paper, "--output", output).status == 0
    assert output.read_text().count("Missing: row") == 14 * 6
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", output]
    result = subprocess.run(command, cwd=hostile, capture_output=True, timeout=100)
    assert result.returncode == 0, result.stdout.decode(errors="replace")[-1500:]
    assert not re.search(b"Missing character|Float too large", (hostile / "table.log").read_bytes())
    assert r"\textbackslash{}input\{x\} 100\% a\_b \#1" in output.read_text()


def test_the_fragment_is_the_documents_body(cli, sweep):
    folder = sweep("one", {"erm": 0.5, "irm": 0.6})
    whole, part = (cli("report", folder, "--format", f).out for f in ("latex", "latex-fragment"))
    body = whole.split("\\begin{document}\n\n")[1].removesuffix("\n\\end{document}\n")
    comment, rest = part.split("\n", 1)
    assert (comment[0], "\\usepackage{booktabs,graphicx}" in comment, rest) == ("%", True, body)


def test_names_stay_text_in_rendered_markdown(cli, hostile):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    spans = [token.children for token in parser.parse(cli("report", hostile).out) if token.children]
    assert {part.type for span in spans for part in span} == {"text", "softbreak"}
    texts = ["".join(part.content for part in span) for span in spans]
    for name in HOSTILE:  # As a column, as a row and beside its two verdicts.
        assert texts.count(name.replace("\n", " ")) == 4


def test_a_spreadsheet_runs_no_name_as_a_formula(cli, sweep):
    names = {
        "+90%": "+90%",
        "-90%": "-90%",
        **{plain: plain for plain in ("casn-irm", "-1e-3", "-.5", "-1,5", "-")},
        "=1+1": "'=1+1",
        "+90%+A1": "'+90%+A1",
        " @SUM(A1)": "' @SUM(A1)",
        "a;-A1": "a;'-A1",
    }
    text = cli("report", sweep("toy", {"=x": 0.5}, list(names), "-y"), "--format", "csv").out
    lines = list(csv.DictReader(io.StringIO(text)))
    assert [x["domain"] for x in lines if x["statistic"] == "domain"] == list(names.values())
    assert {(x["dataset"], x["algorithm"]) for x in lines} == {("'-y", "'=x")}


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("t.md", "## toy"),
        ("t.txt", "## toy"),
        ("t.csv", "dataset,"),
        ("t.TEX", r"\documentclass"),
        ("t.json", "{"),
        ("t.html", "<!doctype html>"),
    ],
)
def test_the_suffix_chooses_the_format_unless_one_is_named(cli, sweep, tmp_path, name, start):
    folder = sweep("toy", {"erm": 0.5})
    cli("report", folder, "--output", tmp_path / name)
    assert (tmp_path / name).read_text().startswith(start)
    cli("report", folder, "--output", tmp_path / name, "--format", "csv")
    assert (tmp_path / name).read_text().startswith("dataset,")
