import codecs
import csv
import io

import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

CLEAN = ("background", "tench, Tinca tinca", "3D printer", "crème brûlée")


def parse_labels(data):
    return tfl.Model(toy.dense(files={"labels.txt": data})).labels


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_encodings_and_line_endings(mark, encoding, newline):
    text = newline.join([*CLEAN, "", " ", ""])
    assert parse_labels(mark + text.encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    "form", ["{} {}", "{}  {}", "{}: {}", "{}:{}", "{},{}", "{}, {}", "{}\t{}", " {:03} {} "]
)
def test_an_index_column_is_dropped(form):
    lines = [form.format(index, label) for index, label in enumerate(CLEAN)]
    assert parse_labels("\n".join(lines).encode()) == CLEAN
    assert parse_labels("\n\n".join(reversed(lines)).encode()) == CLEAN


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("header", [None, ("index", "label"), ("Class ID", "Name")])
def test_csv(delimiter, quoting, header):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([header or (), *enumerate(CLEAN), ("", "")])
    assert parse_labels(text.getvalue().encode()) == CLEAN


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"0 cat\n1 dog\n4 stop sign", ("cat", "dog", "", "", "stop sign")),
        (b"0 cat\n1\n2 dog", ("cat", "", "dog")),
        (b"1,cat\n2,dog\n4,cow", ("", "cat", "dog", "", "cow")),
        (b"3: cat\n2: dog", ("", "", "dog", "cat")),
        (b"0 0\n1 1\n2 2", ("0", "1", "2")),
        (b'index,mid,display_name\n0,/m/a,Speech\n1,/m/b,"Hum, low"', ("Speech", "Hum, low")),
        (b"0,cat,,\n1,dog,,", ("cat", "dog")),
        (b"0,cat, tame\n1,dog, wild", ("cat, tame", "dog, wild")),
        (b"sep=;\n0;cat\n1;dog", ("cat", "dog")),
        (b"0.0,cat\n1.0,dog", ("cat", "dog")),
        (b"0 face", ("face",)),
        (b"0 Class 1\n1 Class 2", ("Class 1", "Class 2")),
        (b"0 ???\n1 cat\n2 ???\n3 ???", ("???", "cat", "???", "???")),
        (b"Our classes\n\nID,Name\n1,dog\n0,cat", ("cat", "dog")),
        (b"Our classes;\n;\nid;name\n0;cat\n1;dog", ("cat", "dog")),
        (b"name,id\ndog,1\ncat,0", ("cat", "dog")),
        (b"class,id\ndog,1\ncat,0", ("cat", "dog")),
        (b"class,category\n1,dog\n0,cat", ("cat", "dog")),
        (b"id|name\n0|cat\n1|dog", ("cat", "dog")),
    ],
)
def test_the_index_decides_the_position(data, expected):
    assert parse_labels(data) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ("0", "1", "2"),
        ("2", "0", "1"),
        ("1 star", "2 stars", "3 stars"),
        ("0 mph", "30 mph", "60 mph"),
        ("1 dollar", "5 euros", "100 yen"),
        ("10 speed bike", "4 wheeler"),
        ("1 way",),
        ("1 rupee coin", "2 rupee coin", "5 rupee note"),
        ("1 dollar", "2 euros", "5 yen"),
        ("1 way street", "2 lane road", "3 point turn"),
        ("2 wheeler", "1 seater", "3 axle truck"),
        ("0 calorie soda", "7 up", "100 plus"),
        ("0 fingers up", "1 finger up", "2 fingers up"),
        ("0 lane path", "1 lane road", "4 lane highway"),
        ("1:1", "2:3", "4:5"),
        ("1,5", "2,25", "3,75"),
        ("0 zero", "0 nought"),
        ("0 gravity", "cat"),
        ("16:9", "4:3"),
        ("1,000", "2,500", "10,000"),
        ("1st", "2nd"),
        ("id, name", "cat, dog"),
        ('"cat', "dog"),
        ("0 cat", "999999999 dog"),
        ("cat", "", "dog"),
        ("a\x0cb", "c\u2028d"),
    ],
)
def test_labels_that_only_resemble_an_index_survive(labels):
    assert parse_labels("\n".join(labels).encode()) == labels


@pytest.mark.parametrize("start", [0, 1])
def test_a_long_run_of_numbers_is_an_index_even_with_gaps(start):
    names = [*"abcdefg", "", *"hijk"]
    lines = [f"{index}  {name * 2}x" for index, name in enumerate(names, start) if name]
    expected = [""] * start + [name and f"{name * 2}x" for name in names]
    assert parse_labels("\n".join(lines).encode()) == tuple(expected)


def declared(lines):
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input("x", shape=[len(lines)]))
    output = mb.tensor_metadata(files={"names.txt": 2})
    model.metadata("TFLITE_METADATA", mb.support_metadata(outputs=[output]))
    return tfl.Model(model.build(files={"names.txt": "\r\n".join(lines)})).labels


@pytest.mark.parametrize(
    "lines",
    [
        ("1 rupee coin", "2 rupee coin", "5 rupee note"),
        ("1 cat", "2 dog", "3 cow"),
        ("1 cat", "0 dog"),
        ("0: cat", "4: dog"),
        ("2\tcat", "1\tdog"),
        ("1,cat", "2,dog"),
    ],
)
def test_a_declared_file_is_never_renumbered(lines):
    assert declared(lines) == lines


def test_a_declared_file_loses_an_index_that_moves_nothing():
    assert declared(["0 cat", "1 dog"]) == declared(["id,name", "0,cat", "1,dog"]) == ("cat", "dog")


@pytest.mark.parametrize("data", [b"", b"\r\n \n", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_empty(data):
    assert parse_labels(data) == ()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "dog\ncafé"),
        ("labels.json", '["dog",\n"café"]'),
        ("metadata.json", '{"names": ["dog",\n"café"]}'),
    ],
)
def test_bytes_that_are_not_text_name_their_file_and_line(name, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert tfl.Model(toy.dense(files={name: text.encode(encoding)})).labels == ("dog", "café")
    model = tfl.Model(toy.dense(files={name: text.encode("latin-1")}))
    with pytest.raises(tfl.ModelError, match=f"'{name}' is not UTF-8 text: see line 2"):
        _ = model.labels
    assert model.metadata.description == "test model"
