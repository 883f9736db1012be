"""`Pool`: one interpreter for each worker, over one model."""

from ._errors import PoolFull
from ._pool import Pool

__all__ = ["Pool", "PoolFull"]
