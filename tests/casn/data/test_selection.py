import numpy as np
import pytest

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError

LABELS = ["<30", ">30", "NO"]
SITES = ["b"] * 6 + ["a"] * 2 + ["c"] * 7


@pytest.fixture
def read(tmp_path):
    def save_and_open(labels=LABELS, **options):
        rows = [
            f"{i * i},{labels[i % len(labels)]},{site},p{i // 2}" for i, site in enumerate(SITES)
        ]
        (tmp_path / "t.csv").write_text("\n".join(["f,label,domain,who", *rows]))
        return open_dataset(str(tmp_path / "t.csv"), DataOptions(group_column="who", **options))

    return save_and_open


@pytest.mark.parametrize(
    ("labels", "positive", "classes", "y"),
    [
        (LABELS, ("<30",), ("other", "<30"), [1, 0, 0]),
        (LABELS, (">30", "<30"), ("NO", "<30 or >30"), [1, 1, 0]),
        (["a", "b", "other"], ("other",), ("not other", "other"), [0, 0, 1]),
        (["0.0", "1.0"], ("0",), ("1.0", "0.0"), [1, 0, 1]),
        (["FALSE", "TRUE"], ("True",), ("FALSE", "TRUE"), [0, 1, 0]),
    ],
)
def test_positive_labels_become_class_one(read, labels, positive, classes, y):
    data = read(labels, positive=positive)
    assert (data.classes, data.y[:3].tolist()) == (classes, y)
    assert " against " in data.notes[-1]


def test_small_domains_are_left_out_with_all_that_their_rows_have(read):
    data, kept = read(min_domain_size=6), np.r_[0:6, 8:15]
    assert (data.domains, data.domain.tolist()) == (("b", "c"), [0] * 6 + [1] * 7)
    assert (data.x[:, 0].tolist(), data.y.tolist()) == ((kept**2).tolist(), (kept % 3).tolist())
    assert (data.group.tolist(), data.places[6]) == ((kept // 2).tolist(), "line 10")
    assert "(a) with 2 examples" in data.notes[-1]


def test_a_small_domain_is_only_a_warning_and_a_limit_that_all_meet_changes_nothing(read, caplog):
    assert read(min_domain_size=2).fingerprint() == read().fingerprint()
    assert "the domain a has 2 examples" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": ("<31",)}, "which is no label .* Did you mean <30"),
        ({"positive": tuple(LABELS)}, "lists every label"),
        ({"min_domain_size": 7}, "fewer than two domains. Lower it to 6 or less"),
        ({"splits": "given"}, "Name a table's column in `data.split_column`"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read(**options)


def test_a_class_of_small_domains_alone_goes_with_them(read, caplog):
    data = read([*"xzxzxz", "y", "y", *"xzxzxzx"], min_domain_size=6)
    assert (data.classes, data.y.tolist()) == (("x", "z"), [0, 1] * 6 + [0])
    assert data.notes[-1].endswith("and with them all of y")
    assert "no examples of y" not in caplog.text
    with pytest.raises(InputError, match="at least two classes, but has only x"):
        read([*"xxxxxx", "y", "y", *"xxxxxxx"], min_domain_size=6)
