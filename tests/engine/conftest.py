import pytest
from support.engine_kernels import MARKED_ROWS, using_kernels


@pytest.fixture(params=MARKED_ROWS)
def row(request):
    """Runs the test with each instruction set's kernels."""
    with using_kernels(request.param):
        yield request.param
