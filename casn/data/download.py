"""`casn data download`: the public data sets, put in place whole or not at all."""

import logging
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pooch  # type: ignore[import-untyped]
import requests

from casn.data.builtin.mnist import default_folder
from casn.data.images.decode import SUFFIXES
from casn.data.open import examine_dataset
from casn.data.options import DataOptions
from casn.data.problems import Findings
from casn.data.tables.examples import read_names
from casn.data.tables.images import split_image_cell
from casn.data.tables.parquet import read_parquet
from casn.errors import InputError, first_line, suggest
from casn.files import PARTIAL_SUFFIX

PACS_HOME = (
    "https://huggingface.co/datasets/flwrlabs/pacs/resolve/"
    "394113073258ead631f617d2e13bb377c0715c4b/data"
)
PACS_FILE = "train-00000-of-00001.parquet"
PACS_CHECKSUM = "sha256:4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"
PACS_SIZES = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
MNIST_HOME = "https://ossci-datasets.s3.amazonaws.com/mnist"
MNIST_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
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
    for name, checksum in MNIST_CHECKSUMS.items():
        _fetch(name, checksum, MNIST_HOME, mirror, folder)
    log.info("%s holds MNIST.", folder)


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
    target.parent.mkdir(parents=True, exist_ok=True)
    # On the target's disk, so that one rename puts the result in place.
    with TemporaryDirectory(PARTIAL_SUFFIX, ".", target.parent) as scratch:
        _fetch(PACS_FILE, PACS_CHECKSUM, PACS_HOME, mirror, Path(scratch))
        log.info("Unpacking it to %s.", folder)
        _unpack(Path(scratch, PACS_FILE), Path(scratch, "images"))
        Path(scratch, "images").replace(target)


def _fetch(name: str, checksum: str, home: str, mirror: str | None, folder: Path) -> None:
    """Unless the folder has a good copy. A fault of our own disk stays an OSError."""
    source = mirror or home
    pooch.get_logger().setLevel(logging.WARNING)  # It would name our temporary folder.
    try:
        pooch.retrieve(f"{source.rstrip('/')}/{name}", checksum, name, folder, downloader=_transfer)
    except (requests.RequestException, ValueError) as error:
        raise InputError(
            f"{name} could not be fetched from {source} ({_first_cause(error)}). Try again, or set "
            f"https_proxy if you are behind a proxy. Or fetch {home}/{name} on "
            "another machine, and give the folder that holds it with --mirror."
        ) from error


def _transfer(source: str, path: str, _: object) -> None:
    """A downloader for pooch, which has none for a folder."""
    log.info("Fetching %s.", Path(source).name)
    Path(path).unlink()  # pooch made it private, but a data folder may be shared.
    if source.lower().startswith(("http://", "https://")):
        download = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=1 << 16, timeout=30)
        download(source, path, None)
        return
    address = source.lower().startswith("file://")
    file = Path(url2pathname(urlsplit(source).path) if address else source).expanduser()
    if not os.access(file, os.R_OK):
        raise ValueError("it is no http address, nor a folder where that file can be read")
    shutil.copyfile(file, path)


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__context__) if error.__context__ else first_line(error)


def _unpack(path: Path, root: Path) -> None:
    """From a table of images to domain/class/file."""
    table, findings = read_parquet(path), Findings()
    domains, homes = read_names(table, table.need("domain", ""), "domain", None, findings)
    labels, y = read_names(table, table.need("label", ""), "label", None, findings)
    findings.deliver()
    uses: Counter[str] = Counter()
    for row, cell in enumerate(table.values(table.need("image", ""))):
        content, name = split_image_cell(cell)
        if not content:
            raise InputError(f"{path.name} has no image in {table.places[row]}.")
        given = PurePosixPath((name or f"{row:05}").replace("\\", "/"))
        suffix = given.suffix if given.suffix.lower() in SUFFIXES else _suffix(content)
        file = (
            root / _safe(domains[homes[row]]) / _safe(labels[y[row]]) / (_safe(given.stem) + suffix)
        )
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
