"""Name the subject of a photo: python classify_image.py MODEL.tflite PHOTO"""

import sys

import tflite_cy as tfl

print(tfl.Classifier(sys.argv[1]).classify(sys.argv[2], top=3))
