"""Against a loopback server, with small stand-ins for the published files."""

import hashlib
import io
import json
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from casn.data import download

PACS = download.PACS_FILE
MNIST = list(download.MNIST_CHECKSUMS)
NAMES = ["pic_1.png", "PIC_1.png", "../../up.png", "C:\\my pics\\.a b?.PNG", None, "x.txt"]


def png(shade):
    buffer = io.BytesIO()
    Image.new("L", (2, 2), shade).save(buffer, "png")
    return buffer.getvalue()


def small_pacs():
    columns = {
        "image": [{"bytes": png(i), "path": name} for i, name in enumerate(NAMES * 2)],
        "domain": ["photo"] * 6 + ["../sketch"] * 6,
        "label": [0, 0, 0, 0, 1, 1] * 2,
    }
    features = {"label": {"names": ["dog", "house"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), buffer)
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It stands in for both homes. A file that is None stalls after its first bytes."""
    files = {PACS: small_pacs()} | {name: name.encode() * 9 for name in MNIST}
    state = SimpleNamespace(files=files, asked=[], stalled=threading.Event())
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/files/")
            state.asked.append(name)
            if name not in files:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(files[name] or bytes(100_000))
            if files[name] is None:
                state.stalled.set()
                finished.wait(60)

        def log_message(self, *arguments):
            pass

    def checksum(name, algorithm):
        return f"{algorithm}:{hashlib.new(algorithm, files[name]).hexdigest()}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        state.url = f"http://127.0.0.1:{http.server_port}/files"
        monkeypatch.setattr(download, "PACS_HOME", state.url)
        monkeypatch.setattr(download, "MNIST_HOME", state.url)
        monkeypatch.setattr(download, "PACS_CHECKSUM", checksum(PACS, "sha256"))
        monkeypatch.setattr(download, "PACS_SIZES", {"_sketch": 6, "photo": 6})
        monkeypatch.setattr(
            download, "MNIST_CHECKSUMS", {one: checksum(one, "md5") for one in MNIST}
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CASN_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield state
        finished.set()
        http.shutdown()


def files_under(folder):
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()
    )


def test_pacs_is_unpacked_under_safe_names_and_fetched_once(cli, server, tmp_path):
    result = cli("data", "download", "PACS")
    assert (result.status, result.out) == (0, "data/PACS\n")
    names = ["dog/PIC_1~2.png", "dog/a_b_.PNG", "dog/pic_1.png", "dog/up.png"]
    names += ["house/{:05}.png", "house/x.png"]
    assert files_under(tmp_path) == [
        f"data/PACS/{domain}/{name.format(row)}"
        for domain, row in (("_sketch", 10), ("photo", 4))
        for name in names
    ]
    assert (tmp_path / "data/PACS/photo/dog/up.png").read_bytes() == png(2)
    again = cli("data", "download", "pacs")
    assert (again.status, again.out, server.asked) == (0, "data/PACS\n", [PACS])


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_text("x")])
def test_a_folder_with_other_content_is_never_overwritten(cli, server, tmp_path, harm):
    (tmp_path / "mine").mkdir()
    assert cli("data", "download", "pacs", "--to", "mine").status == 0
    harm(tmp_path / "mine/photo/dog/up.png")
    before = files_under(tmp_path / "mine")
    result = cli("data", "download", "pacs", "--to", "mine")
    assert (result.status, server.asked, files_under(tmp_path / "mine")) == (2, [PACS], before)
    assert "mine" in result.err


def test_mnist_goes_to_the_cache_and_only_bad_files_are_fetched_again(cli, server, tmp_path):
    folder = tmp_path / "cache/datasets/mnist"
    assert cli("data", "download", "mnist").out == f"{folder}\n"
    (folder / MNIST[2]).write_bytes(server.files[MNIST[2]].upper())
    assert cli("data", "download", "mnist").status == 0
    assert server.asked == [*MNIST, MNIST[2]]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        name: server.files[name] for name in MNIST
    }


def test_a_download_is_as_readable_to_others_as_any_new_file(cli, server, tmp_path):
    assert cli("data", "download", "mnist", "--to", "team").status == 0
    (tmp_path / "new").touch()
    assert (tmp_path / "team" / MNIST[0]).stat().st_mode == (tmp_path / "new").stat().st_mode


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda files: files.pop(PACS), "(404"),
        (lambda files: files.update({PACS: files[PACS][::-1]}), "SHA256"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(cli, server, tmp_path, change, cause):
    change(server.files)
    result = cli("data", "download", "pacs")
    assert (result.status, list((tmp_path / "data").iterdir())) == (2, [])
    assert cause in result.err
    assert f"{server.url}/{PACS}" in result.err
    assert "--mirror" in result.err


def test_without_a_connection_the_advice_is_a_folder_as_mirror(cli, server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{closed.getsockname()[1]}"
        result = cli("data", "download", "pacs", "--mirror", mirror)
    assert result.status == 2
    assert "refused" in result.err
    (tmp_path / "usb stick").mkdir()
    empty = cli("data", "download", "pacs", "--mirror", "usb stick")
    assert (empty.status, "usb stick" in empty.err) == (2, True)
    (tmp_path / "usb stick" / PACS).write_bytes(server.files[PACS])
    assert cli("data", "download", "pacs", "--mirror", "usb stick").status == 0
    address = (tmp_path / "usb stick").as_uri()
    assert cli("data", "download", "pacs", "--to", "again", "--mirror", address).status == 0
    assert (len(files_under(tmp_path / "data/PACS")), server.asked) == (12, [])


@pytest.mark.parametrize(("name", "number"), [("pacs", signal.SIGINT), ("mnist", signal.SIGTERM)])
def test_an_interrupt_leaves_no_half_file(server, tmp_path, name, number):
    server.files.update(dict.fromkeys(server.files))
    code = "from casn.data.cli import app; app()"
    command = [sys.executable, "-c", code, "download", name, "--to", "to", "--mirror", server.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert server.stalled.wait(60)
        assert files_under(tmp_path)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 128 + number
    assert [path.name for path in tmp_path.rglob("*")] in ([], ["to"])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["vlcs"], "data/VLCS"),
        (["pac"], "pacs"),
        (["mnist", "--mirror", "nowhere"], "nowhere"),
        (["pacs", "--to", "file/PACS"], "--to"),
    ],
)
def test_what_cannot_be_fetched_is_explained(cli, server, tmp_path, arguments, named):
    (tmp_path / "file").touch()
    result = cli("data", "download", *arguments)
    assert (result.status, server.asked) == (2, [])
    assert named in result.err
