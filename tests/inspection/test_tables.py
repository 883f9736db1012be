"""`tflite_cy.tables`, called directly. tests/cli/test_cli_csv.py has each form of a file."""

import numpy as np
import pytest

from tflite_cy.tables import TableError, read_csv


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (tmp_path / "table.csv").write_bytes(data)
        return read_csv(str(tmp_path / "table.csv"), **options)

    return read


def test_assumptions_are_told(read):
    notes = []
    assert read(b",a,b\n0,1.5,2\n", note=notes.append).tolist() == [[1.5, 2]]
    assert "as an index" in notes[0]


def test_the_keywords(read):
    exact = read(b"9007199254740993\n", integers=True)
    assert exact.dtype == np.int64 and exact.item() == 2**53 + 1
    assert read(b"weight\n1,5\n", one_column=True).tolist() == [[1.5]]
    assert read(b"weight\n1,5\n").tolist() == [[1, 5]]


@pytest.mark.parametrize("data", [b"1,2\n3,\n", b"1,2\n3,n/a\n", b"1,2\n\xe9,4\n"])
def test_a_fault_names_its_line(read, data):
    with pytest.raises(TableError, match="line 2"):
        read(data)
