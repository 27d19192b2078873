"""Where the winners fail, from predictions whose mistakes are known."""

import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import recall_score

from analysis.diagnostics.mistakes import Mistakes
from analysis.record.predictions import StoredPredictions
from analysis.record.reader import predictions_path, read_record
from analysis.report.page import html_report
from analysis.report.thumbnails import thumbnail
from analysis.selection.outcomes import outcome

CLASSES = ["cat", "dog", "<img src=x>"]


@pytest.fixture
def stored(write_sweep, trial):
    """A sweep of ERM with these labels and logits, by held-out domain and seed."""

    def write(answers, file="{domain}/{i}.png"):
        seeds = sorted({seed for _, seed in answers})
        data = {"name": "pets", "domains": ["a", "b"], "classes": CLASSES}
        trials = [trial("erm", *cell, 0, 0.5, 0.5) for cell in answers]
        folder = write_sweep(trials, {"erm": 1}, seeds, data=data)
        for one, ((domain, _), (labels, logits)) in zip(trials, answers.items(), strict=True):
            predictions = StoredPredictions(
                domain=np.full(len(labels), "ab".index(domain)),
                place=np.array([file.format(domain=domain, i=i) for i in range(len(labels))]),
                label=np.array(labels),
                logits=np.array(logits, np.float32),
            )
            (path := predictions_path(folder, one["key"])).parent.mkdir(exist_ok=True)
            path.write_bytes(predictions.to_bytes())
        return read_record(folder)

    return write


def mistakes(record):
    return Mistakes(record, "erm", [outcome(record, one).winner for one in record.cells])


def test_the_share_of_wrong_answers_is_what_recall_leaves(stored):
    rng = np.random.default_rng(0)
    cells = [(domain, seed) for domain in "ab" for seed in range(2)]
    answers = {cell: (rng.integers(3, size=60), rng.normal(size=(60, 3))) for cell in cells}
    found = mistakes(stored(answers))
    for domains, tallies in (*found.by_domain.items(), ("ab", found.by_class)):
        its = [answers[cell] for cell in cells if cell[0] in domains]
        labels, logits = map(np.concatenate, zip(*its, strict=True))
        recall = recall_score(labels, logits.argmax(1), average=None)
        assert [tallies[name].percent for name in CLASSES] == pytest.approx(100 - 100 * recall)


def test_the_surest_are_in_the_order_of_their_confidence_and_come_only_once(stored):
    def cats(*logits):
        return [0] * len(logits), [[0, *one] for one in logits]

    sure, split, odds = (50, -99), (9, 8.9), (np.log(3), -99)
    answers = {("a", 0): cats(split, sure, (60, -99)), ("a", 1): cats(split, sure, (-3, -99))}
    surest = mistakes(stored(answers | {("b", 0): cats(odds), ("b", 1): cats((-1, -99))})).surest
    assert [one.place for one in surest] == ["a/2.png", "a/1.png", "b/0.png", "a/0.png"]
    assert (surest[2].label, surest[2].predicted) == ("cat", "dog")
    assert surest[2].probability == pytest.approx(0.75)


def test_a_mistake_is_named_by_its_row_in_a_spreadsheet(small, run_here, cli, tmp_path):
    lines = [f"{(-1) ** i * (1 + i / 100)},{'yn'[i % 2]},{'abc'[i % 3]}" for i in range(90)]
    lines[2:4] = ",,", "-1.03,n,a"
    for i in range(50, 90, 3):  # So many that some are among those that are scored.
        lines[i] = lines[i].translate(str.maketrans("yn", "ny"))
    (table := tmp_path / "t.csv").write_text("\n".join(["x,label,domain", *lines]))
    run_here(
        small(dataset=table, algorithms=["logistic"], search__trials=1, space={}), tmp_path / "out"
    )
    page = cli("report", tmp_path / "out", "--format", "html").out
    listed = re.search('data-csv="(spreadsheet row[^"]*)"', page)[1].splitlines()[1:]
    rows = [int(line.split(",")[0]) for line in listed]
    assert len(rows) > 5
    assert set(rows) <= {i + 2 for i in range(50, 90, 3)}


def test_a_class_that_only_one_seed_scored_has_an_example(stored):
    answers = {("a", seed): ([0], [[1, 0, 0]]) for seed in range(3)}
    answers["a", 0] = ([0, 1], [[1, 0, 0]] * 2)
    record = stored(answers | {("b", seed): ([0], [[1, 0, 0]]) for seed in range(3)})
    assert mistakes(record).examples("a", "dog") == 1


def test_the_names_of_files_classes_and_columns_stay_text(stored, tmp_path):
    file, column = '"><script>alert(1)<.png', "<u>`casn` & y</u>"
    record = stored({(domain, 0): ([2], [[0, 1, 0]]) for domain in "ab"}, file)
    Image.new("RGB", (4, 4)).save(tmp_path / file)
    spec = record.manifest.spec | {"dataset": str(tmp_path), "data": {"domain_column": column}}
    record.manifest = replace(record.manifest, spec=spec)
    elements, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(html_report([record]))
    tags = [tag for tag, _ in elements]
    assert (tags.count("script"), tags.count("u")) == (1, 0)
    alts = [attributes["alt"] for tag, attributes in elements if tag == "img"]
    assert alts == ["<img src=x> in a", "<img src=x> in b"]
    assert file in texts
    assert column in "".join(texts)


def test_damaged_predictions_are_left_out_with_a_warning(stored):
    record = stored(dict.fromkeys([("a", 0), ("b", 0)], ([0], [[0, 1, 0]])))
    predictions_path(record.folder, "erm-b-0-0").write_bytes(b"cut")
    assert "these figures are of 1 of its 2 winners" in html_report([record])


def test_thumbnails_are_small_and_a_bad_file_has_none(tmp_path):
    deep = np.repeat(np.array([[1000, 3000]], np.uint16), 400, axis=1).repeat(400, axis=0)
    Image.fromarray(deep).save(tmp_path / "deep.png")
    (tmp_path / "bad.png").write_text("no image")
    content = base64.b64decode(thumbnail(str(tmp_path), "deep.png").partition(",")[2])
    image = Image.open(io.BytesIO(content)).convert("L")
    assert (image.size, image.getpixel((5, 5)), image.getpixel((155, 5))) == ((160, 80), 0, 255)
    assert {thumbnail(str(tmp_path), place) for place in ("bad.png", "gone.png", 3)} == {None}
