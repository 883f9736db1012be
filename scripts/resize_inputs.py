"""Make the tests' .npy inputs from the photos that `fetch_data.py` fetched.

`resized_inputs.tsv` gives each array's photo, size and checksum. Tests compare exact scores for
these pixels, so an array is refused if this version of Pillow gives other ones.
"""

import argparse
import io
import sys
from functools import partial
from pathlib import Path

import numpy as np
from fetch_data import DEFAULT_FOLDER, SCRIPTS, provide, read_table
from PIL import Image


def resized(photo: Path, size: int) -> bytes:
    """Give a .npy file of uint8 RGB in the shape [1, size, size, 3]. The photo is stretched."""
    with Image.open(photo) as image:
        square = image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    file = io.BytesIO()
    np.save(file, np.asarray(square)[np.newaxis])
    return file.getvalue()


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--table", type=Path, default=SCRIPTS / "resized_inputs.tsv")
    options = parser.parse_args()

    rows, failures = read_table(options.table), 0
    for row in rows:
        make = partial(resized, options.folder / row["photo"], int(row["size"]))
        failures += not provide(options.folder / row["file"], row["sha256"], make)
    return f"{failures} of {len(rows)} arrays could not be made." if failures else None


if __name__ == "__main__":
    sys.exit(main())
