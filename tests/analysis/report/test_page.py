import csv
import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from analysis.record.reader import read_record
from analysis.report.page import html_report

SECTIONS = ["answer", "scores", "settings", "winners", "mistakes", "bound", "budget"]
HOSTILE = '</style></script><img src="x" onerror="document.title=1">{{ 7 * 7 }}$\\frac$'


@pytest.fixture(scope="module")
def real(small, run_here, tmp_path_factory):
    """Real trials of ERM, a variant and the ablation, enough for every part of the report."""
    folder = tmp_path_factory.mktemp("real") / "sweep"
    changes = {"search__trials": 3, "train__steps": 6}
    run_here(small(algorithms=["erm", "casn", "casn-no-m"], seeds=[0, 1, 2], **changes), folder)
    runs = {path.stem: f"run-{path.stem}" for path in (folder / "trials").iterdir()}
    links = {"server": "http://127.0.0.1:5001", "experiment": "4", "runs": runs}
    (folder / "mlflow.json").write_text(json.dumps(links))
    return folder


@pytest.fixture
def visit(browser, cli, tmp_path):
    """Opens a report in Chromium. It must log nothing, and ask for nothing but itself."""
    page, path, complaints = browser.new_page(), tmp_path / "report.html", []
    own = (path.as_uri(), "data:")
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda sent: sent.url.startswith(own) or complaints.append(sent.url))

    def open_report(*arguments):
        assert cli("report", *arguments, "--output", path).status == 0
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert complaints == []


@pytest.mark.slow
def test_a_real_sweep_has_every_part_with_the_answer_first(visit, real, cli):
    page = visit(real)
    assert page.eval_on_selector_all("section", "all => all.map(one => one.id)") == SECTIONS
    assert f"Answer: {page.inner_text('.verdict')}" in " ".join(cli("report", real).out.split())
    assert page.inner_text(".verdict").startswith("CaSN ")
    assert page.locator(".absent").count() == 0
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.evaluate("document.querySelector('#answer').getBoundingClientRect().bottom") < 800
    shown = "all => all.filter(one => one.checkVisibility()).map(one => one.innerText).join(' ')"
    assert len(page.eval_on_selector_all("p:not(.tools), li", shown).split()) < 800
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        # Nothing scrolls sideways, so no figure can be cut.
        page.wait_for_function(
            "() => [...document.querySelectorAll('html, .scroll')]"
            ".every(one => one.scrollWidth <= one.clientWidth)"
        )
    assert page.locator("#scores thead th").all_inner_texts()[1:3] == ["average", "worst"]
    winners = json.loads(cli("best", real, "--json").out)
    links = page.eval_on_selector_all("#winners details td a", "all => all.map(one => one.href)")
    keys = {(t.row, t.seed, t.index): t.key for t in read_record(real).planned()}
    assert links == [
        "http://127.0.0.1:5001/#/experiments/4/runs/run-"
        + keys[one["algorithm"], one["seed"], one["trial"]]
        + "?workflowType=machine_learning"
        for one in winners
    ]


@pytest.mark.slow
def test_tables_sort_by_value_within_each_source(visit, write_sweep, trial, tmp_path):
    scores = {"erm": 0.095, "irm": 1.0, "dann": 0.8}  # As text, 9.5 would lead and 100.0 be last.
    trials = [trial(row, "a", 0, 0, 0.5, score) for row, score in scores.items()]
    folder = write_sweep(trials, dict.fromkeys(["lost", *scores], 1), domains="a")
    paper = tmp_path / "paper.csv"
    paper.write_text("dataset,algorithm,domain,mean,stderr\nletters,p,a,50,1\nletters,q,a,90,1\n")
    page = visit(folder, "--published", paper)

    def after_clicking(name):
        page.locator("#scores").get_by_role("button", name=name).click()
        return " ".join(page.locator("#scores > .grid th[scope=row]").all_inner_texts())

    assert after_clicking("average") == "irm dann erm lost q p"
    assert after_clicking("average") == "erm dann irm lost p q"
    assert after_clicking("algorithm") == "dann erm irm lost p q"


