"""From a picture to classes, boxes or a mask. See docs/tasks.md."""

from ._analyzer import Analyzer
from ._classifier import Classifier
from ._detector import Detector
from ._results import Classes, Detections, Segments
from ._segmenter import Segmenter

__all__ = ["Analyzer", "Classes", "Classifier", "Detections", "Detector", "Segmenter", "Segments"]
