"""Our packages `tune` and `analysis` have names that a user's own files may have too."""

import importlib.util
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def check_visible(*packages: str) -> None:
    """Raise an ImportError that names the file which hides one of our packages."""
    for package in packages:
        found = importlib.util.find_spec(package)
        if found is None:
            continue
        origin = found.origin or next(iter(found.submodule_search_locations or ()), "")
        if Path(origin).resolve() != ROOT / package / "__init__.py":
            raise ImportError(
                f"{origin} hides CaSN's own package {package!r}. "
                "Rename it, or use the `casn` command, which is not affected."
            )
