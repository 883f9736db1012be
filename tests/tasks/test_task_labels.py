"""Labels as people save them, and as models pack them."""

import io

import numpy as np
import pytest
from support.detectors import AXIS_LABELS, PETS, blank, described, fixed_scores, ssd

import tflite_cy as tfl

PBTXT = """# Pets
item {
  name: "/m/01"
  id: 1
  display_name: "cat"
}
item { id: 3 name: 'bird' }
item {
  id: 2
  name: 'dog'
  keypoints { id: 0 label: "nose" }
}
"""
FILES = {
    "lines": "cat\ndog\nbird\n",
    "spaces and empty lines": " cat \n\ndog\t\n\nbird\n\n",
    "Teachable Machine": "0 cat\n1 dog\n2 bird\n",
    "from 1": "1 cat\n2 dog\n3 bird\n",
    "colons": "2: bird\n0: cat\n1: dog\n",
    "CSV": "0,cat\n1,dog\n2,bird\n",
    "CSV with a title": 'Pets;\nname;id\n"dog";2\n"cat";1\n"bird";3\n',
    "pbtxt": PBTXT,
    "YAML by number": "path: ../pets\nnames:\n  0: cat  # tabby\n  2: 'bird'\n  1: dog\nnc: 3\n",
    "YAML in a line": "nc: 3\nnames: ['cat', dog,\n  \"bird\"]\n",
    "YOLOv5's YAML": "nc: 3  # number of classes\nnames: [cat, dog, bird]  # class names\n",
    "the same, quoted": "names: ['cat', 'dog',  # pets\n        'bird']   # class names\n",
    "YAML list": "names:\n- cat\n- dog\n- bird\nroboflow:\n  version: 1\n",
    "JSON list": '[\n  "cat",\n  "dog",\n  "bird"\n]\n',
    "JSON by number": '{"1": "dog", "0": "cat", "2": "bird"}',
    "JSON by name": '{"bird": 2, "cat": 0, "dog": 1}',
    "JSON config": '{"size": 8, "id2label": {"0": "cat", "1": "dog", "2": "bird"}}',
    "Python dict": "{0: 'cat',\n 1: 'dog',\n 2: 'bird'}",
}


@pytest.fixture(scope="module")
def detecting():
    return tfl.Interpreter(ssd())


@pytest.fixture(scope="module")
def classifying():
    return tfl.Interpreter(fixed_scores([3, 2, 1]))


def detected_names(net, labels):
    return tfl.Detector(net, labels=labels).detect(blank()).names


def ranked_labels(net, labels=None):
    return tuple(tfl.Classifier(net, labels=labels).classify(blank()).labels)


@pytest.mark.parametrize("form", FILES)
def test_files(detecting, classifying, tmp_path, form):
    path = tmp_path / "labels"
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        path.write_text(FILES[form], encoding, newline=newline)
        assert detected_names(detecting, path) == ranked_labels(classifying, str(path)) == PETS


def test_labels_that_are_no_path(detecting, classifying):
    for make in (
        lambda: list(PETS),
        lambda: np.array(PETS),
        lambda: np.array(PETS, "S"),
        lambda: iter(PETS),
        lambda: {2: "bird", 0: "cat", 1: "dog"},
        lambda: dict(enumerate(PETS, 1)),
        lambda: {"dog": 1, "cat": 0, "bird": 2},
        lambda: io.StringIO("\ufeff" + FILES["lines"]),
        lambda: io.BytesIO(PBTXT.encode()),
    ):
        assert detected_names(detecting, make()) == ranked_labels(classifying, make()) == PETS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"1": 0, "2": 1, "3": 2}', ("1", "2", "3")),
        ('{"10": 0, "20": 1, "5": 2}', ("10", "20", "5")),
        ('{"0": 5, "1": 10, "2": 20}', ("5", "10", "20")),
        ("{1: 0, 2: 1, 0: 2}", ("2", "0", "1")),
    ],
)
def test_names_that_are_numbers(classifying, text, expected):
    assert ranked_labels(classifying, io.StringIO(text)) == expected


