"""`casn data download`: the public data sets, put in place whole or not at all."""

import hashlib
import logging
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests

from casn.data.builtin.mnist import default_folder
from casn.data.images.decode import SUFFIXES
from casn.data.open import examine_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings
from casn.data.tables.columns import assign_roles
from casn.data.tables.images import split_image_cell
from casn.data.tables.parquet import ParquetTable
from casn.data.tables.reader import read_names
from casn.errors import InputError, first_line, suggest
from casn.files import PARTIAL_SUFFIX


@dataclass(frozen=True)
class PublishedFile:
    name: str
    size: int
    algorithm: str
    checksum: str

    def is_at(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        digest = hashlib.new(self.algorithm, path.read_bytes(), usedforsecurity=False)
        return digest.hexdigest() == self.checksum


PACS_HOME = (
    "https://huggingface.co/datasets/flwrlabs/pacs/resolve/"
    "394113073258ead631f617d2e13bb377c0715c4b/data"
)
PACS_FILE = PublishedFile(
    "train-00000-of-00001.parquet",
    191_395_900,
    "sha256",
    "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
)
PACS_SIZES = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
MNIST_HOME = "https://ossci-datasets.s3.amazonaws.com/mnist"
MNIST_FILES = (
    PublishedFile("train-images-idx3-ubyte.gz", 9912422, "md5", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    PublishedFile("train-labels-idx1-ubyte.gz", 28881, "md5", "d53e105ee54ea40749a09fcbcd1e9432"),
    PublishedFile("t10k-images-idx3-ubyte.gz", 1648877, "md5", "9fb629c4189551a2d022fa330f9573f3"),
    PublishedFile("t10k-labels-idx1-ubyte.gz", 4542, "md5", "ec29112dd5afa0611ce80d1b7f02629c"),
)
"""The address and the checksums are those that torchvision uses."""
VLCS_ADVICE = (
    "We know no public copy of VLCS that can be fetched and verified. Get it as DomainBed "
    "(github.com/facebookresearch/DomainBed, domainbed/scripts/download.py) or Dassl "
    "(github.com/KaiyangZhou/Dassl.pytorch) describes, and unpack it to data/VLCS: both layouts "
    "are read. `casn data check data/VLCS` should then count 1,415 images in Caltech101, 2,656 in "
    "LabelMe, 3,282 in SUN09 and 3,376 in VOC2007."
)
log = logging.getLogger("casn")


def download_dataset(name: str, to: Path | None, mirror: str | None) -> Path:
    """The folder that now holds the data set."""
    kind = name.lower()
    if kind == "vlcs":
        raise InputError(VLCS_ADVICE)
    if kind == "pacs":
        folder, download = to or Path("data", "PACS"), _download_pacs
    elif kind in ("mnist", "colored-mnist", "rotated-mnist"):
        folder, download = to or default_folder(), _download_mnist
    else:
        raise InputError(f"There is no download named {name}. {suggest(name, ['pacs', 'mnist'])}")
    try:
        download(folder, mirror)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written ({error.strerror or error}). Give another with --to."
        ) from error
    return folder


def _download_mnist(folder: Path, mirror: str | None) -> None:
    missing = [file for file in MNIST_FILES if not file.is_at(folder / file.name)]
    if not missing:
        log.info("%s already holds MNIST.", folder)
    for file in missing:
        with _scratch(folder) as scratch:
            _fetch(file, MNIST_HOME, mirror, scratch).replace(folder / file.name)


def _download_pacs(folder: Path, mirror: str | None) -> None:
    if folder.exists() and any(folder.iterdir()):
        findings = Findings()
        data = examine_dataset(str(folder.absolute()), DataOptions(), findings)
        sizes = {name: sum(n.values()) for name, n in data.counts().items()} if data else {}
        if findings.problems or sizes != PACS_SIZES:
            raise InputError(
                f"{folder} is not empty, and holds no whole copy of PACS; `casn data check` shows "
                "what it does hold. Move it away, or give another folder with --to."
            )
        log.info("%s already holds PACS.", folder)
        return
    target = folder.resolve()
    with _scratch(target.parent) as scratch:
        table = _fetch(PACS_FILE, PACS_HOME, mirror, scratch)
        log.info("Unpacking it to %s.", folder)
        _unpack(table, scratch / "images")
        (scratch / "images").replace(target)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """On the target's disk, so that one rename puts the result in place."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(PARTIAL_SUFFIX, ".", parent) as scratch:
        yield Path(scratch)


def _fetch(file: PublishedFile, home: str, mirror: str | None, scratch: Path) -> Path:
    """Into `scratch`, which the caller removes, so that no failure leaves half a file."""
    source, path = mirror or home, scratch / file.name
    log.info("Fetching %s (%s bytes).", file.name, f"{file.size:,}")
    if fault := _transfer(file, source, path):
        raise InputError(
            f"{file.name} could not be fetched from {source} ({fault}). Try again, or set "
            f"https_proxy if you are behind a proxy. Or fetch {home}/{file.name} on "
            "another machine, and give the folder that holds it with --mirror."
        )
    return path


def _transfer(file: PublishedFile, source: str, path: Path) -> str | None:
    """The source's fault, if there is one. A fault of our disk is raised."""
    if source.lower().startswith(("http://", "https://")):
        import pooch  # type: ignore[import-untyped]

        download = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=1 << 16, timeout=30)
        try:
            download(f"{source.rstrip('/')}/{file.name}", path, None)
        except requests.RequestException as error:
            response = error.response
            return _first_cause(error) if response is None else f"HTTP {response.status_code}"
        except ValueError as error:  # The address is malformed.
            return first_line(error)
    else:
        address = source.lower().startswith("file://")
        folder = Path(url2pathname(urlsplit(source).path) if address else source).expanduser()
        if not folder.is_dir():
            raise InputError(f"--mirror {source} is neither a folder nor an http or https address.")
        if not os.access(folder / file.name, os.R_OK):
            return "it has no such file that can be read"
        shutil.copyfile(folder / file.name, path)
    return None if file.is_at(path) else f"its {file.algorithm} checksum is not {file.checksum}"


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__context__) if error.__context__ else first_line(error)


def _unpack(path: Path, root: Path) -> None:
    """From a table of images to domain/class/file."""
    table, findings = ParquetTable(path), Findings()
    roles = assign_roles(table, DataOptions(image_column="image"), findings)
    domains = read_names(table, roles.domain, "domain", findings).to_pylist()
    labels = read_names(table, roles.label, "label", findings).to_pylist()
    findings.deliver()
    assert roles.image is not None
    uses: Counter[str] = Counter()
    for row, cell in enumerate(table.stream(roles.image)):
        content, name = split_image_cell(cell)
        if not content:
            raise InputError(f"{path.name} has no image in {table.place(row)}.")
        given = PurePosixPath((name or f"{row:05}").replace("\\", "/"))
        suffix = given.suffix if given.suffix.lower() in SUFFIXES else _suffix(content)
        file = root / _safe(domains[row]) / _safe(labels[row]) / (_safe(given.stem) + suffix)
        # Some disks ignore case. No safe name has a tilde, so the new name is free.
        uses[str(file).casefold()] += 1
        if (use := uses[str(file).casefold()]) > 1:
            file = file.with_stem(f"{file.stem}~{use}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def _safe(name: str) -> str:
    """One part of a path that is neither hidden nor a way out of its folder."""
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).strip(".")[:100] or "_"


def _suffix(content: bytes) -> str:
    return ".png" if content.startswith(b"\x89PNG") else ".jpg"