@pytest.mark.slow
def test_names_stay_text(visit, write_sweep, trial):
    metrics = {"bound/sf": [0.1], "bound/upper": [0.5], "test/bound/risk": [0.4]}
    trials = [
        trial(row, HOSTILE, 0, i, 0.5 + i / 10, 0.5, delta=1, **hparams)
        | {"key": f"{len(row)}-{i}", "metrics": metrics}
        for row in ("erm", HOSTILE)
        for i, hparams in enumerate({HOSTILE: f"{HOSTILE}{i}", "lambda": i} for i in range(3))
    ]
    data = {"name": HOSTILE, "domains": [HOSTILE, "a"]}
    folder = write_sweep(trials, {"erm": 3, HOSTILE: 3}, domains=[HOSTILE], data=data)
    links = {"server": "javascript:alert(1)//", "experiment": "1", "runs": {"3-2": "x"}}
    (folder / "mlflow.json").write_text(json.dumps(links))
    page = visit(folder)
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    assert page.locator("img, a:not([href^='#'])").count() == 0
    assert page.title() == "toy: CaSN report"
    assert [name for name in SECTIONS if HOSTILE not in page.inner_text(f"#{name}")] == ["mistakes"]


@pytest.mark.slow
def test_domainbeds_sweep_beside_ours_and_the_papers_rows(visit, shared, real):
    reference = shared / "reference"
    page = visit(reference / "domainbed-sweep", real, "--published", reference / "published.csv")
    assert page.locator("#answer h3").all_inner_texts() == ["domainbed-sweep: VLCS", "small"]
    ours = page.locator("#scores table").first
    assert (
        ours.locator(".published th[scope=row]").count(),
        ours.locator(".published .best").count(),
    ) == (11, 0)


@pytest.mark.parametrize("rule", ["leave-one-domain-out", "oracle"])
def test_other_rules(cli, shared, rule):
    sweep = shared / "reference/domainbed-sweep"
    page = cli("report", sweep, "--selection", rule, "--format", "html").out
    assert f"Selection rule: {rule}" in page
    assert ("oracle" in page.partition("</section>")[0]) == (rule == "oracle")


@pytest.mark.parametrize(
    ("status", "said"),
    [(None, "8 pending"), ("failed", "8 failed"), ("diverged", "8 diverged")],
)
def test_a_sweep_without_results_says_so(write_sweep, two_seeds, status, said):
    trials = [one | {"status": status} for one in two_seeds if status]
    page = html_report([read_record(write_sweep(trials, {"erm": 2}, (0, 1)), bounds=True)])
    first = page.partition("</section>")[0]
    assert (said in first, "<svg" in page) == (True, False)
    assert ("casn sweep" in first, "casn status" in first) == (status != "diverged", bool(status))


@pytest.mark.slow
def test_a_running_sweep_with_trials_stopped_early(real):
    record = read_record(real, bounds=True)
    record.manifest.settings = replace(record.manifest.settings, early_stopping=True)
    for cell, trials in record.cells.items():
        del trials[2]
        for one in trials.values() if cell.seed == 0 else ():
            one.status, one.steps = "stopped_early", one.steps[:1]
            for curves in (one.metrics, *one.scores["accuracy"].values()):
                curves.update({name: values[:1] for name, values in curves.items()})
    page = html_report([record])
    assert "(12 finished, 6 stopped early), 9 pending" in page
    assert "no verdict: provisional" in page
    assert not re.search(r"\b(nan|None)\b", page)


