"""A `Stream` loads its state into a borrowed interpreter, makes a call, and saves the state again.

This is compiled for speed, and so that Ctrl-C cannot come between a result and its state.
"""

cimport cython
cimport numpy as cnp

from tflite_cy._session.session cimport Session
from tflite_cy._tensor.tensor cimport copy_if_own

from .runner cimport ABSENT

from tflite_cy._session.state_parts import refuse_python_state
from tflite_cy.errors import ClosedError

from .state import State, fitted

cnp.import_array()


cdef class Host:
    """Gives a stream its turns, and a runner for each that `runs`."""

    cdef Runner begin(self, bint runs):
        raise NotImplementedError()

    cdef int end(self, Runner runner) except -1:
        raise NotImplementedError()

    cdef int catch_up(self) except -1:
        """Wait for calls that were queued."""
        return 0

    cdef object detached(self, object value):
        """Copy a value that could not be read during a turn."""
        return value


@cython.final
cdef class InterpreterHost(Host):
    """A turn holds the owner's lock, and runs on a helper, so that the owner's state stays."""

    cdef Runner owner

    cdef Runner begin(self, bint runs):
        cdef Session session = self.owner._session
        session.enter()
        try:
            if runs and session.stream_runner is None:
                refuse_python_state(session.native, session.builder.options)
                runner = self.owner._on_session(session.helper())
                with cython.critical_section(session):
                    session.stream_runner = runner
        except BaseException:
            session.leave()
            raise
        return session.stream_runner

    cdef int end(self, Runner runner) except -1:
        self.owner._session.leave()
        return 0

    cdef object detached(self, object value):
        session = self.owner._session
        if type(value) is dict:
            return {key: copy_if_own(item, session) for key, item in (<dict>value).items()}
        return copy_if_own(value, session)


def initial_state(Runner runner not None, dict shapes):
    """Give what a new stream starts from. No one else may have the runner."""
    session = runner._session
    refuse_python_state(session.native, session.builder.options)
    return session.locked(Session.fresh_state, shapes)


def stream_of(Runner owner not None, state):
    cdef InterpreterHost host = InterpreterHost()
    host.owner, host.builder = owner, owner.session().builder
    cdef Runner runner = host.begin(True)
    try:
        initial = initial_state(runner, owner._session.input_shapes())
    finally:
        host.end(runner)
    return Stream._on(host, initial, state)


cdef class Stream:
    """One sequence of calls with a state of its own, from `Interpreter.stream` or `Pool.stream`.

    It gives exactly what an interpreter of its own would. Any thread may call it; calls take turns.
    A call that fails or is interrupted leaves the state as it was before that call.
    """

    def __init__(self):
        raise TypeError("take a Stream from Interpreter.stream() or Pool.stream()")

    @classmethod
    def _on(cls, Host host not None, Snapshot initial not None, state):
        cdef Stream stream = cls.__new__(cls)
        stream.initial = initial
        stream.saved = initial if state is None else fitted(state, host.builder, initial)
        stream.host = host
        return stream

    cdef Host open_host(self):
        if self.is_closed or self.host is None:
            raise ClosedError("the stream is closed")
        return self.host

    def run(self, array=ABSENT, /, *more, out=None):
        """As `Interpreter.run`, from this stream's state."""
        return self.call(array, more, out, False, None, None)

    def predict(self, array=ABSENT, /, *more, out=None, mean=None, std=None):
        """As `Interpreter.predict`, from this stream's state."""
        return self.call(array, more, out, True, mean, std)

    cdef object call(self, array, tuple more, out, bint real, mean, std):
        cdef Host host = self.open_host()
        if more or not cnp.PyArray_Check(array):
            array, more = host.detached(array), tuple([host.detached(value) for value in more])
        cdef Runner runner = host.begin(True)
        try:
            return self.call_on(runner, array, more, out, real, mean, std)
        finally:
            host.end(runner)

    cdef object call_on(self, Runner runner, array, tuple more, out, bint real, mean, std):
        """It must be this stream's turn, and no one else may have the runner."""
        resume(runner._session, self.saved)
        result = runner.call(array, more, out, real, mean, std)
        self.keep_state_of(runner)
        return result

    def run_batch(self, *arrays, **options):
        """As `Interpreter.run_batch`: the rows are this stream's next calls."""
        if "mean" in options or "std" in options:
            raise TypeError("mean and std apply to real values, so use predict_batch()")
        return self.batch(arrays, False, options)

    def predict_batch(self, *arrays, **options):
        """As `Interpreter.predict_batch`."""
        return self.batch(arrays, True, options)

    cdef object batch(self, tuple arrays, bint real, dict options):
        from .batch import run_batch

        cdef Host host = self.open_host()
        arrays = tuple([host.detached(value) for value in arrays])
        cdef Runner runner = host.begin(True)
        try:
            resume(runner._session, self.saved)
            result = run_batch(runner, arrays, real=real, **options)
            self.keep_state_of(runner)
            return result
        finally:
            host.end(runner)

    cdef int keep_state_of(self, Runner runner) except -1:
        cdef Session session = runner._session
        if not session.is_stateful:
            return 0
        session.enter()
        try:
            return self.keep(session.save_state())
        finally:
            session.leave()

    cdef int keep(self, Snapshot snapshot) except -1:
        with cython.critical_section(self):
            self.saved = snapshot
        return 0

    def get_state(self):
        """Give the state after the calls so far. It works even once the owner is closed."""
        cdef Host host = self.open_host()
        host.catch_up()
        with cython.critical_section(self):
            saved = self.saved
        return State._of(host.builder, saved)

    def set_state(self, state):
        """Go on from `state`. One that does not fit raises `ValueError`, and changes nothing."""
        cdef Host host = self.open_host()
        cdef Runner runner = host.begin(False)
        try:
            self.keep(fitted(state, host.builder, self.saved))
        finally:
            host.end(runner)

    def reset(self):
        """Go back to the state of a new stream."""
        cdef Host host = self.open_host()
        cdef Runner runner = host.begin(False)
        self.keep(self.initial)
        host.end(runner)

    def close(self):
        """Refuse further calls. Those that were accepted still finish."""
        self.is_closed = True

    def __enter__(self):
        self.open_host()
        return self

    def __exit__(self, *exception):
        self.close()

    def __reduce__(self):
        raise TypeError("a Stream cannot be pickled or copied. Send its get_state().")

    def __repr__(self):
        if self.is_closed or self.host is None:
            return "<Stream, closed>"
        return f"<Stream of {self.host.builder.model._name}>"


cdef int resume(Session session, Snapshot snapshot) except -1:
    session.enter()
    try:
        return session.resume(snapshot)
    finally:
        session.leave()
