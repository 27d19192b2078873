import csv
import io
import json
import re

import pytest

SAMPLE = """dataset,algorithm,domain,mean,stderr
Letters,ERM,b,90.5,0.5
Letters,ERM,a,99.5,1.5
Letters,IRM,a,60,
Letters,IRM,b,70,2
"""


@pytest.fixture
def published(tmp_path):
    def write(text=SAMPLE, encoding="utf-8"):
        (tmp_path / "paper.csv").write_bytes(text.encode(encoding))
        return "--published", tmp_path / "paper.csv"

    return write


def test_the_papers_worst_cells_are_computed_from_its_domains(cli, shared):
    out = cli("report", "--published", shared / "reference/published.csv", "--format", "csv").out
    lines = {
        (x["dataset"], x["algorithm"], x["statistic"]): x for x in csv.DictReader(io.StringIO(out))
    }
    assert list(lines["PACS", "casn-mmd", "worst"].values())[2:] == [
        "published", "worst", "sketch", "80.2", "0.6", "", "accuracy", "False",
    ]  # fmt: skip
    assert lines["PACS", "irm", "worst"]["mean"] == "76.1"
    average = lines["PACS", "erm", "average"]
    assert (float(average["mean"]), average["stderr"]) == (pytest.approx(85.5), "")


def test_published_rows_stand_below_domainbeds_short_column_names(cli, shared):
    paper = shared / "reference/published.csv"
    text = cli("report", shared / "reference/domainbed-sweep", "--published", paper).out
    ours, other = text.split("## Published: PACS")
    assert re.search(r"\| erm +\| published \(published.csv\) +\| 97.7 ± 0.4 +\| 64.3", ours)
    assert "80.2 ± 0.6 (sketch)" in other