@pytest.mark.slow
def test_the_whole_report_loads_neither_torch_nor_ray(real, tmp_path):
    code = f"""
import atexit, sys, casn.__main__
heavy = {{"torch", "ray", "mlflow", "matplotlib", "optuna"}}
atexit.register(lambda: print(sorted(heavy & sys.modules.keys())))
sys.argv = ["casn", "report", {str(real)!r}, "--output", {str(tmp_path / "report.html")!r}]
casn.__main__.main()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[]\n", "")
    # Another process, with other hashes, writes the same page.
    assert (tmp_path / "report.html").read_text() == html_report([read_record(real, bounds=True)])


@pytest.mark.slow
def test_the_keyboard_reaches_every_control_and_all_that_scrolls(visit, real):
    page = visit(real)
    page.set_viewport_size({"width": 390, "height": 800})
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    page.wait_for_selector("#winners .scroll.stacked")
    page.evaluate("addEventListener('focusin', (event) => event.target.dataset.reached = '')")
    for _ in range(page.locator("a, button, summary, .scroll").count()):
        page.keyboard.press("Tab")
    assert page.locator(":is(a, button, summary):not([data-reached])").count() == 0
    stuck = "all => all.filter(one => one.scrollHeight > one.clientHeight).length"
    assert page.eval_on_selector_all(".scroll:not([data-reached])", stuck) == 0
    page.locator("#scores").get_by_role("button", name="average").first.press("Enter")
    assert page.locator("#scores [aria-sort=descending]").inner_text() == "average"


@pytest.mark.slow
def test_tables_are_copied_and_saved(visit, real, cli):
    page = visit(real)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    scores = page.locator("#scores .grid").first
    for button, form in (("Save CSV", "csv"), ("Save LaTeX", "latex-fragment")):
        with page.expect_download() as download:
            scores.get_by_role("button", name=button).press("Enter")
        assert cli("report", real, "--format", form).out.startswith(
            download.value.path().read_text()
        )
        assert "irm" in download.value.path().read_text()
    scores.get_by_role("button", name="Copy").press("Space")
    scores.get_by_text("Copied.").wait_for()
    header, first, *_ = page.evaluate("navigator.clipboard.readText()").splitlines()
    assert header.split("\t") == ["algorithm", "average", "worst", "c", "trials"]
    assert first.split("\t")[1] == scores.locator("tbody td").first.inner_text()


@pytest.mark.slow
def test_links_follow_the_port_of_casn_ui(visit, write_sweep, two_seeds):
    folder = write_sweep(two_seeds, {"erm": 2}, (0, 1))
    links = {"server": None, "experiment": "1", "runs": {"erm-a-0-0": "x"}}
    (folder / "mlflow.json").write_text(json.dumps(links))
    (folder / "ui-port").write_text("5007")
    page = visit(folder)

    def hosts():
        return set(page.eval_on_selector_all("a[href^=http]", "all => all.map(one => one.host)"))

    assert hosts() == {"127.0.0.1:5007"}
    page.locator("#winners summary").first.click()
    page.get_by_label("port").fill("6123")
    assert hosts() == {"127.0.0.1:6123"}


@pytest.fixture
def saved(write_sweep, trial):
    """Gives each table of a page in one of its forms, for names that a program would act on."""
    names = ["=1+1", "@SUM(A1)", r"\input{x} $a_b$ 100% & #1", "[素] (x)"]
    rows = ["erm", "casn-base", *(name for name in names if "@" not in name)]  # That is a backbone.
    metrics = {"bound/sf": [0.1], "bound/upper": [0.5], "test/bound/risk": [0.4]}
    trials = [
        trial(row, domain, 0, i, 0.5 + i / 10, 0.5, delta=1.0 + i, **{names[0]: names[i]})
        | {"key": f"{r}-{d}-{i}", "metrics": metrics}
        for r, row in enumerate(rows)
        for d, domain in enumerate(names)
        for i in range(2)
    ]
    data = {"name": names[0], "domains": [*names, "a"]}
    budgets = dict.fromkeys(rows, 2)
    page = html_report(
        [read_record(write_sweep(trials, budgets, domains=names, data=data), bounds=True)]
    )
    return lambda form: list(map(html.unescape, re.findall(f'data-{form}="([^"]*)"', page)))


@pytest.mark.slow
def test_no_saved_table_holds_a_formula_and_all_compile(saved, tmp_path, unavailable):
    for form, delimiter in (("csv", ","), ("copy", "\t")):
        lines = csv.reader("".join(saved(form)).splitlines(), delimiter=delimiter)
        cells = {cell for line in lines for cell in line}
        assert {"'=1+1", "'@SUM(A1)"} <= cells
        assert [cell for cell in cells if cell.startswith(("=", "@"))] == []
    if not shutil.which("pdflatex"):
        unavailable("needs pdflatex with booktabs")
    (tmp_path / "tables.tex").write_text("\\clearpage\n".join(saved("tex")))
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{tables}"
    (tmp_path / "paper.tex").write_text(paper + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=100)
    assert result.returncode == 0, result.stdout.decode(errors="replace")[-1500:]
    assert not re.search(
        b"Missing character|Float too large", (tmp_path / "paper.log").read_bytes()
    )
