import os
from pathlib import Path

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.command_line import box_model, echo, image_model, read_table, write

ROWS = [[1.5, -2, 0.25], [4, 5, 1000.5]]
CLEAN = "a,b,c\n1.5,-2,0.25\n4,5,1000.5\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def table(text, name="in.csv"):
    return write(name, text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN[6:],
        EUROPEAN,
        EUROPEAN[6:],
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace(";", "\t").encode("utf-16"),
        CLEAN[6:].replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,,\n"),
        CLEAN.replace(",", " , ").replace("-", "\N{MINUS SIGN}"),
        "# a b c\n1.5e0  -2 .25\n4 +5 1000.5",
        "Readings; site 4\nExported,2024\n\n" + CLEAN,
        "Readings\n" + CLEAN[6:],
        "PK" + CLEAN,
        '"a, in\ncm",b,c\n"1,5",-2,"0,25"\n4,5,"1000,5"',
        ",0,1,2\n0,1.5,-2,0.25\n1,4,5,1000.5",
        ",a,b,c\nmon,1.5,-2,0.25\ntue,4,5,1000.5",
    ],
)
def test_a_table_however_it_was_saved(cli, text):
    assert cli.saved(echo([1, 3]), table(text, "IN.CSV")).tolist() == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,x,3\n4,5,6", "line 1, column 2: 'x' is not a number"),
        ("NA,NA,NA\n4,5,6", "line 1, column 1: 'NA' is a missing value"),
        ("1 kg,2 kg,3 kg\n4,5,6", "line 1, column 1: '1 kg' is not a number"),
        (CLEAN + "\n1,,3", "line 5, column 2: '' is a missing value"),
        (CLEAN + "a,b,c", "line 4, column 1: 'a'"),
        (CLEAN + "1,2", "line 4 has 2 values, ending in '2', and line 1 has 3"),
        (CLEAN + "1,2,1e39", "line 4: '1e39' is too large"),
        (CLEAN + '1,2,"1,000.5"', "'1,000.5' is not a number"),
        (CLEAN + '1,2,"3', "line 4 is not CSV"),
        (CLEAN + '1,2,"1,000"', "line 4: '1,000' has another decimal mark than '1.5' in line 2"),
        ("1;2;3\n4;5;1,234", "line 2: '1,234' may have decimals or thousands"),
        ("1;2;3\n4;5;1.234", "line 2: '1.234' may have decimals or thousands"),
        ("0,1,2\n4,5,6", "line 1: '0,1,2' may be a sample, or the column numbers"),
        ("id,a,b,c\n1,2,3,4", "1 row of 4 values, and input 'x' is float32 [1, 3]"),
        ("a,b,c\n", "no row of numbers"),
        (b"\xb5,b,c\n1,2,3", "not UTF-8 text: see line 1"),
    ],
)
def test_what_is_in_doubt_is_refused(cli, text, cause):
    assert cause in cli.fails("run", echo([1, 3]), table(text), "-o", "out.csv")
    assert not os.path.exists("out.csv")


def test_one_column(cli):
    model = echo([1, 1])
    for text in ("1.5\n2", "x\n1,5\n2", '"1,5"\n2', "x,\n1.5,\n2,"):
        assert cli.saved(model, table(text)).tolist() == [[1.5], [2]]
    assert "decimal ones" in cli.fails("run", model, table("1,5\n2,5"))
    assert "of 2 values" in cli.fails("run", model, table("x,y\n1,5\n2,5"))
    assert "line 1" in cli.fails("run", model, table("#DIV/0!\n2"))
    assert "line 2: 'about 1' may be" in cli.fails("run", model, table("x\nabout 1\n2"))
    for text, has_gap in [("x\n\n1\n2", True), ("1\n\n2", True), ("x\n1\n2\n\n", False)]:
        assert ("missing values" in cli.ok("run", model, table(text)).err) == has_gap


def test_a_missing_value_in_one_column_moves_no_sample_up(cli):
    for text in ('x\n1\n""\n2', '1\r\n2\r\n""\r\n'):
        assert """line 3: '""' is a missing""" in cli.fails("run", echo([1, 1]), table(text))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["4,x", "5"], "line 3001, column 2: 'x'"),
        (["4", "5,x"], "line 3001 has 1 value"),
        (["4,1e39", '5,"6'], "line 3001: '1e39' is too large"),
        (["4,5", '5,"6'], "line 3002 is not CSV"),
        (['4,"2,5"'], "line 3001: '2,5' has another decimal mark than '1.5' in line 1"),
    ],
)
def test_the_first_fault_far_down_a_table_is_named(cli, lines, cause):
    assert cause in cli.fails("run", echo([1, 2]), table("1.5,2\n" * 3000 + "\n".join(lines)))


