"""Each micro-kernel against its scalar twin, between guard pages and with no runtime."""

import re
import subprocess
from functools import cache

import pytest
from support.engine_kernels import ENGINE, MARKED_ROWS, ROWS, library_for, using_kernels
from support.processes import TESTS, compile_c, environment_without_preloads

from tflite_cy._optimize.engine.native import kernels_name


def kernels_in(struct):
    """Read the names from the header, so that a new kernel fails until it has a twin."""
    header = (ENGINE / "kernels.h").read_text()
    members = header.partition(f"}} {struct};")[0].rpartition("typedef struct")[2]
    lists = " ".join(re.findall(r"tfe_(?:unary|binary) (.*);", members))
    names = re.findall(r"\(\*(\w+)\)", members) + re.findall(r"\w+", lists)
    assert names
    return names


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    """Gives a function that runs the harness, linked with a library that can run some row."""

    @cache
    def program(library):
        path = tmp_path_factory.mktemp("kernels") / "check"
        source = TESTS / "native" / "engine_kernels_check.c"
        compile_c("-O1", "-ffp-contract=off", source, library, "-lm", "-o", path)
        return path

    def run(row, *arguments):
        done = subprocess.run(
            [program(library_for(row)), *arguments],
            env=environment_without_preloads(),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("kernel", kernels_in("tfe_kernels"))
@pytest.mark.parametrize("row", MARKED_ROWS)
def test_a_kernel_of_a_row_equals_its_twin(harness, row, kernel):
    assert int(harness(row, row, kernel)) > 0


@pytest.mark.parametrize("kernel", kernels_in("tfe_common_kernels"))
def test_a_common_kernel_equals_its_twin(harness, kernel):
    assert int(harness("avx2", "avx2", kernel)) > 0


def test_the_tests_know_every_row(harness):
    assert {"avx2"} <= set(harness("avx2").split()) <= set(ROWS)


@pytest.mark.parametrize("row", MARKED_ROWS)
def test_a_row_is_chosen_only_for_a_while(row):
    before = kernels_name()
    with using_kernels(row):
        assert kernels_name() == row
    assert kernels_name() == before
