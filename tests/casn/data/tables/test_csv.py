"""CSV and TSV tables. test_parquet.py has what is particular to Parquet."""

import csv
import pickle
import random
import re

import numpy as np
import pandas as pd
import pytest

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

CLEAN = """\
width,height,label,domain
0.5,1,dog,café
1.5,-2,cat,art
0.001,3,cat,café
2.25,40,dog,art
3,5,dog,café
4.5,6,cat,art
5.5,7,cat,café
6.5,8,dog,art
7.5,9,dog,café
1234.5,0,cat,art
"""
X = [[0.5, 1], [1.5, -2], [0.001, 3], [2.25, 40], [3, 5]]
X += [[4.5, 6], [5.5, 7], [6.5, 8], [7.5, 9], [1234.5, 0]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def save_and_open(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_dataset(str(tmp_path / name), DataOptions(**options))

    return save_and_open


def each_line(change, text=CLEAN):
    return "".join(change(i, line) + "\n" for i, line in enumerate(text.splitlines()))


def one_feature(cells, delimiter=";"):
    """A table of ten rows, in which the cells repeat."""
    rows = [(f'"{cells[i % len(cells)]}"', "ab"[i % 2], "xy"[i // 5]) for i in range(10)]
    return "\n".join(map(delimiter.join, [("f", "label", "domain"), *rows]))


FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 2),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "exponents": CLEAN.replace("0.001", "1e-3").replace("2.25", "+2.25E+00"),
    "minus sign": CLEAN.replace("-", "−"),
    "header case": CLEAN.replace("label,domain", " LABEL ,Domain"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": each_line(lambda i, line: '"' + line.replace(",", '", "') + '"'),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": each_line(
        lambda i, line: '"' + line.replace(";", '","') + '"', GERMAN
    ),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "german thousands": GERMAN.replace("1234,5", "1.234,5"),
    "french thousands": GERMAN.replace("1234,5", "1\u202f234,5"),
    "sep line": "sep=;\r\n" + GERMAN,
    "title rows": 'Pets, by label and domain\n"Big" survey; 2024,,,\n\n' + CLEAN,
    "empty rows": "\n" + CLEAN.replace("art\n", "art\n,,,\n \n") + "\n\n",
    "empty columns": each_line(lambda i, line: f",{line},,"),
    "pandas index": each_line(lambda i, line: f"{i - 1 if i else ''},{line}"),
    "index saved twice": each_line(lambda i, line: (f"{i},{i}," if i else ",Unnamed: 0,") + line),
    "commas after the rows alone": each_line(lambda i, line: line + "," * (i % 3)),
    "commas after the header alone": CLEAN.replace("domain", "domain,,"),
    "row names as R writes them": each_line(lambda i, line: f'"r{i}",' * bool(i) + line),
    "spellings of a label": CLEAN.replace("5,dog", "5,Dog.").replace("6,cat", "6,ｃａｔ"),
    "spellings of a domain": CLEAN.replace("art", "Art", 1),
    "units": each_line(lambda i, line: line.replace(",", " cm,", bool(i))),
    "wrapped header": CLEAN.replace("width", '"width\n(cm)"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, caplog, form):
    data = read(FORMS[form])
    assert (data.name, data.domains, data.classes) == ("table", ("art", "café"), ("cat", "dog"))
    assert (data.x.dtype, data.x.tolist()) == (np.float32, np.float32(X).tolist())
    assert data.y.tolist() == [1, 0, 0, 1, 1, 0, 0, 1, 1, 0]
    assert data.domain.tolist() == [1, 0] * 5
    assert caplog.messages == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "ÿþ", "€§¶†‡", "µ±½°", "ÀÉÎÕÜàéîõü", "coding: cp1252 ß"])
def test_a_short_file_of_odd_letters_is_not_misjudged(read, name, encoding):
    text = "f,label,domain\n" + f"1,a,{name}\n2,b,A\n" * 5
    assert read(text.encode(encoding)).domains == ("A", name)


def test_a_data_set_knows_its_lines_without_carrying_the_text(read):
    notes = each_line(lambda i, line: line + (f',"{"long " * 999}\nnote"' if i else ",note"))
    packed = pickle.dumps(read("Title\n\n" + notes, ignore_columns=("note",)))
    assert len(packed) < 4000
    assert list(pickle.loads(packed).places) == [f"line {line}" for line in range(4, 24, 2)]


def test_columns_are_chosen_by_the_settings(read):
    text = each_line(lambda i, line: f"{line},note {i}", CLEAN.replace("label,domain", "Art,Ort"))
    data = read(text, label_column="art", domain_column="ORT", ignore_columns=("width", "note 0"))
    assert data.x.ravel().tolist() == [1, -2, 3, 40, 5, 6, 7, 8, 9, 0]
    assert (data.domains, data.classes) == (("art", "café"), ("cat", "dog"))


@pytest.mark.parametrize(
    ("cat", "dog"),
    [("NA", "None"), ("007", "7"), ("1e3", "null"), ("2", "10"), ("-1", "1"), ("A", "a")],
)
def test_labels_stay_text_and_numbers_go_by_value(read, cat, dog):
    data = read(CLEAN.replace("cat", cat).replace("dog", dog))
    assert (data.classes, data.y[:3].tolist()) == ((cat, dog), [1, 0, 0])


@pytest.mark.parametrize(
    ("cells", "delimiter", "decimal", "expected"),
    [
        (["1.250", "2"], ",", None, [1.25, 2]),
        (["1.250", "0.250"], ";", None, [1.25, 0.25]),
        (["1,250", "0,250"], ",", None, [1.25, 0.25]),
        (["1,250", "2"], ";", ",", [1.25, 2]),
        (["1,250", "2"], ";", ".", [1250, 2]),
        (["1.250", "0,5"], ";", ",", [1250, 0.5]),
        (["1,250,000", "1 000"], ",", None, [1250000, 1000]),
        (["True", "FALSE"], ",", None, [1, 0]),
        ([",5", "2,5e1"], "\t", None, [0.5, 25]),
    ],
)
def test_the_decimal_mark_is_proved_implied_or_stated(read, cells, delimiter, decimal, expected):
    assert read(one_feature(cells, delimiter), decimal=decimal).x[:2, 0].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1,250", "2"], ","),
        (["1,250", "2"], ";"),
        (["1.250", "2"], ";"),
        (["1.250", "0,5"], ";"),
        (["1,250", "0.5"], ","),
    ],
)
def test_a_mark_that_may_separate_thousands_is_refused(read, cells, delimiter):
    with pytest.raises(InputError, match=f"`data.decimal`.*\n  line 2, column f: '{cells[0]}'"):
        read(one_feature(cells, delimiter))


@pytest.mark.parametrize("cell", ["None", "high", "inf", "1e39", "#DIV/0!", "5%", "1_0", "0x10"])
def test_a_cell_that_is_no_number_is_named_with_its_line(read, cell):
    text = "Title\n\n" + CLEAN.replace("2.25,40", f"\n2.25,{cell}")
    with pytest.raises(InputError) as raised:
        read(text)
    assert str(raised.value).endswith(f"line 8, column height: {cell!r}")


FAULTS = [
    ("", {}, "is empty"),
    ("a,label,domain\n", {}, "has no rows"),
    (b"PK\x03\x04\0\0", {}, "has NUL bytes, so it is no text"),
    (b"\xef\xbb\xbf" + CLEAN.encode("cp1252"), {}, "is no text in a known encoding"),
    (CLEAN.replace("4.5", '"4"5'), {}, "line 7 is not valid CSV (',' expected"),
    (CLEAN.replace("label", "labels"), {}, "no column label. Did you mean labels? Check `data.la"),
    (GERMAN.replace("domain", "site"), {}, "Its columns are width, height, label, site. Check"),
    (CLEAN, {"ignore_columns": ("hight",)}, "Did you mean height? Check `data.ignore_columns`"),
    (CLEAN, {"ignore_columns": ("width", "height")}, "has no column of features"),
    (CLEAN, {"label_column": "domain"}, "must name different columns"),
    (CLEAN, {"decimal": "comma"}, """`data.decimal` must be "." or ","""),
    (CLEAN, {"decimal": ","}, "line 2, column width: '0.5'"),
    (CLEAN.replace("height", "width"), {}, "column width is a duplicate"),
    ("x\n" + CLEAN.replace("height", "Label"), {}, "column label is a duplicate"),
    (CLEAN.replace("height", ""), {}, "Unnamed: 1 has values but no name"),
    (CLEAN.replace("width", ""), {}, "Unnamed: 0 has values but no name"),
    (CLEAN.replace("4.5", "4,5"), {}, "Numbers with commas need quotes.\n  line 7 has 5 cells"),
    (CLEAN.replace("4.5,", ""), {}, "line 7 has 3 cells"),
    (CLEAN.replace("4.5", '"4.5'), {}, "line 7 is not valid CSV"),
    (CLEAN.replace("4.5", '"4,5"'), {}, "line 7, column width: '4,5'"),
    (GERMAN.replace("4,5", "4.5", 1), {}, "as in line 2, column width: '0,5'"),
    (CLEAN.replace("5,dog", "5,"), {}, "line 6: nothing"),
    (CLEAN, {"ignore_columns": ("a,b",)}, "repeat the option"),
    ("1,2,cat,art\n" + CLEAN, {}, "remove them.\n  line 1"),
    (each_line(lambda i, line: f"r{i}," * bool(i) + line), {}, "name for the first column"),
    (CLEAN.replace("2,cat", '2,"cat').replace("5,dog", '5,dog"'), {}, "line 3: a quote swallows"),
    (CLEAN.replace("5,dog", '5,"hot\ndog"'), {}, "line 6: 'hot\\ndog'"),
]


@pytest.mark.parametrize(("content", "options", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_a_bad_table_is_refused_with_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("domain\n", "domain\ncm,(inch),,\n"),
        CLEAN.replace("domain\n", "domain\nfloat,int,string,string\n"),
        "size,size,answer,source\n" + CLEAN,
    ],
)
def test_further_rows_of_the_header_are_left_out_and_noted(read, content):
    data = read(content)
    assert (data.fingerprint(), len(data.notes)) == (read(CLEAN).fingerprint(), 1)


def test_a_text_of_several_lines_is_no_stray_quote(read):
    rows = [f'{i % 2},{"ab"[i // 6]},"Text {i}\nwell, yes, it is"' for i in range(12)]
    data = read("\n".join(["label,domain,text", *rows]))
    assert data.texts == tuple(f"Text {i}\nwell, yes, it is" for i in range(12))


@pytest.mark.parametrize("seed", range(8))
def test_what_pandas_saves_is_the_same_data_as_its_arrays(tmp_path, seed):
    rng, choose = np.random.default_rng(seed), random.Random(seed).choice
    x = (rng.normal(size=(30, 4)) * 10.0 ** rng.integers(-8, 8, (30, 4))).astype(np.float32)
    y, domain = rng.choice([2, 10, 33], 30), rng.permutation(["a;b", 'c, "d"', "é"] * 10)
    np.savez(tmp_path / "t.npz", x=x, y=y, domain=domain)
    frame = pd.DataFrame(x).assign(label=y, domain=domain)
    frame[["domain", 0, 1, "label", 2, 3]].to_csv(
        tmp_path / "t.tsv",
        sep=choose(",;\t"),
        decimal=choose(".,"),
        index=choose([True, False]),
        quoting=choose([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=choose(["\n", "\r\n"]),
        encoding=choose(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    )
    table, arrays = (open_dataset(str(tmp_path / name)) for name in ("t.tsv", "t.npz"))
    assert table.fingerprint() == arrays.fingerprint()


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_table_is_read_or_refused_and_never_crashes(read, seed):
    rng = random.Random(seed)
    for _ in range(25):
        content = bytearray(rng.choice([CLEAN, GERMAN]).encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 8)] = bytes([rng.choice(b',;"\n\r\t .e-\0\x81\xff')])
        try:
            data = read(bytes(content))
        except InputError:
            continue
        assert not np.isinf(data.x).any()
        assert len(data.x) == len(data.y) == 10


def image_rows(root):
    files = sorted(root.glob("*/*/*"), reverse=True)
    return files, [f"{'/'.join(f.parts[-4:])},{f.parts[-2]},{f.parts[-3]}" for f in files]


@pytest.mark.parametrize("slash", "/\\")
def test_image_paths_are_relative_to_the_table_and_keep_their_order(read, image_root, slash):
    files, rows = image_rows(image_root)
    data = read("\n".join(["file,label,domain", *rows]).replace("/", slash))
    assert (data.files, data.y.tolist()) == (tuple(files), [1, 1, 1, 0, 0, 0] * 2)


def test_images_are_preferred_to_the_columns_beside_them(read, image_root):
    files, rows = image_rows(image_root)
    data = read("\n".join(["file,label,domain,age", *(f"{row},3" for row in rows)]))
    assert (data.files, "age" in data.notes[0]) == (tuple(files), True)


def test_a_missing_image_is_named_with_its_line_or_skipped(read, image_root):
    files, rows = image_rows(image_root)
    files.pop(1).unlink()
    text = "\n".join(["file,label,domain", *rows, ",cat,art"])
    with pytest.raises(InputError, match=r"line 3: pets/photo/dog/1.png \(no such file\)"):
        read(text)
    data = read(text, skip_damaged=True)
    assert (data.files, data.skipped) == (tuple(files), ("line 3: pets/photo/dog/1.png", "line 14"))


@pytest.mark.parametrize("gap", ["NA", "nan", "#N/A"])
def test_a_missing_label_does_not_become_a_class_in_silence(read, gap):
    text = CLEAN + f"1,1,{gap},art\n"
    with pytest.raises(InputError, match=f"line 12: {gap}"):
        read(text)
    assert read(text, categorical_columns=("label",)).classes == tuple(sorted([gap, "cat", "dog"]))