@pytest.mark.parametrize("first", ["???", "background", "__background__", "BG", ""])
def test_only_a_detector_drops_a_line_for_the_background(detecting, classifying, first):
    text = f"{first}\ncat\ndog\nbird\n"
    assert detected_names(detecting, io.StringIO(text)) == PETS
    if first:
        with pytest.raises(tfl.LabelError, match="has 4 labels, and the model scores 3"):
            ranked_labels(classifying, io.StringIO(text))


@pytest.mark.parametrize(
    "text",
    ["item { id: 1 name: 'cat' }\nitem { id: 3 name: 'bird' }", "names:\n 0: cat\n 1:\n 2: bird"],
)
def test_a_gap_moves_no_class(detecting, text):
    assert detected_names(detecting, io.StringIO(text)) == ("cat", "", "bird")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no labels"),
        (b"cat\ndog\n", "2 labels, and the model detects 3"),
        (b"Pets\ncat\ndog\nbird\n", "first line is a header"),
        (b"cat,dog,bird\n", "1 label,"),
        ("chat\nchien\ncanari doré\n".encode("cp1252"), "line 3"),
        (b"item { name: 'cat' }", "no labels"),
        # Id 1 is class 0, even if the model was trained with a class too many.
        (b"item { id: 1 name: 'cat' }\nitem { id: 2 name: 'dog' }", "2 labels, and the model"),
    ],
)
def test_a_file_that_does_not_fit_is_named(detecting, tmp_path, content, message):
    (tmp_path / "pets.txt").write_bytes(content)
    with pytest.raises(tfl.LabelError, match=message) as refusal:
        detected_names(detecting, tmp_path / "pets.txt")
    assert "pets.txt" in str(refusal.value)


@pytest.mark.parametrize(
    ("labels", "error"),
    [(set(PETS), TypeError), (3, TypeError), ([], tfl.LabelError), ("cat dog", FileNotFoundError)],
)
def test_what_is_no_labels(detecting, labels, error):
    with pytest.raises(error):
        detected_names(detecting, labels)


IDS, GERMAN = "/m/0aa\n/m/0bb\n/m/0cc", "Eiche\nUlme\nEsche"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ({None: IDS, "en": "Oak\nElm\nAsh"}, ("Oak", "Elm", "Ash")),
        ({"en": "Oak\nElm\nAsh", None: IDS}, ("Oak", "Elm", "Ash")),
        ({None: IDS, "de": GERMAN, "en_GB": "Oak\nElm\nAsh"}, ("Oak", "Elm", "Ash")),
        ({None: IDS, "de": GERMAN, "fr": "a\nb\nc"}, ("Eiche", "Ulme", "Esche")),
        ({None: IDS, "en": "\nElm\n\n"}, ("/m/0aa", "Elm", "/m/0cc")),
        ({None: IDS, "en": ""}, ("/m/0aa", "/m/0bb", "/m/0cc")),
        ({None: IDS, "en": None}, ("/m/0aa", "/m/0bb", "/m/0cc")),
    ],
)
def test_names_come_before_ids(texts, expected):
    about = [described("scores", [(f"{locale}.txt", AXIS_LABELS, locale) for locale in texts])]
    files = {f"{locale}.txt": text for locale, text in texts.items() if text is not None}
    model = tfl.Model(fixed_scores([3, 2, 1], about=about, files=files))
    assert model.labels == ranked_labels(model) == expected


def test_packed_labels_that_do_not_fit_are_ignored_with_a_note():
    model = fixed_scores([3, 2, 1], files={"labels.txt": "cat\ndog"})
    classifier = tfl.Classifier(model)
    assert classifier.classify(blank(), top=1).labels == ["class 0"]
    assert classifier.notes == ("ignoring the 2 packed labels: the model scores 3 classes",)
    assert tfl.Classifier(model, labels=PETS).notes == ()
