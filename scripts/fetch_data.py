"""Fetch the public models and inputs that the tests and the benchmarks use.

`public_data.tsv` gives each file's repository, commit, checksum and licence. The files are not
part of this project, and some are under the GPL or the AGPL, so keep them out of the repository.
"""

import argparse
import csv
import hashlib
import os
import sys
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

SCRIPTS = Path(__file__).resolve().parent
DEFAULT_FOLDER = Path(os.environ.get("TFLITE_CY_TEST_DATA", SCRIPTS.parents[1] / "shared"))


class FileError(Exception):
    """One file cannot be had. The others still may."""


class ServerError(Exception):
    """The server does not answer, so every other file would only wait for it too."""


def read_table(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def download(url: str, timeout: float) -> bytes:
    try:
        with urlopen(url, timeout=timeout) as response:
            content: bytes = response.read()
    except HTTPError as error:
        raise FileError(f"HTTP {error.code} from {url}") from None
    except HTTPException as error:
        raise FileError(f"a broken answer from {url}: {error!r}") from None
    except OSError as error:
        raise ServerError(f"no answer from {url}: {error}") from None
    return content


def write_whole(target: Path, content: bytes) -> None:
    """Write under another name and then rename, so that no one finds half a file."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def provide(target: Path, sha256: str, get_content: Callable[[], bytes]) -> bool:
    """Make `target` if it is missing. Give whether it is right now, and print why if not."""
    try:
        if target.exists():
            if hashlib.sha256(target.read_bytes()).hexdigest() != sha256:
                raise FileError("it exists with other contents. Move it away, and try again")
            return True
        content = get_content()
        if (found := hashlib.sha256(content).hexdigest()) != sha256:
            raise FileError(f"not saved, since its SHA-256 is {found} and should be {sha256}")
        write_whole(target, content)
    except (FileError, OSError) as error:
        print(f"{target}: {error}", file=sys.stderr)
        return False
    print(f"Saved {target}", flush=True)
    return True


def main() -> str | None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=DEFAULT_FOLDER, help="where the files go")
    add("--table", type=Path, default=SCRIPTS / "public_data.tsv", help="the files to fetch")
    add("--server", default="https://raw.githubusercontent.com", help="GitHub's, or a mirror")
    add("--timeout", type=float, default=60, help="seconds of silence before giving up")
    options = parser.parse_args()

    rows, failures = read_table(options.table), 0
    for row in rows:
        target = options.folder / row["file"]
        url = f"{options.server}/{row['repository']}/{row['commit']}/{quote(row['path'])}"
        try:
            failures += not provide(target, row["sha256"], partial(download, url, options.timeout))
        except ServerError as error:
            return f"{target}: {error}"
    return f"{failures} of {len(rows)} files could not be fetched." if failures else None


if __name__ == "__main__":
    sys.exit(main())
