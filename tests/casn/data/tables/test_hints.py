"""The warnings about columns and labels, and the settings that are suggested for them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from casn.data.advice import suggest_options
from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

ROWS = np.arange(60)
IGNORED = {"ignore_columns": ("NAME",)}
TEXTS = [f"this is review number {row}" for row in ROWS]


@pytest.mark.parametrize(
    ("name", "cells", "warning", "expected"),
    [
        ("n", ROWS + 5, "seems to number the rows", IGNORED),
        ("visitID", ROWS**2 + 10**9, "seems to number the rows", IGNORED),
        ("ref", [f"r-{row}" for row in ROWS], "seems to number the rows", IGNORED),
        ("Patient No", ROWS // 3, "looks like a group", {"group_column": "NAME"}),
        ("subject", ROWS % 20, "looks like a group", IGNORED),  # Each is in every domain.
        ("usage", np.resize(["Train", "dev"], 60), "looks like a split", {"split_column": "NAME"}),
        ("usage", np.repeat(["train", "train", "test"], 20), "looks like a split", IGNORED),
        ("split", ROWS % 3, "with `data.split_values`", IGNORED),
        ("ward_id", ROWS % 4, "seems to hold codes", {"categorical_columns": ("NAME",)}),
        ("seen", [f"2020-01-{row % 28 + 1}" for row in ROWS], "dates or times", IGNORED),
        ("dose", [f"{row % 20} mg" for row in ROWS], "If they are codes and not amounts", {}),
        (
            "quote",
            [f"${row}.30" for row in ROWS],
            "or name the column in `data.ignore_columns`",
            {},
        ),
        ("town", [f"t{row // 2}" for row in ROWS], "so many categories", {}),
        ("remark", TEXTS, "free text", IGNORED),
        ("sex", np.resize(["Male", "male", "F"], 60), "'Male' and 'male'", {}),
        ("smoker", np.resize(["yes", "no", "?"], 60), "", {"missing": ("?",)}),
        ("blank", None, "has no value in blank", IGNORED),
        ("patient_age", ROWS // 2, "", {}),
        ("group", np.resize(["treated", "control"], 60), "", {}),
        ("education_num", ROWS % 16, "", {}),
        ("set", ROWS**2 / 7, "", {}),
    ],
)
def test_a_column_gets_its_warning_and_setting(
    saved, patients, caplog, name, cells, warning, expected
):
    source = saved(patients.assign(**{name: cells}))
    open_dataset(source)
    assert len(caplog.messages) == bool(warning)
    assert warning in caplog.text
    options, reasons = suggest_options(source, DataOptions())
    named = {key: {"NAME": name, ("NAME",): (name,)}.get(one, one) for key, one in expected.items()}
    assert (options, set(reasons)) == (DataOptions(**named), set(expected))


@pytest.mark.parametrize(
    "options", [{}, {"ignore_columns": ("split",)}, {"text_column": "pain"}], ids=str
)
def test_splits_that_are_not_used_are_noted(opened, patients, caplog, options):
    frame = patients.assign(split=np.resize(["train", "test"], 60))
    assert opened(frame, split_column="split").notes == ()
    assert not caplog.text
    assert opened(frame, **options).notes == (
        "the table's own splits in the column split were not used",
    )
    assert "name it in `data.split_column`" in caplog.text


def test_the_coarsest_group_is_chosen_and_the_users_choice_stands(saved, patients):
    source = saved(patients.assign(slide=ROWS // 2, patient=ROWS // 4))
    for given, group, other in ((None, "patient", "slide"), ("slide", "slide", "patient")):
        options, _ = suggest_options(source, DataOptions(group_column=given))
        assert options == DataOptions(group_column=group, ignore_columns=(other,))
    assert list(open_dataset(source, options).roles) == [
        ("age", "feature", "number"),
        ("pain", "feature", "category (3)"),
        ("vessels", "feature", "number, 15 gaps"),
        ("label", "label", ""),
        ("domain", "domain", ""),
        ("slide", "group", ""),
        ("patient", "ignored", ""),
    ]
    assert list(open_dataset("synthetic").roles) == []


def test_texts_alone_need_their_setting(saved, patients):
    source = saved(patients[["label", "domain"]].assign(review=TEXTS))
    with pytest.raises(InputError, match=r"review seems to hold free text.*`data.text_column`"):
        open_dataset(source)
    assert suggest_options(source, DataOptions())[0] == DataOptions(text_column="review")


@pytest.mark.parametrize(("suffix", "pattern"), [(".png", "img/{id}"), ("", "img/{id}.png")])
def test_the_folder_of_bare_file_names_is_found(saved, tmp_path, suffix, pattern):
    (tmp_path / "img").mkdir()
    for row in range(12):
        Image.new("L", (4, 4), row).save(tmp_path / f"img/I{row}.png")
    names, rows = [f"I{row}{suffix}" for row in range(12)], ROWS[:12]
    source = saved(pd.DataFrame({"id": names, "label": rows % 2, "domain": rows // 6}))
    with pytest.raises(InputError, match=f"looked for at {tmp_path}/I0.*seems to be {pattern}"):
        open_dataset(source, DataOptions(image_column="id"))
    options, _ = suggest_options(source, DataOptions(image_column="id"))
    assert (options.image_path, len(open_dataset(source, options).files)) == (pattern, 12)


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (ROWS % 5 / 2, "5 classes that look like measurements"),
        (ROWS % 30 + 40, "30 classes that look like measurements"),
        (ROWS % 3 - 1, "the class -1, which looks like a mark for unlabelled"),
        (np.where(ROWS % 20, "usual", "odd"), "\n  odd has 3 examples"),
        (ROWS % 2 * 2 - 1, ""),
        (ROWS % 10, ""),
    ],
)
def test_doubtful_labels_draw_a_warning(opened, patients, caplog, labels, warning):
    opened(patients.assign(label=labels))
    assert warning in caplog.text
    assert bool(caplog.text) == bool(warning)


@pytest.mark.parametrize(
    ("name", "label", "domain", "expected"),
    [
        ("heart.csv", "disease", "hospital", {"ignore_columns": {"id"}}),
        ("sentences.csv", "label", "site", {"text_column": "text"}),
        pytest.param(
            "diabetes-130.csv.gz",
            "readmitted",
            "admission_source_id",
            {
                "ignore_columns": {"encounter_id"},
                "group_column": "patient_nbr",
                "missing": {"?"},
                "min_domain_size": 100,
                "categorical_columns": {"admission_type_id", "discharge_disposition_id"}
                | {"diag_1", "diag_2", "diag_3"},
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_real_tables_get_their_settings(shared, name, label, domain, expected):
    given = DataOptions(label_column=label, domain_column=domain)
    options, reasons = suggest_options(str(shared / "data" / name), given)
    found = {key: getattr(options, key) for key in reasons}
    assert {k: set(v) if isinstance(v, tuple) else v for k, v in found.items()} == expected


def test_many_tiny_domains_do_not_hide_a_group(saved, patients):
    domain = np.where(ROWS < 50, ROWS // 25, ROWS)
    source = saved(patients.assign(domain=domain, patient=ROWS // 2))
    assert suggest_options(source, DataOptions())[0].group_column == "patient"
