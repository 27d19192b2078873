"""From a spec's `dataset` to the reader for it."""

from pathlib import Path

from casn.data.dataset import FeatureTable, ImageFolder
from casn.data.digits import rotated_digits
from casn.data.folder import read_folder
from casn.data.npz import read_npz
from casn.errors import InputError

BUILT_IN = {"rotated-digits": rotated_digits}


def open_dataset(source: str) -> FeatureTable | ImageFolder:
    """A built-in data set, an image folder or a table, checked."""
    path = Path(source)
    data: FeatureTable | ImageFolder
    if source in BUILT_IN:
        data = BUILT_IN[source]()
    elif path.is_dir():
        data = read_folder(path)
    elif not path.exists():
        raise InputError(
            f"The dataset {source} does not exist. Give an image folder, a .npz table "
            f"or a built-in name ({', '.join(BUILT_IN)})."
        )
    elif path.suffix.lower() == ".npz":
        data = read_npz(path)
    else:
        raise InputError(
            f"The dataset {source} is neither a folder nor a .npz table. "
            "Save a table with numpy.savez(file, x=…, y=…, domain=…)."
        )
    data.check(source)
    return data