def test_the_order_of_named_columns_is_pointed_out(cli):
    assert "in this order: a, b, c" in cli.ok("run", echo([3]), table(CLEAN)).err


def test_rows_take_the_input_s_shape_and_type(cli):
    name = table(CLEAN)
    assert cli.saved(echo([-1, 3, 1]), name).shape == (2, 3, 1)
    assert cli.saved(echo([1, 2, 3]), name).tolist() == [ROWS]
    assert cli.saved(echo([1, -1]), name).tolist() == ROWS
    assert cli.saved(echo([3]), name, "--mean", 1, "--std", 2)[1, 0] == 1.5
    assert cli.saved(write("add.tflite", toy.add(shape=[3])), name, name)[1, 0] == 8
    integers = echo([2], "int64")
    assert cli.saved(integers, table(f"{2**62 + 1},TRUE")).tolist() == [[2**62 + 1, 1]]
    assert "line 1: '1.5' is not a 64-bit whole" in cli.fails("run", integers, table("1.5,2"))


def test_a_folder_s_tables_are_left_alone(cli):
    write("in/a.npy", np.ones(3))
    table("id,name\n0,cat", "in/labels.csv")
    for _ in range(2):
        cli.ok("run", echo([3]), "in", "-o", "in/out.csv")
        assert read_table("in/out.csv") == [["file", "x[0]", "x[1]", "x[2]"], ["in/a.npy", 1, 1, 1]]


def test_a_classifier_s_rows(cli):
    words = "run", echo([1, 3], labels=["cat", "dog", "vaché"]), table(CLEAN), "-o", "OUT.CSV"
    assert "Saved OUT.CSV  2 rows" in cli.ok(*words).out
    assert read_table("OUT.CSV") == [
        ["file", "sample", "label", "index", "score"],
        ["in.csv", 0, "cat", 0, 1.5],
        ["in.csv", 1, "vaché", 2, 1000.5],
    ]
    cli.ok(*words, "--top", 2)
    assert [row[5:] for row in read_table("OUT.CSV")[::2]] == [
        ["label_2", "index_2", "score_2"],
        ["dog", 1, 5],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\tx", "\rx", " =1"])
def test_text_never_becomes_a_formula(cli, text):
    name = write(f"{text}.npy", np.float32([-2]))
    cli.ok("run", "-o", "out.csv", echo([1], name=text), "--", name)
    assert read_table() == [["file", f"'{text}"], [f"'{name}", -2]]


def test_nor_does_a_label_or_a_string(cli):
    cli.ok("run", echo([3], labels=["=A1", "b", "c"]), table("3,2,1"), "-o", "out.csv")
    assert read_table()[1][2] == "'=A1"
    cli.ok("run", echo([1], "string"), write("x.npy", np.array(["=A1"])), "-o", "out.csv")
    assert read_table()[1] == ["x.npy", "'=A1"]


def test_outputs_that_share_a_name_keep_their_columns(cli):
    builder = mb.ModelBuilder()
    g = builder.main
    x = g.input("x", shape=[1])
    for op, name in [("ABS", "y"), ("NEG", "y"), ("SQUARE", "file")]:
        g.op(op, [x], [g.output(name, shape=[1])])
    cli.ok("run", write("m.tflite", builder.build()), table("3"), "-o", "out.csv")
    assert read_table()[1] == ["in.csv", 0, 3, -3, 9]


def test_every_detection_and_every_share_has_a_row(cli):
    black = write("x.npy", np.zeros((8, 8, 3), np.uint8))
    boxes = [[at / 8, 0.25, at / 8 + 0.125, 0.5] for at in range(7)]
    cli.ok("run", box_model(boxes, np.linspace(1, 0.25, 7)), black, "-o", "out.csv")
    header, *rows = read_table()
    assert header == ["file", "label", "index", "score", "top", "left", "bottom", "right"]
    assert [row[4:] for row in rows] == boxes
    cli.ok("run", box_model(boxes[:1], [0.0]), black, "-o", "out.csv")
    assert read_table() == [header, ["x.npy", *[""] * 7]]
    cli.ok("run", image_model("ARG_MAX", 3), black, "--std", 1, "-o", "out.csv")
    assert read_table() == [["file", "label", "index", "share"], ["x.npy", "", 0, 1]]


def test_a_refusal_keeps_the_old_file(cli):
    name = table(CLEAN)
    assert "overwrite an input" in cli.fails("run", echo([3]), name, "-o", name, status=2)
    wide = echo([20_000]), write("x.npy", np.ones(20_000))
    assert "Save a .npz" in cli.fails("run", *wide, "-o", name)
    assert Path(name).read_text() == CLEAN
