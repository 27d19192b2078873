import csv
import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import casn
from casn.data.problems import Findings
from casn.inference.images import Pictures, split_array
from casn.inference.inputs import read_inputs
from casn.inference.preprocessor import Preprocessor
from casn.inference.signature import Signature

NAMES = ["height", "width", "depth", "Größe", "x", "X"]


def lines(result):
    return list(csv.reader(io.StringIO(result.out)))


@pytest.fixture
def expected(swept, frame):
    """The bare network's probabilities, for the columns in the order of training."""
    (network,) = casn.load_model(swept["table"].best.checkpoint).members
    return network.predict(torch.tensor(frame[NAMES].to_numpy("float32"))).softmax(1).detach()


SAVERS = {
    "plain.csv": lambda f, path: f.to_csv(path, index=False),
    "bare.csv": lambda f, path: f[NAMES].to_csv(path, index=False),
    "index.csv": lambda f, path: f.assign(label=None, note="a, b").to_csv(path),
    "excel.csv": lambda f, path: f.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "typed.tsv": lambda f, path: f.rename(columns={"height": " HEIGHT"}).to_csv(path, sep="\t"),
    "title.csv": lambda f, path: path.write_text("New samples\n\n" + f[NAMES].to_csv(index=False)),
    "plain.parquet": lambda f, path: f.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_columns_go_by_name_in_any_order(models, frame, expected, tmp_path, name):
    for seed in range(3):
        SAVERS[name](frame.sample(frac=1, axis=1, random_state=seed), tmp_path / name)
        found = models["table"].probabilities(tmp_path / name)
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert (found.index[0], list(found.columns)) == (1, ["=cat", "dog", "élan"])


def test_frames_arrays_and_single_rows_agree(models, frame, expected, tmp_path):
    model, x = models["table"], frame[NAMES].to_numpy()
    np.savez(tmp_path / "new.npz", x=x)
    shuffled = frame[frame.columns[::-1]].set_axis(frame.index + 100)
    for inputs in (
        shuffled,
        shuffled.astype(str),
        [row for _, row in shuffled.iterrows()],
        shuffled.to_dict("records"),
        x,
        x.tolist(),
        torch.tensor(x),
        tmp_path / "new.npz",
    ):
        np.testing.assert_allclose(model.probabilities(inputs), expected, atol=1e-6)
    for inputs in (x[3], shuffled.iloc[3]):
        np.testing.assert_allclose(model.probabilities(inputs), expected[3:4], atol=1e-6)
    assert model.predict(shuffled).index.equals(shuffled.index)
    assert model.columns == tuple(NAMES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="depth"), "no column depth"),
        (lambda f: f.drop(columns="X"), "no column X"),
        (lambda f: pd.concat([f, f.depth], axis=1), "the column depth is a duplicate"),
        (lambda f: f.assign(x=[[1, 2]] * len(f)), "x has 2 numbers in each row, and had 1"),
        (lambda f: f[NAMES[1:]].to_numpy(), "has 5 features in a row, and the model takes 6"),
        (lambda f: f[:0], "is empty"),
        (lambda f: [], "has no examples"),
        (lambda f: [[1, 2], [3]], "differ in length"),
        (lambda f: Image.new("RGB", (4, 4)), "trained on a table"),
        (lambda f: "absent.csv", "absent.csv does not exist"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(models, frame, change, message):
    with pytest.raises(casn.InputError, match=message):
        models["table"].predict(change(frame))


def test_after_training_on_arrays_order_decides_and_no_row_is_lost(models, blobs, tmp_path, caplog):
    model, x, path = models["array"], blobs()["x"][:9], tmp_path / "new.csv"
    pd.DataFrame(x).to_csv(path)
    np.testing.assert_allclose(model.probabilities(path), model.probabilities(x), atol=1e-6)
    assert not caplog.text
    pd.DataFrame(x).add_prefix("f").assign(label=1).to_csv(path)
    np.testing.assert_allclose(model.probabilities(path), model.probabilities(x), atol=1e-6)
    assert "no column names to check" in caplog.text
    np.savetxt(path, x, delimiter=",")
    with pytest.raises(casn.InputError, match=r"seem to be values"):
        model.predict(path)
    with pytest.raises(casn.InputError, match="out of order"):
        model.predict(pd.DataFrame(x).iloc[:, ::-1])


def test_the_command_writes_rows_and_names_that_stay_text(cli, swept, frame, expected, tmp_path):
    frame.to_csv(tmp_path / "new.csv")
    result = cli("predict", swept["table"].best.checkpoint, tmp_path / "new.csv")
    header, *body = lines(result)
    assert (result.status, result.err, header) == (0, "", ["row", "label", "probability"])
    labels = np.array(["'=cat", "dog", "élan"])[expected.argmax(1)]
    assert [line[:2] for line in body] == [[str(i + 1), name] for i, name in enumerate(labels)]
    assert "'=cat" in labels
    np.testing.assert_allclose([float(line[2]) for line in body], expected.amax(1), atol=2e-6)


def test_an_ambiguous_decimal_mark_is_asked_for(cli, swept, models, tmp_path):
    (path := tmp_path / "new.csv").write_text(";".join(NAMES) + "\n1,234;1;1;1;1;1\n")
    checkpoint = swept["table"].best.checkpoint
    result = cli("predict", checkpoint, path)
    assert (result.status, result.out) == (2, "")
    assert "--decimal" in result.err
    probability = models["table"].predict([1.234, 1, 1, 1, 1, 1]).probability[0]
    assert lines(cli("predict", checkpoint, path, "--decimal", ","))[1][2] == f"{probability:.6f}"


def test_an_overflow_gets_no_label(swept, caplog):
    model = casn.load_model(swept["table"].best.checkpoint, allow_outliers=True)
    model.preprocessor.scaler.softness.zero_()  # As for an embedding, which is not clipped.
    answer = model.predict(np.array([[0] * 6, [3.4e38, -3.4e38] * 3]))
    assert answer.isna().to_numpy().tolist() == [[False, False], [True, True]]
    assert "not finite for 1 example" in caplog.text


@pytest.mark.parametrize("kind", ["small", "frozen"])
def test_an_image_gets_one_answer_in_every_form(models, workshop, tmp_path, kind):
    model, files = models[kind], sorted(workshop.glob("images/c/*/0[01].png"))
    expected, batch = model.probabilities(files), model.preprocess(files)
    assert len(set(expected["cat"])) == 4
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    paths = pd.DataFrame({"id": range(4), "path": map(str, files)})
    paths.to_csv(tmp_path / "paths.csv", index=False)
    pd.DataFrame({"photo": [f.read_bytes() for f in files]}).to_parquet(tmp_path / "bytes.parquet")
    np.savez(tmp_path / "pixels.npz", x=pixels)
    images = [Image.open(file) for file in files]
    for inputs in (
        *(images, pixels, list(pixels), pixels / 255, pixels.transpose(0, 3, 1, 2), batch),
        *(paths, paths.path, pd.DataFrame({"photo": files}), *tmp_path.iterdir()),
    ):
        np.testing.assert_array_equal(model.probabilities(inputs), expected)
    assert torch.equal(model((255 * batch).round().long()), model((255 * batch).round().byte()))
    for inputs in (files[0], str(files[0]), images[0], pixels[0], batch[0]):
        np.testing.assert_allclose(model.probabilities(inputs), expected[:1], atol=1e-3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.full((8, 8, 3), 200.0), "floats from 0 to 1, but these float64 go from 200"),
        (np.zeros((2, 5, 8, 8)), r"shape \(2, 5, 8, 8\) holds none"),
        (pd.DataFrame({"f": [1.0]}), "has no columns of images"),
        (pd.DataFrame({"a": ["1.png"], "b": ["2.png"]}), r"several columns .*\(a, b\)"),
        ([Path("a.png"), None], "Row 1 holds None"),
        (b"abcd", "of type bytes"),
        (["absent.png"], r"absent.png \(no such file\)"),
    ],
)
def test_what_is_no_image_is_refused(models, inputs, message):
    with pytest.raises(casn.InputError, match=message):
        models["small"].predict(inputs)


