"""The calls into TensorFlow's eager runtime.

They go below `tf.raw_ops`, which lacks the ops of other libraries, parses attributes on each call,
follows the caller's device scope, and adds to the graph while a `tf.function` is traced.
"""

from __future__ import annotations

import os
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core
from tensorflow.python.framework import op_def_registry, ops

from tflite_cy.errors import DelegateError

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
execute = pywrap_tfe.TFE_Py_Execute
find_op = op_def_registry.get
# TensorFlow's own callers of `execute` convert the second kind into the first.
FAILURES = (tf.errors.OpError, core._NotOkStatusException)

_owner_pid: int | None = None


def is_forked() -> bool:
    return _owner_pid not in (None, os.getpid())


def eager_context() -> Any:
    """Give TensorFlow's context, started."""
    global _owner_pid
    pid = os.getpid()
    if _owner_pid not in (None, pid):
        # A large op would wait for ever on threads that the child does not have.
        raise DelegateError(
            "TensorFlow does not survive fork(). Start processes with the 'spawn' method."
        )
    current = context.context()
    current.ensure_initialized()
    if _owner_pid is None:
        _owner_pid = pid
        # Wrapped in a function, each op that fails is logged and keeps 750 bytes for ever.
        pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(current._handle, False)
    return current


def new_tensor(*arguments: Any) -> Any:
    """Call `EagerTensor`, which turns a Ctrl-C that lands inside it into an error of its own."""
    try:
        return ops.EagerTensor(*arguments)
    except (TypeError, SystemError):
        # A bad argument fails again.
        ops.EagerTensor(*arguments)
        raise KeyboardInterrupt from None


def public_error(error: Exception) -> Exception:
    """Give the `tf.errors` exception for one of `FAILURES`."""
    is_public = isinstance(error, tf.errors.OpError)
    converted: Exception = error if is_public else core._status_to_exception(error)
    return converted


def destroy(resource: Any) -> None:
    attributes = ("ignore_lookup_error", True)
    execute(eager_context()._handle, CPU, "DestroyResourceOp", [resource], attributes, 0)


def bitcast(handle: Any, tensor: Any, dtype: int) -> Any:
    source = tensor.dtype.as_datatype_enum
    if source == dtype or tensor.dtype.size != tf.as_dtype(dtype).size:
        return tensor
    return execute(handle, CPU, "Bitcast", [tensor], ("T", source, "type", dtype), 1)[0]
