"""A small classifier that the engine takes with no help, whatever the CPU and the threads."""

import numpy as np

from .engine_networks import Network

SHAPE = (1, 48, 48, 16)


def trunk(n, x):
    """Six nodes. uint8 layers pay on every CPU."""
    x = n.silu(n.conv(x, 32))
    n.graph.tensors[x.index][3] = "inner"
    return n.conv(n.binary("ADD", x, n.depthwise(x)), 16)


def classifier():
    """The engine has the nodes in `TAKEN`, and XNNPACK the float layer at the end."""
    n = Network(0, "uint8")
    x = n.pool("MAX_POOL_2D", trunk(n, n.input(SHAPE, free=[0])), (16, 16), (16, 16))
    x = n.node("DEQUANTIZE", [x], x.shape, element="float32")
    x = n.binary("ADD", x, x)
    weights = n.graph.constant(n.values("float32", [20, 144]))
    n.node("FULLY_CONNECTED", [x, weights, -1], [1, 20])
    return n.build()


def only_trunk():
    n = Network(0, "uint8")
    trunk(n, n.input(SHAPE, free=[0]))
    return n.build()


def images(count=1, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *SHAPE[1:]), np.uint8)


TAKEN = tuple(range(7))
