import pytest

from casn.data.sources import open_dataset
from casn.errors import InputError


def test_a_missing_dataset_lists_the_built_in_names(tmp_path):
    with pytest.raises(InputError, match=r"digits does not exist.*\(rotated-digits\)"):
        open_dataset(str(tmp_path / "digits"))


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "pacs.zip").touch()
    with pytest.raises(InputError, match=r"pacs\.zip is neither a folder nor a \.npz table"):
        open_dataset(str(tmp_path / "pacs.zip"))