def test_they_are_marked_and_get_neither_verdict_nor_bold(cli, write_sweep, two_seeds, published):
    rival = [one | {"row": "irm", "key": f"irm{one['key']}"} for one in two_seeds[1::2]]
    rival = [one | {"index": 0} for one in rival]
    arguments = write_sweep(two_seeds + rival, {"erm": 2, "irm": 1}, (0, 1)), *published()
    ours, theirs = cli("report", *arguments, "--format", "latex").out.split("published (paper.csv)")
    assert r"IRM & \textbf{99.0 $\pm$ 0.0}" in ours  # Though a published 99.5 stands below it.
    assert r"ERM & 99.5 $\pm$ 1.5 & 90.5 $\pm$ 0.5 & 95.0 & 90.5 $\pm$ 0.5 (b) &  \\" in theirs
    assert "textbf" not in theirs
    tables = json.loads(cli("report", *arguments, "--format", "json").out)["tables"]
    assert [(t["published"], bool(t["comparison"])) for t in tables] == [
        (False, True),
        (True, False),
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SAMPLE.replace("\n", "\r\n"), "utf-8-sig"),
        (SAMPLE.replace(",", "\t"), "utf-16"),
        (SAMPLE.replace("\n", "\r"), "utf-32"),
        (SAMPLE.replace("IRM,a", '"IRM\n" ,a'), "utf-8"),
        (SAMPLE.replace("70,2", '70,"2'), "utf-8"),
        (SAMPLE.replace(",", ";").replace(".", ","), "utf-8"),
        ("Table 1,,\n\n" + SAMPLE.replace("stderr", "Std Err") + ",,,,\n# from Table 1\n", "utf-8"),
        (SAMPLE.replace(",", " , ").replace("90.5", "90.5%").replace("IRM , b", "irm,B"), "utf-8"),
        (SAMPLE.replace("Letters,IRM,a", "LETTERS.,IRM,\u200ba\0"), "utf-8"),
        (SAMPLE + "Letters,ERM,Min,99.5,0\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(cli, published, text, encoding):
    out = cli("report", *published(text, encoding), "--format", "csv").out
    assert out.splitlines()[1:] == [
        f"Letters,{row},published,{rest},,accuracy,False"
        for row, rests in {
            "erm": ("domain,b,90.5,0.5", "domain,a,99.5,1.5", "average,,95.0,", "worst,b,90.5,0.5"),
            "irm": ("domain,b,70.0,2.0", "domain,a,60.0,", "average,,65.0,", "worst,a,60.0,"),
        }.items()
        for rest in rests
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("name", ["Буквы", "±†→§¶λδ", "照片"])
def test_names_keep_their_letters(cli, published, name, encoding):
    out = cli("report", *published(SAMPLE.replace("Letters", name), encoding), "--format=csv").out
    assert out.splitlines()[1] == f"{name},erm,published,domain,b,90.5,0.5,,accuracy,False"


def test_a_row_that_lacks_a_domain_has_no_average_or_worst(cli, published):
    text = cli("report", *published(SAMPLE.replace("Letters,IRM,a,60,\n", ""))).out
    assert re.search(r"\| irm +\| 70.0 ± 2.0 (\| missing +){3}\|", text)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("mean", "accuracy", ["mean"]),
        ("stderr", "stderr,stderr", ["stderr"]),
        ("90.5,0.5", "90,5,0,5", ["line 2"]),
        ("90.5", "90.5 ± 0.5", ["line 2", "mean", "90.5 ± 0.5"]),
        ("90.5", "905", ["line 2", "mean", "905"]),
        ("90.5", "9_0", ["line 2", "mean", "9_0"]),
        ("ERM,a", "ERM,b", ["line 3", "erm"]),
        ("Letters,IRM,a", ",IRM,a", ["line 4", "dataset"]),
        ("60,\nLetters,IRM,b,70", ".6,\nLetters,IRM,b,.7", ["irm", "Letters"]),
        ("Letters,IRM,a", '"Letters,IRM,a', ["line 4", "quote"]),
        ("ERM,a,99.5,1.5\nLetters,IRM,a,60", '"ERM\n",a,99.5,1.5\nLetters,IRM,a,x', ["line 5"]),
        pytest.param("ERM,a", "x" * 200_000, ["line 3"], id="a huge cell"),
    ],
)
def test_what_is_ambiguous_is_refused(cli, published, old, new, named):
    result = cli("report", *published(SAMPLE.replace(old, new)))
    assert (result.status, result.out) == (2, "")
    assert [name for name in ["paper.csv", *named] if name not in result.err] == []


@pytest.mark.parametrize("name", ["Café", "Cafés"])
def test_another_encoding_is_refused_and_not_misread(cli, published, name):
    result = cli("report", *published(SAMPLE.replace("Letters", name, 1), "cp1252"))
    assert (result.status, "UTF-8" in result.err) == (2, True)


def test_bad_arguments_lose_nothing(cli, published, tmp_path):
    option, path = published()
    for named, arguments in {
        "--output": [option, path, "--output", path],
        "none.csv": [option, tmp_path / "none.csv"],
        "--baseline": [option, path, "--baseline", "irm"],
        "--published": [],
    }.items():
        result = cli("report", *arguments)
        assert (result.status, named in result.err) == (2, True)
    assert path.read_text() == SAMPLE


def test_figures_of_another_metric_never_stand_among_accuracies(
    cli, write_sweep, two_seeds, published
):
    text = SAMPLE.replace("stderr", "stderr,metric").replace("5\n", "5,AUROC\n")
    arguments = write_sweep(two_seeds, {"erm": 2}, (0, 1)), *published(text)
    ours, theirs = cli("report", *arguments).out.split("## Published")
    assert ("60.0" in ours, "99.5" in ours) == (True, False)
    assert ("AUROC" in theirs, "99.5" in theirs) == (True, True)
    done = cli("report", *published(text.replace("AUROC", "mAP")))
    assert (done.status, "line 2: mAP" in done.err) == (2, True)
