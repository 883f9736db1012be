"""Stands in front of kernels that trust the shapes, values or scales that they are given."""
