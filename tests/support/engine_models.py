"""Small models that the engine takes with no help, whatever the CPU and the threads."""

from .engine_networks import Network

SHAPE = (1, 48, 48, 16)


def trunk(n, x):
    """Six nodes, and any that widen constants. It pays on every CPU, in uint8 and in floats."""
    x = n.silu(n.conv(x, 32))
    n.graph.tensors[x.index][3] = "inner"
    return n.conv(n.binary("ADD", x, n.depthwise(x)), 16)


def classifier(kind="uint8"):
    """The engine has the nodes up to the pool, and XNNPACK the two at the end."""
    n = Network(0, kind)
    x = n.pool("MAX_POOL_2D", trunk(n, n.input(SHAPE, free=[0])), (16, 16), (16, 16))
    x = n.node("DEQUANTIZE" if kind == "uint8" else "ABS", [x], x.shape, element="float32")
    x = n.binary("ADD", x, x)
    weights = n.graph.constant(n.values("float32", [20, 144]))
    n.node("FULLY_CONNECTED", [x, weights, -1], [1, 20])
    return n.build()


def only_trunk(kind="uint8"):
    n = Network(0, kind)
    trunk(n, n.input(SHAPE, free=[0]))
    return n.build()


def images(count=1, kind="uint8"):
    n = Network(0, kind)
    return n.values(n.element, (count, *SHAPE[1:]))
