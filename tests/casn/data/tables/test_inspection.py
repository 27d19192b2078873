"""Each column's role and kind, what is mended, and which labels are refused."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from casn.data.open import make_dataset, open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

SIZE = 240
ROWS, RNG = np.arange(SIZE), np.random.default_rng(0)
NOISE, SCORES = RNG.normal(size=(3, SIZE)).round(3), RNG.integers(60, 140, SIZE)
TEXTS = [f"this is review number {row}" for row in ROWS]
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, SIZE), "D")


@pytest.fixture
def frame():
    labels = np.random.default_rng(1).integers(2, size=SIZE)
    columns = dict(zip("uvw", NOISE, strict=True))
    return pd.DataFrame(columns).assign(label=labels, domain=np.repeat(list("abc"), SIZE // 3))


def decision(data, name):
    return next((role, kind) for column, role, kind in data.roles if column == name)


def cells_of(data, name):
    return data.x[:, list(dict(data.columns)).index(name)]


COLUMNS = [
    ("n", ROWS + 5, "ignored", "row numbers"),
    ("n", 10**12 - 10 * ROWS, "ignored", "row numbers"),
    ("n", RNG.permutation(3 * SIZE)[:SIZE], "ignored", "row numbers"),
    ("id", ROWS % 80, "ignored", "row numbers"),
    ("t", ROWS / 4, "ignored", "row numbers"),
    ("visitID", RNG.permutation(ROWS**3 + 10**9), "ignored", "ids"),
    ("ref", [f"r-{row}" for row in ROWS], "ignored", "ids"),
    ("Patient No", ROWS // 4, "group", "groups"),
    ("subject", ROWS // 20 * 7 % 12, "group", "groups"),
    ("usage", np.resize(["Train", "dev"], SIZE), "split", "splits"),
    ("usage", np.repeat(["train", "train", "test"], 80), "ignored", "splits"),
    ("split", ROWS % 3, "ignored", "splits"),
    *(
        ("seen", DAYS.strftime(form), "ignored", "dates")
        for form in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d-%b-%y", "%B %d, %Y")
    ),
    ("visit_date", (DAYS - pd.Timestamp("1899-12-30")).days, "ignored", "dates"),
    ("timestamp", (DAYS - pd.Timestamp("1970-01-01")).total_seconds() + 0.5, "ignored", "dates"),
    ("day", DAYS.day, "feature", "number"),
    ("band", [f"{age // 5 * 5}-{age // 5 * 5 + 4}" for age in SCORES], "feature", "category (16)"),
    ("remark", TEXTS, "ignored", "free text"),
    ("blank", None, "ignored", "empty"),
    ("ward_id", ROWS % 4, "feature", "category (4)"),
    ("area", np.resize(["01", "02", "13"], SIZE), "feature", "category (3)"),
    ("sex", np.resize(["Male", "male ", "F"], SIZE), "feature", "category (2)"),
    ("gene", np.resize(["AA", "Aa", "aa"], SIZE), "feature", "category (3)"),
    ("smoker", np.resize(["yes", "no", "?"], SIZE), "feature", "category (2), 80 gaps"),
    ("result", np.resize(["+", "-"], SIZE), "feature", "category (2)"),
    ("net", np.resize(["3G", "4G", "LTE"], SIZE), "feature", "category (3)"),
    ("index", NOISE[0] / 7, "feature", "number"),
    ("index", ROWS % 11, "feature", "number"),
    ("patient_age", np.sort(SCORES), "feature", "number"),
    ("income", np.sort(RNG.choice(10**6, SIZE, replace=False)), "feature", "number"),
    ("group", np.resize(["treated", "control"], SIZE), "feature", "category (2)"),
]


@pytest.mark.parametrize(("name", "cells", "role", "kind"), COLUMNS, ids=[c[0] for c in COLUMNS])
def test_a_column_gets_its_role_and_the_options_then_give_the_same(
    saved, frame, name, cells, role, kind
):
    data = open_dataset(source := saved(frame.assign(**{name: cells})))
    assert decision(data, name) == (role, kind)
    assert role in ("feature", "split") or any(name in note for note in data.notes)
    again = open_dataset(source, data.options)
    assert (again.fingerprint(), again.notes) == (data.fingerprint(), data.notes)
    assert again.options == data.options


def test_what_the_user_states_wins(opened, frame):
    frame = frame.assign(
        record=ROWS,
        patient=ROWS // 4,
        zip=ROWS % 5,
        day=DAYS,
        score=np.where(ROWS % 9, SCORES, -999),
    )
    stated = ("record", "zip", "day")
    data = opened(frame, feature_columns=stated, group_column="None", missing=())
    assert (data.group, data.categories, cells_of(data, "score").min()) == (None, {}, -999)
    assert cells_of(data, "record").tolist() == ROWS.tolist()
    assert cells_of(data, "day").tolist() == (DAYS - pd.Timestamp("1970-01-01")).days.tolist()
    literal = opened(frame.assign(sex=np.resize(["F", "f", "m"], SIZE)), infer=False)
    assert [role for _, role, _ in literal.roles].count("feature") == 9
    assert (literal.categories["sex"], literal.notes) == (("F", "f", "m"), ())


def test_the_coarsest_group_is_chosen_even_if_it_is_ignored(opened, frame):
    frame = frame.assign(slide=ROWS // 2, patient=ROWS // 4)
    assert opened(frame, ignore_columns=("patient",)).group.tolist() == (ROWS // 4).tolist()
    data = opened(frame, group_column="slide")
    assert (data.group.tolist(), data.x.shape[1]) == ((ROWS // 2).tolist(), 3)


def test_a_few_rows_without_a_group_stand_alone(opened, frame):
    data = opened(frame.assign(patient=[None, None, *(f"p{row // 4}" for row in ROWS[2:])]))
    assert np.bincount(data.group)[data.group[:4]].tolist() == [1, 1, 2, 2]


def test_domains_that_are_sessions_of_one_subject_are_refused(opened, frame):
    frame = frame.assign(domain=ROWS // 10)
    assert opened(frame.assign(subject=ROWS // 10)).group is None
    with pytest.raises(InputError, match="subject"):
        opened(frame.assign(subject=ROWS // 20))


@pytest.mark.parametrize("code", ["-9999", "-99", "9999", "999.9", "-999.00", "?", "unknown"])
def test_a_code_for_a_gap_is_a_gap(opened, frame, code):
    data = opened(frame.assign(score=np.where(ROWS % 9, SCORES.astype(str), code)))
    np.testing.assert_array_equal(cells_of(data, "score"), np.where(ROWS % 9, SCORES, np.nan))
    assert "score" in data.notes[0]


def test_the_same_number_is_a_gap_in_one_column_and_a_value_in_another(opened, frame):
    prices = np.where(ROWS % 9, 7 * SCORES, 999)
    data = opened(frame.assign(score=np.where(ROWS % 9, SCORES, 999), price=prices))
    assert (data.options.missing, np.isnan(cells_of(data, "score")).sum()) == (("score=999",), 27)
    assert cells_of(data, "price").tolist() == prices.tolist()


@pytest.mark.parametrize("form", ["{} mg", "{}mg/dL", "${}", "{} €", "{}%", "{} °C", "{} m²"])
def test_one_unit_is_read_and_a_second_is_refused(opened, frame, form):
    cells = [form.format(value) for value in NOISE[0]]
    assert (
        cells_of(opened(frame.assign(dose=cells)), "dose").tolist() == np.float32(NOISE[0]).tolist()
    )
    for odd in ("3 kg", "0.05"):
        with pytest.raises(InputError, match=f"line 2, column dose: '{odd}'"):
            opened(frame.assign(dose=[odd, *cells[1:]]))


@pytest.mark.parametrize("form", ["({}.5)", "(${})", "{}.5-", '="{}.5"', "1,23,{:03}", "wide"])
@pytest.mark.parametrize("values", [SCORES, RNG.permutation(999)[:SIZE]], ids=["recur", "differ"])
def test_numbers_that_are_not_read_become_neither_categories_nor_ids(opened, frame, form, values):
    wide = str.maketrans("0123456789", "０１２３４５６７８９")
    cells = [str(v).translate(wide) if form == "wide" else form.format(v) for v in values]
    with pytest.raises(InputError, match="line 2, column balance"):
        opened(frame.assign(balance=cells))
    stated = opened(frame.assign(balance=cells), categorical_columns=("balance",))
    assert len(stated.categories["balance"]) == len(set(cells))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("odd", [np.inf, -np.inf, 1e39, -1e308])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_number_past_32_bits_is_refused_without_a_word_from_numpy(opened, frame, odd, name):
    for cells in (NOISE[0], SCORES):
        with pytest.raises(InputError, match="column score"):
            opened(frame.assign(score=np.where(ROWS == 3, odd, cells)), name)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_vast_numbers_and_tiny_tables_draw_no_word_from_numpy(opened, frame):
    vast = np.resize([3e38, -3e38, 999], SIZE).astype(np.float32)
    for cells in (vast, np.resize(np.float32([3e38, 1, 999]), SIZE)):
        assert cells_of(open_dataset(frame.assign(score=cells)), "score").tolist() == [*cells]
    with pytest.raises(InputError, match="two domains"):
        opened(frame[:1])


def test_a_kind_that_the_source_states_is_kept(opened, frame):
    frame = frame.assign(area=pd.Categorical(SCORES % 4), block=(SCORES % 3).astype(str), day=DAYS)
    for data in (opened(frame, "t.parquet"), open_dataset(frame)):
        assert data.categories == {"area": tuple("0123"), "block": tuple("012")}
        assert decision(data, "day") == ("ignored", "dates")


def test_free_text_is_used_alone_beside_few_features(opened, frame):
    data = opened(frame.drop(columns="w").assign(title=TEXTS, body=TEXTS[::-1]))
    assert (data.texts[0], "u, v" in data.notes[0]) == (f"{TEXTS[0]}\n{TEXTS[-1]}", True)


@pytest.mark.parametrize(("suffix", "pattern"), [(".png", "img/{id}"), ("", "img/{id}.png")])
def test_the_folder_of_bare_file_names_is_found(opened, tmp_path, suffix, pattern):
    (tmp_path / "img").mkdir()
    for row in range(12):
        Image.new("L", (4, 4), row).save(tmp_path / f"img/I{row}.png")
    names, rows = [f"I{row}{suffix}" for row in range(12)], ROWS[:12]
    frame = pd.DataFrame({"id": names, "label": rows % 2, "domain": rows // 6})
    data = opened(frame, image_column="id")
    assert (data.options.image_path, len(data.files)) == (pattern, 12)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (NOISE[0], "amount"),
        (SCORES, "amount"),
        ([f"${score}.50" for score in SCORES], "amount"),
        (np.resize(["a", "b", "a;b"], SIZE), "lists"),
        (np.resize(["['a']", "['b']", "['a', 'b']"], SIZE), "lists"),
        (np.resize(["1", "2", "3", "1 2", "2 3", "1 3"], SIZE), "lists"),
        (np.resize([0, 1, -999], SIZE), "missing"),
        (ROWS % 5 / 2, None),
        (ROWS % 40, None),
        (np.resize(["NA", "EU", "AS"], SIZE), None),
        (np.resize(["None", "mild", "very mild"], SIZE), None),
        (np.resize(["red, big", "red, small", "blue, big"], SIZE), None),
    ],
)
def test_labels_that_are_no_classes_are_refused(opened, frame, labels, cause):
    if cause:
        with pytest.raises(InputError, match=cause):
            opened(frame.assign(label=labels))
    stated = {"categorical_columns": ("label",)} if cause else {}
    assert len(opened(frame.assign(label=labels), **stated).classes) == len(set(labels))


def test_every_kind_of_source_gives_the_same_data(frame, tmp_path):
    expected = open_dataset(frame).fingerprint()
    frame.to_json(tmp_path / "t.jsonl.gz", orient="records", lines=True)
    frame.to_parquet(tmp_path / "parts", partition_cols=["domain"])
    (tmp_path / "each").mkdir()
    for name, part in frame.groupby("domain"):
        columns = ["u", "v", "w", "label"][:: 1 if name == "a" else -1]
        part[columns].to_csv(tmp_path / f"each/{name}.csv", sep=";" if name == "b" else ",")
    for source in tmp_path.iterdir():
        assert open_dataset(str(source)).fingerprint() == expected, source
    features = frame[["u", "v", "w"]]
    for x in (features, features.to_numpy()):
        assert make_dataset(x, frame.label, frame.domain).fingerprint() == expected


def test_data_in_memory_may_have_one_domain_and_a_feature_called_label(frame):
    data = make_dataset(frame[["u", "label"]].assign(id=ROWS), list("xy") * (SIZE // 2))
    assert (len(data.domains), data.classes, dict(data.columns)) == (
        1,
        ("x", "y"),
        {"u": 1, "label": 1},
    )
    with pytest.raises(InputError, match="240 rows"):
        make_dataset(frame, [0, 1])


def test_a_fault_in_a_folder_or_in_json_lines_is_placed(frame, tmp_path):
    lines = [json.dumps(row) for row in frame.to_dict("records")]
    (path := tmp_path / "t.jsonl").write_text("\n".join([lines[0], "", "[1]", *lines[1:]]))
    with pytest.raises(InputError, match="line 3"):
        open_dataset(str(path))
    (folder := tmp_path / "each").mkdir()
    frame.to_csv(folder / "a.csv", index=False)
    frame.assign(u=["high", *NOISE[0][1:]]).to_csv(folder / "b.csv", index=False)
    with pytest.raises(InputError, match=r"b\.csv, line 2, column u"):
        open_dataset(str(folder))
    frame.drop(columns="v").to_csv(folder / "b.csv", index=False)
    with pytest.raises(InputError, match=r"b\.csv differ in the columns v"):
        open_dataset(str(folder))


def test_real_tables_get_their_roles(shared):
    options = DataOptions(label_column="readmitted", domain_column="admission_source_id")
    found = open_dataset(str(shared / "data/diabetes-130.csv.gz"), options).options
    assert (found.group_column, found.ignore_columns) == ("patient_nbr", ("encounter_id",))
    codes = "admission_type_id", "discharge_disposition_id", "diag_1", "diag_2", "diag_3"
    assert (found.categorical_columns, found.missing) == (codes, ("?",))
