"""`Pool`: one interpreter for each worker, over one model."""

from ._pool import Pool

__all__ = ["Pool"]