@pytest.mark.parametrize("channels", [1, 2])
def test_digits_keep_their_own_channels(channels):
    shape = (channels, 28, 28)
    digits = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    planes = digits[0].repeat(3, 0) if channels == 1 else digits[0][[0, 1, 1]]
    pictures = [*split_array(digits, shape, False), Image.fromarray(planes.transpose(1, 2, 0))]
    ((_, batch),) = Pictures(pictures, pd.RangeIndex(4), "abcd", shape).batches(8)
    assert torch.equal(batch, torch.from_numpy(digits[[0, 1, 2, 0]]) / 255)


def test_a_folder_is_searched_past_junk_and_damage_is_named(
    cli, swept, models, workshop, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    image = workshop / "images" / "c" / "dog" / "00.png"
    deep = "=new/" + "d/" * 12 + "b.PNG"
    for name in ("=new/a, 1.png", deep, "=new/._a.png", "=new/__MACOSX/a.png", "=new/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(image, name)
    (tmp_path / "=new" / "bad.jpg").write_text("no image")
    checkpoint = swept["small"].best.checkpoint
    result = cli("predict", checkpoint, "=new")
    label = models["small"].predict(image).label.iloc[0]
    assert [line[:2] for line in lines(result)] == [
        ["file", "label"],
        ["'=new/a, 1.png", label],
        ["'=new/bad.jpg", ""],
        [f"'{deep}", label],
    ]
    assert result.status == 1
    assert "=new/bad.jpg (unknown format)" in result.err
    assert cli("predict", checkpoint, "=new/bad.jpg").status == 2
    assert len(lines(cli("predict", checkpoint, image, deep))) == 3
    (tmp_path / "list.csv").write_text(f"{deep}\n{deep}\n")
    assert "Add a header" in cli("predict", checkpoint, "list.csv").err


def test_progress_ends_with_the_number_labelled(models, workshop, monkeypatch, caplog):
    ticks = iter([0, 11, 11])  # Only the first batch is slow.
    clock = SimpleNamespace(monotonic=lambda: next(ticks, 12))
    monkeypatch.setattr("casn.inference.model.time", clock)
    files = [workshop / "gone.png", *sorted((workshop / "images/a/cat").iterdir())]
    with caplog.at_level("INFO", "casn"):
        models["small"].predict(files)
    assert caplog.messages[:2] == ["Labelled 7 of 14.", "Labelled 13 of 14."]


def test_folders_in_the_wrong_place_are_explained(cli, tmp_path):
    assert f"`casn best {tmp_path} --json` names" in cli("predict", tmp_path, "a.png").err
    assert "Give one folder or table, or several" in cli("predict", "m", tmp_path, tmp_path).err


@pytest.fixture(scope="module")
def raw(tmp_path_factory, small, run_here):
    """A model of a table with categories, codes and gaps. Only its held-out domain has `new`."""
    root, rows = tmp_path_factory.mktemp("raw"), np.arange(90)
    frame = pd.DataFrame(
        {
            "id": rows,
            "dose": np.resize(["5", "?", "5", "5", "7.5"], 90),
            "test": np.where(rows == 89, "new", np.resize(["None", "high", "high"], 90)),
            "ward": np.resize(["01", "02", "02", ""], 90),
            "who": rows // 2,
            "label": rows % 2,
            "domain": np.repeat(["a", "b", "c"], 30),
        }
    )
    frame.to_csv(root / "raw.csv", index=False)
    data = {"ignore_columns": ["id"], "group_column": "who", "missing": ["?"]}
    data["categorical_columns"] = ["ward"]
    spec = small(dataset=root / "raw.csv", data=data, algorithms=["erm"], search__trials=1)
    run_here(spec, root / "sweep")
    model = casn.load_model(casn.best_config(root / "sweep", algorithm="erm").checkpoint)
    inputs = [frame.dose.replace("?", "5").astype(float), frame.dose == "?"]
    inputs += [frame.test == name for name in ("None", "high")]
    inputs += [frame.ward == name for name in ("01", "02", "")]
    return SimpleNamespace(model=model, frame=frame, path=root / "raw.csv", x=np.float32(inputs).T)


def test_a_raw_table_is_encoded_as_in_training_in_every_form(raw, tmp_path, caplog):
    bare = raw.frame[["dose", "test", "ward"]]
    bare.to_excel(tmp_path / "new.xlsx")
    bare.iloc[:, ::-1].to_csv(tmp_path / "new.csv.gz", sep=";")
    numbered = pd.read_csv(raw.path, keep_default_na=False, na_values=["", "?"])
    numbered.to_parquet(tmp_path / "new.parquet")
    forms = raw.path, *tmp_path.iterdir(), raw.frame, numbered, bare.to_numpy(), torch.tensor(raw.x)
    for inputs in (*forms, bare.to_dict("records")):
        np.testing.assert_array_equal(raw.model.preprocess(inputs), raw.x)
    np.testing.assert_array_equal(raw.model.preprocess(bare.iloc[1]), raw.x[1:2])
    assert not caplog.text
    np.testing.assert_array_equal(raw.model.preprocess(pd.read_csv(raw.path)), raw.x)
    assert "keep_default_na=False" in caplog.text


def test_gaps_are_warned_of_only_where_training_had_none(raw, caplog):
    frame = pd.DataFrame({"dose": [None, 5], "test": ["None", "high"], "ward": [None, "01"]})
    raw.model.predict(frame)
    assert not caplog.text
    raw.model.predict(frame.assign(test=["None", None]))
    assert "had none in training" in caplog.text
    assert "test: 1 of 2 rows" in caplog.text


def test_new_categories_and_gaps_get_a_label_and_a_word_among_numbers_does_not(raw, caplog):
    frame = pd.DataFrame({"dose": [None], "test": ["odd"], "ward": [None]})
    assert raw.model.preprocess(frame).tolist() == [[5, 1, 0, 0, 0, 0, 1]]
    respelt = frame.assign(test="ＨＩＧＨ.", ward=2.0)
    assert raw.model.preprocess(respelt).tolist() == [[5, 1, 0, 1, 0, 1, 0]]
    assert "test: odd, in 100%" in caplog.text
    with pytest.raises(casn.InputError, match="index 0, column dose: 'low'"):
        raw.model.predict(frame.assign(dose="low"))
    with pytest.raises(casn.InputError, match="takes rows of 3 columns"):
        raw.model.predict(np.zeros((2, 7)))


def test_images_are_found_by_the_pattern_of_training(tmp_path):
    signature = Signature(
        shape=(3, 4, 4),
        answers=("label", "domain"),
        image_column=None,
        image_path="img/{id:02}.png",
    )
    for content in ("id,label\n7,\n", "file\nimg/07.png\n"):
        (tmp_path / "new.csv").write_text(content)
        found = read_inputs(
            tmp_path / "new.csv", Preprocessor(signature, None, "fp32"), None, Findings()
        )
        assert found.pictures == [tmp_path / "img/07.png"]


def test_the_command_adds_each_class_and_keeps_cells_as_typed(cli, ward):
    result = cli("predict", ward.checkpoint, ward.file, "--probabilities", "--keep", "ID")
    header, *rows = lines(result)
    model = casn.load_model(ward.checkpoint)
    assert header == ["row", "label", "probability", *(f"p:{c}" for c in model.classes), "id"]
    assert [row[-1] for row in rows] == ward.table["id"].tolist()  # 007 is not 7.
    chances = np.array([row[3:5] for row in rows], float)
    np.testing.assert_array_equal(chances, model.probabilities(ward.file))
    assert [row[1] for row in rows] == np.take(model.classes, chances.argmax(1)).tolist()


def test_kept_text_stays_text_and_in_its_row(cli, swept, frame, tmp_path):
    typed = ["=1+1", "@SUM(A1)", 'a,"b"\nc', "a\rb", "x;=1", "-3.5", "", "NA"]
    table = frame.head(len(typed)).assign(**{"=note": typed, "row": 7, "input:row": 8})
    table.to_csv(tmp_path / "new.csv", index=False, quoting=csv.QUOTE_ALL)
    keep = [word for name in ("=note", "label", "row", "input:row") for word in ("--keep", name)]
    checkpoint = swept["table"].best.checkpoint
    header, *rows = lines(cli("predict", checkpoint, tmp_path / "new.csv", *keep))
    assert header[3:] == ["'=note", "input:label", "input:input:row", "input:row"]
    shown = ["'=1+1", "'@SUM(A1)", 'a,"b"\nc', "a\nb", "x;'=1", "-3.5", "", "NA"]
    assert [row[3] for row in rows] == shown
    assert rows[-1][5:] == ["7", "8"]


def test_columns_are_kept_for_arrays_images_and_texts(models, blobs, workshop, reviews):
    x, ids = blobs()["x"][:2], ["b", "a"]
    files = sorted((workshop / "images/c/cat").iterdir())[:2]
    for model, table in (
        (models["array"], pd.DataFrame(x)),
        (models["frozen"], pd.DataFrame({"image": files})),
        (casn.load_model(reviews.checkpoint), reviews.table.head(2)),
    ):
        table = table.set_axis([5, 5])
        found = model.predict(table.assign(id=ids), keep="id")
        pd.testing.assert_frame_equal(found, model.predict(table).assign(id=ids))


def test_what_cannot_be_kept_is_explained(ward, models, workshop):
    with pytest.raises(casn.InputError, match=r"no column puls. Did you mean pulse"):
        casn.load_model(ward.checkpoint).predict(ward.file, keep=["puls"])
    with pytest.raises(casn.InputError, match="no table, so it has no column id"):
        models["frozen"].predict(workshop / "images/c", keep=["id"])
