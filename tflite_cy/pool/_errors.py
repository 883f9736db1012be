"""`PoolFull` is apart from the other errors, since importing `queue` would slow every start."""

import queue

from tflite_cy.errors import TFLiteError


class PoolFull(TFLiteError, queue.Full):
    """`max_queue` calls are waiting, so this one was not accepted."""

    __module__ = "tflite_cy"
