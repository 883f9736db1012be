import pytest
from flatbuffers import flexbuffers

from tflite_cy._schema.flexbuffer import decode_options
from tflite_cy.errors import ModelError


@pytest.mark.parametrize(
    "value",
    [
        {},
        None,
        -(2**40),
        "é" * 300,
        {"alpha": 0.1, "half": 0.5, "on": True, "n": -3, "name": "x", "blob": b"\0\xff"},
        [1, [2.5, {"deep": [None, False]}], "s" * 70_000],
        [{"a rather long key that every item shares": i} for i in range(500)],
    ],
    ids=lambda value: type(value).__name__,
)
def test_round_trip(value):
    assert repr(decode_options(flexbuffers.Dumps(value))) == repr(_sorted(value))


def _sorted(value):
    return dict(sorted(value.items())) if isinstance(value, dict) else value


def test_typed_vectors_and_indirect_values():
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.TypedVectorFromElements([1, -300])
        builder.TypedVectorFromElements([0.5, 1.5])
        builder.TypedVectorFromElements([True, False])
        builder.FixedTypedVectorFromElements([1.0, 2.0, 3.0])
        builder.FixedTypedVectorFromElements([-1, 2, 3, 4])
        builder.IndirectInt(-7)
        builder.IndirectFloat(0.25)
        builder.UInt(2**63)
    assert decode_options(builder.Finish()) == [
        [1, -300],
        [0.5, 1.5],
        [True, False],
        [1.0, 2.0, 3.0],
        [-1, 2, 3, 4],
        -7,
        0.25,
        2**63,
    ]


def test_no_options():
    assert decode_options(b"") == {}


def test_a_binary_string_comes_back_as_bytes():
    raw = flexbuffers.Dumps(["AddV2", "node"]).replace(b"node", b"\xff\0\xfd\1")
    assert decode_options(raw) == ["AddV2", b"\xff\0\xfd\1"]


def doubling_vectors(levels):
    """Each vector holds the one before it twice: 2 ** levels values in 5 * levels bytes."""
    vector = 10 << 2
    return (
        bytes([2, 0, 0, 0, 0]) + bytes([2, 5, 6, vector, vector]) * levels + bytes([4, vector, 1])
    )


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"\1", "outside"),
        (bytes(12), "0 bytes wide"),
        (bytes([9, 5 << 2, 1]), "outside"),
        (b"\2hi\0" + bytes([5 + 5, 5 << 2, 1]), "outside"),
        (b"\x7fhi\0" + bytes([3, 5 << 2, 1]), "outside"),
        (bytes([0, 0, 50 << 2, 1]), "50 is not a valid Type"),
        (bytes([0, 3 << 2, 1]), "a number is 1 bytes wide"),
        (bytes([1, 0, 10 << 2, 2, 10 << 2, 1]), "far more data"),
        (bytes(100) + bytes([1, 0, 10 << 2, 2, 10 << 2, 1]), "nested"),
        (doubling_vectors(50), "far more data"),
    ],
    ids=[
        "short",
        "struct",
        "offset",
        "wrap",
        "length",
        "type",
        "float",
        "cycle",
        "padded cycle",
        "doubling",
    ],
)
def test_junk(raw, cause):
    with pytest.raises(ModelError, match=f"not a valid FlexBuffer.*{cause}"):
        decode_options(raw)
