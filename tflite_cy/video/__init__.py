"""Reads a video file frame by frame. It needs the `video` extra."""

from ._reading import SUFFIXES, TimedFrame, is_video, read_video

__all__ = ["SUFFIXES", "TimedFrame", "is_video", "read_video"]
