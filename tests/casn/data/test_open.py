import pytest

from casn.data.open import open_dataset
from casn.data.options import DataOptions
from casn.errors import InputError


def test_a_missing_dataset_lists_the_built_in_names(tmp_path):
    with pytest.raises(InputError, match=r"digits does not exist.*rotated-digits"):
        open_dataset(str(tmp_path / "digits"))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("pacs.zip", "Unpack it"),
        ("t.txt", "a line `path label`"),
        ("t.ods", "as CSV"),
        ("t.json", "JSON Lines"),
        ("t.yaml", "casn sweep SPEC --dry-run"),
        ("t.pkl", "Nothing is unpickled"),
    ],
)
def test_a_file_of_another_kind_is_refused(tmp_path, name, advice):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=f"{name} is neither a folder nor a table .*{advice}"):
        open_dataset(str(tmp_path / name))


def test_a_tables_setting_is_not_ignored_for_other_data(image_root):
    with pytest.raises(InputError, match=r"`data.label_column` is for \.csv"):
        open_dataset(str(image_root), DataOptions(label_column="class"))
