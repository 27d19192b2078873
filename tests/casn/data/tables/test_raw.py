"""Categories, gaps, texts, groups, splits and paths, in each format."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

FORMATS = ["t.csv", "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.xlsx", "t.parquet"]


def cycled(*cells):
    return [cells[row % len(cells)] for row in range(60)]


def decoded(data, name):
    codes = data.x[:, list(dict(data.columns)).index(name)]
    return [None if np.isnan(code) else data.categories[name][int(code)] for code in codes]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_cells(opened, patients, caplog, name):
    data = opened(patients, name)
    assert (data.name, data.categories) == ("t", {"pain": ("None", "dull", "sharp")})
    assert decoded(data, "pain") == patients.pain.tolist()
    np.testing.assert_array_equal(data.x[:, [0, 2]], np.float32(patients[["age", "vessels"]]))
    assert data.fingerprint() == opened(patients).fingerprint()
    assert caplog.messages == []


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_gaps_in_the_usual_and_the_stated_spellings(opened, patients, name):
    frame = patients.assign(
        age=cycled("1", "NA", " n/a", "?", "-999.00", "NULL"),
        pain=cycled("None", "?", "", "NaN"),
        vessels=cycled(-999, 2),
    )
    data = opened(frame, name, missing=("?", "-999"))
    np.testing.assert_array_equal(data.x[:6, 0], [1, *[np.nan] * 5])
    np.testing.assert_array_equal(data.x[:2, 2], [np.nan, 2])
    assert decoded(data, "pain")[:4] == ["None", None, None, None]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_codes_are_categories_on_request(opened, patients, name):
    data = opened(patients, name, categorical_columns=("Vessels",))
    assert data.categories["vessels"] == ("0", "1", "2", "3")
    assert decoded(data, "vessels") == [None if v != v else str(int(v)) for v in patients.vessels]


@pytest.mark.parametrize("rows", [[7], range(7, 50)], ids=["one", "most"])
def test_a_word_among_numbers_is_named(opened, patients, rows):
    frame = patients.assign(age=patients.age.astype(str).mask(patients.index.isin(rows), "old"))
    with pytest.raises(InputError, match=r"`data.missing`.*\n  line 9, column age: 'old'"):
        opened(frame)


def test_numbers_among_codes_are_categories(opened, patients):
    codes = ["250.83", "V57", "038", "E909", "428", "V45", "250", "8"]
    data = opened(patients.assign(pain=cycled(*codes)))
    assert (decoded(data, "pain")[:8], data.options.categorical_columns) == (codes, ("pain",))


def test_a_renamed_category_is_other_data(opened, patients):
    assert opened(patients).fingerprint() != opened(patients.replace("dull", "e")).fingerprint()


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.parquet"])
def test_texts_groups_and_splits(opened, patients, caplog, name):
    frame = patients.assign(
        note=cycled('Good, "really".', "Two\nlines", "NA", None),
        who=cycled("P7", "x", "p7", "9007199254740993", "9007199254740992"),
        part=cycled("Training", "dev", "TEST", "valid", "0"),
    )
    keys = {"text_column": "note", "group_column": "who", "split_column": "part"}
    data = opened(frame, name, **keys, split_values={"test": ["0"]})
    assert data.texts[:4] == ('Good, "really".', "Two\nlines", "NA", "")
    assert (data.group[:6].tolist(), data.split[:5].tolist()) == (
        [0, 1, 0, 2, 3, 0],
        [0, 1, 2, 1, 2],
    )
    assert "15 rows" in caplog.text


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (("train", "old"), {"split_column": "c"}, "'old' in line 3. Mend them, or say in"),
        (
            ("0", "1"),
            {"split_column": "c", "split_values": {"val": "0", "test": "0"}},
            "two splits",
        ),
        (("0", "1"), {"split_values": {"val": ["0"]}}, "needs `data.split_column`"),
        (("",), {"text_column": "c"}, "Check `data.text_column`"),
        (("p", ""), {"group_column": "c"}, "30 rows without a c"),
        (("x", "y", "?"), {"label_column": "c", "missing": ("?",)}, "20 rows with no label"),
        (("x",), {"text_column": "c", "image_column": "age"}, "texts or images, not both"),
        (("x",), {"image_path": "a/{c.png"}, "must name columns in braces"),
        (("x",), {"image_path": "{pian}.png"}, "Did you mean pain? Check `data.image_path`"),
        (("x",), {"image_path": "{c:03}.png"}, "line 2: the format :03"),
        (("x",), {"categorical_columns": ("pian",)}, "Check `data.categorical_columns`"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(opened, patients, cells, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        opened(patients.assign(c=cycled(*cells)), **options)


def test_a_repeated_header_is_no_example(opened, patients):
    frame = pd.concat([patients, pd.DataFrame([patients.columns], columns=patients.columns)])
    data = opened(pd.concat([frame, patients[:9]]))
    assert data.fingerprint() == opened(pd.concat([patients, patients[:9]])).fingerprint()
    assert "header" in data.notes[0]


@pytest.mark.parametrize("name", FORMATS[1:5])
def test_half_a_file_is_refused(saved, patients, tmp_path, name):
    source = saved(patients, name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(InputError, match=r"is not a whole \.\w+ (file|workbook)"):
        open_dataset(source)


def test_a_workbooks_table_is_found_and_its_rows_are_named(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["About these data"])
    sheet = book.create_sheet("data")
    rows = [[i * i / 8, "two\nlines", i % 2, "ab"[i // 5]] for i in range(10)]
    for row in (["Title"], [], ["f", "note", "label", "domain"], *rows):
        sheet.append(row)
    book.save(path)
    assert open_dataset(str(path)).x[:4, 0].tolist() == [0, 0.125, 0.5, 1.125]
    with pytest.raises(InputError, match="numbers have no decimal mark"):
        open_dataset(str(path), DataOptions(decimal=","))
    sheet["A9"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(InputError, match="row 9, column f: '#DIV/0!'"):
        open_dataset(str(path))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets that may be the table: data, data Copy"):
        open_dataset(str(path))


def test_paths_are_made_from_columns(opened, tmp_path):
    files = [tmp_path / f"patches/{i // 6:03}/p_{i}.png" for i in range(12)]
    for shade, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(file)
    rows = np.arange(12)
    frame = pd.DataFrame({"who": rows // 6, "x": rows, "label": rows % 2, "domain": rows // 6})
    pattern = "patches/{who:03}/p_{X}.png"
    assert opened(frame, "t.parquet", image_path=pattern).files == tuple(files)
    padded = frame.assign(who=[f"{one:03}" for one in frame.who])
    assert opened(padded, image_path=pattern.replace(":03", "")).files == tuple(files)
    with pytest.raises(InputError, match=f"looked for at {tmp_path}/0.png"):
        opened(frame, image_path="{x}.png")


@pytest.mark.parametrize(
    ("kind", "saved_value", "recalculate", "expected"),
    [
        ("n", "", 1, None),  # As openpyxl writes it.
        ("n", "0", 1, None),  # As XlsxWriter does.
        ("n", "0", 0, 0),
        ("n", "7", 1, 7),
        ("str", "", 0, np.nan),
    ],
)
def test_a_formula_needs_a_saved_result(saved, patients, kind, saved_value, recalculate, expected):
    source = saved(patients, "t.xlsx")
    with zipfile.ZipFile(source) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    cell = f'<c r="A3" t="{kind}"><f>A2*2</f><v>{saved_value}</v></c>'
    with zipfile.ZipFile(source, "w") as archive:
        for name, text in parts.items():
            flagged = text.replace('fullCalcOnLoad="1"', f'fullCalcOnLoad="{recalculate}"')
            archive.writestr(name, re.sub('<c r="A3".*?</c>', cell, flagged))
    if expected is None:
        with pytest.raises(InputError, match=r"1 formula without a saved result .*: A3\. Open it"):
            open_dataset(source)
    else:
        np.testing.assert_equal(open_dataset(source).x[1, 0], expected)
