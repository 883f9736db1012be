"""Mutated string tensors give what an independent reader finds in them, or our own error."""

import random
import struct
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import model_builder as mb
from support import toy_models as toy
from support.fuzzing import MEMORY_LIMIT, mutate
from support.isolation import isolated
from support.processes import LONG

import tflite_cy as tfl

ROUNDS = 100_000 if LONG else 3000
SAMPLES = [[], [b""], [b"one"], [b"a", b"", b"\0\xff\0", b"longer than the rest" * 3]]


def strings_in(raw, count):
    """Give the strings, or None if the runtime could not read `raw` safely."""
    if not raw and not count:
        return []
    if len(raw) < 4 * (count + 2) or struct.unpack_from("<i", raw)[0] != count:
        return None
    strings, start = [], 4 * (count + 2)
    for at, end in enumerate(struct.unpack_from(f"<{count + 1}i", raw, 4)):
        if not start <= end <= (len(raw) if at else start):
            return None
        strings.append(raw[start:end])
        start = end
    return strings[1:]


def mutations(rounds):
    rng = random.Random(7)
    for _ in range(rounds):
        strings = rng.choice(SAMPLES)
        count = len(strings) if rng.random() < 0.9 else rng.randrange(6)
        yield mutate(mb.pack_values(strings, "string"), rng), count


def test_frombytes():
    accepted = 0
    for raw, count in mutations(ROUNDS):
        expected = strings_in(raw, count)
        if expected is None:
            with pytest.raises(tfl.ShapeError):
                tfl.Tensor.frombytes(raw, "string", [count])
        else:
            assert tfl.Tensor.frombytes(raw, "string", [count]).read().tolist() == expected
            accepted += 1
    assert ROUNDS // 20 < accepted < ROUNDS * 19 // 20


@isolated
def test_a_constant_that_the_runtime_reads():
    accepted = 0
    for raw, count in mutations(ROUNDS // 5):
        model = mb.ModelBuilder()
        g = model.main
        words = g.tensor("words", "string", [count], data=raw)
        g.op("GATHER", [words, g.input("at", "int32", [count])], [g.output("y", "string", [count])])
        try:
            found = tfl.Interpreter(model.build()).run(np.arange(count, dtype=np.int32)).tolist()
        except tfl.TFLiteError:
            assert not strings_in(raw, count)
        else:
            # A constant may hold more strings than its shape shows, and padding before them.
            offsets = struct.unpack_from(f"<{count + 1}i", raw, 4) if count else [0]
            assert min(offsets) >= 0 and max(offsets) <= len(raw)
            assert found == [raw[start:end] for start, end in pairwise(offsets)]
            accepted += 1
    assert accepted > ROUNDS // 100


@pytest.mark.parametrize("count", [1, 2**24])
@pytest.mark.parametrize("claimed", [2**24, 2**31 - 1, -1])
def test_a_claimed_count_costs_no_memory(count, claimed):
    raw = struct.pack("<3i", claimed, 12, 2**31 - 1)
    tfl.Tensor([b"loads the modules"])
    tracemalloc.start()
    try:
        with pytest.raises(tfl.ShapeError):
            tfl.Tensor.frombytes(raw, "string", [count])
        assert tracemalloc.get_traced_memory()[1] < MEMORY_LIMIT
    finally:
        tracemalloc.stop()


GATHER = tfl.Model(toy.string_gather())


@settings(max_examples=5000 if LONG else 100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary() | st.text("a\0é語🙂"), min_size=1))
def test_any_strings_pass_through_the_runtime(strings):
    expected = [item.encode() if isinstance(item, str) else item for item in strings]
    net = tfl.Interpreter(GATHER)
    assert net.run(strings, range(len(strings))[::-1]).tolist() == expected[::-1]
    assert net.inputs[0].tobytes() == mb.pack_values(expected, "string")
