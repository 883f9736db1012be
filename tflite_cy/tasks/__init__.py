"""From a picture or a sound to classes, boxes or a mask. See docs/tasks.md and docs/sound.md."""

from ._analyzer import Analyzer
from ._classifier import Classifier
from ._detector import Detector
from ._listening import Listener, Timeline
from ._results import Classes, Detections, Segments
from ._segmenter import Segmenter
from ._sound_classifier import SoundClassifier
from ._sound_results import Clip, SoundClasses, Summary, Window

__all__ = [
    "Analyzer",
    "Classes",
    "Classifier",
    "Clip",
    "Detections",
    "Detector",
    "Listener",
    "Segmenter",
    "Segments",
    "SoundClasses",
    "SoundClassifier",
    "Summary",
    "Timeline",
    "Window",
]
