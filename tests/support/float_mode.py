"""Whether this thread flushes denormals to zero."""

import sys


def flushes():
    return (sys.float_info.min / 4).hex() == (0.0).hex()
