"""Runs Flex ("Select TensorFlow") ops through TensorFlow eager. Needs the ``[flex]`` extra."""

from ._delegate import EagerDelegate

__all__ = ["EagerDelegate"]
