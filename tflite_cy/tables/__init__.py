"""Reads a CSV of numbers as people and spreadsheets save it."""

from ._numbers import TableError
from ._reading import read_csv

__all__ = ["TableError", "read_csv"]
