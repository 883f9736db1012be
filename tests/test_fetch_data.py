"""The scripts behind `make data`, against a server on this machine."""

import csv
import hashlib
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from support.processes import ROOT, python

SCRIPTS = ROOT / "scripts"
CONTENT = b"a model"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def write_table(path, *rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


def read_table(name):
    with open(SCRIPTS / name, newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


class Handler(BaseHTTPRequestHandler):
    """Gives CONTENT, unless the file's name asks for a fault."""

    def do_GET(self):
        self.server.requests.append(self.path)
        name = self.path.rpartition("/")[2]
        if name == "silent":
            self.server.test_is_over.wait()
        elif name == "gone":
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write({"cut": CONTENT[:3], "changed": CONTENT.upper()}.get(name, CONTENT))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.test_is_over = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.test_is_over.set()
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def fetch(server, folder, tmp_path):
    """Fetches files of these names into the folder that the environment names."""

    def fetch(*names, timeout=60):
        table = write_table(
            tmp_path / "table.tsv",
            ("file", "repository", "commit", "path", "sha256"),
            *((f"models/{name}", "a/b", "c0ffee", f"in/{name}", sha256(CONTENT)) for name in names),
        )
        address = f"http://127.0.0.1:{server.server_port}"
        flags = "--table", table, "--server", address, "--timeout", timeout
        env = {"TFLITE_CY_TEST_DATA": str(folder), "no_proxy": "127.0.0.1"}
        return python(SCRIPTS / "fetch_data.py", *flags, env=env)

    return fetch


def test_a_file_is_fetched_by_its_commit_and_only_once(fetch, server, folder):
    for _ in range(2):
        done = fetch("my model")
        assert (done.returncode, done.stderr) == (0, "")
    assert server.requests == ["/a/b/c0ffee/in/my%20model"]
    assert (folder / "models" / "my model").read_bytes() == CONTENT
    assert files_in(folder) == ["my model"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("gone", "HTTP 404"), ("cut", "a broken answer"), ("changed", "not saved, since its SHA-256")],
)
def test_a_bad_download_is_named_and_not_saved_and_the_rest_go_on(fetch, folder, name, reason):
    done = fetch(name, "good")
    assert done.returncode == 1
    assert done.stderr.startswith(f"{folder / 'models' / name}: {reason}")
    assert done.stderr.endswith("1 of 2 files could not be fetched.\n")
    assert files_in(folder) == ["good"]


def test_a_silent_server_ends_the_run(fetch, folder):
    done = fetch("silent", "good", timeout=0.2)
    assert done.returncode == 1
    assert re.fullmatch(r".*silent: no answer from .*timed out.*\n", done.stderr)
    assert not folder.exists()


def test_a_file_that_differs_is_left_alone(fetch, server, folder):
    mine = folder / "models" / "good"
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"mine")
    done = fetch("good")
    assert done.returncode == 1 and f"{mine}: it exists with other contents" in done.stderr
    assert (mine.read_bytes(), server.requests) == (b"mine", [])


def test_a_folder_that_cannot_be_made_is_an_error_without_a_traceback(fetch, folder):
    folder.write_bytes(b"a file is in the way")
    done = fetch("good")
    assert done.returncode == 1 and done.stderr.startswith(f"{folder / 'models' / 'good'}: ")


def test_an_array_is_saved_only_if_it_has_the_expected_pixels(folder, tmp_path):
    folder.mkdir()
    Image.new("RGB", (9, 5), (10, 20, 30)).save(folder / "photo.bmp")
    expected = io.BytesIO()
    np.save(expected, np.full((1, 4, 4, 3), (10, 20, 30), np.uint8))
    checksum = sha256(expected.getvalue())
    table = write_table(
        tmp_path / "table.tsv",
        ("file", "photo", "size", "sha256"),
        ("differs.npy", "photo.bmp", "3", checksum),
        ("no_photo.npy", "absent.bmp", "4", checksum),
        ("right.npy", "photo.bmp", "4", checksum),
    )
    done = python(SCRIPTS / "resize_inputs.py", folder, "--table", table)
    assert done.returncode == 1
    assert "differs.npy: not saved" in done.stderr and "absent.bmp" in done.stderr
    assert files_in(folder) == ["photo.bmp", "right.npy"]
    assert (folder / "right.npy").read_bytes() == expected.getvalue()


def test_the_tables_pin_every_file():
    fetched, resized = read_table("public_data.tsv"), read_table("resized_inputs.tsv")
    assert fetched and resized
    for row in fetched:
        assert re.fullmatch("[0-9a-f]{40}", row["commit"]) and row["licence"], row["file"]
    for row in fetched + resized:
        assert re.fullmatch("[0-9a-f]{64}", row["sha256"]), row["file"]
    assert {row["photo"] for row in resized} <= {row["file"] for row in fetched}


def test_the_tables_give_the_models_and_inputs_that_the_tests_use(shared):
    rows = read_table("public_data.tsv") + read_table("resized_inputs.tsv")
    listed = {row["file"]: row["sha256"] for row in rows}
    for folder in ("models", "speed", "inputs"):
        for path in (shared / folder).iterdir():
            if path.suffix != ".tsv":
                assert listed.get(f"{folder}/{path.name}") == sha256(path.read_bytes()), path
