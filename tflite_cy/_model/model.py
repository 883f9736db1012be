"""A verified, immutable model. The parsers of its metadata are imported on first use."""

from __future__ import annotations

import os
from _thread import allocate_lock, start_new_thread
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from tflite_cy._pickling import FORMAT, versioned
from tflite_cy._schema.op_traits import FLEX_PREFIX
from tflite_cy.errors import LibraryError, ModelError

from .immutable import Immutable
from .other_formats import is_tflite
from .program import Program
from .source import file_holds, map_source, mapping_has_padding, name_of, read_source

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self

    from tflite_cy._library.library import Library
    from tflite_cy._schema.archive import PackedFiles
    from tflite_cy._schema.description import Layout, Operator
    from tflite_cy._schema.metadata import Metadata

    from .declared import DeclaredTensors
    from .io_names import Names
    from .signature_names import SignatureNames

    class _BinaryFile(Protocol):
        def read(self, size: int, /) -> bytes: ...

    ModelSource: TypeAlias = "str | os.PathLike[str] | Buffer | _BinaryFile | Model"

_T = TypeVar("_T")
_NO_BUNDLE = "it is a single model, not a bundle, so it has no members"
# By path, the copies that some model still uses. A file with the same bytes needs no other.
_copies: WeakValueDictionary[str, Program] = WeakValueDictionary()


class _lazy(Generic[_T]):
    """Like `functools.cached_property`, whose lock (before 3.12) a forked child can find held."""

    def __init__(self, compute: Callable[[Model], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, model: Model | None, owner: type | None = None) -> _T:
        if model is None:
            return self  # type: ignore[return-value]
        value: _T = vars(model).setdefault(self._compute.__name__, self._compute(model))
        return value


def _read(source: ModelSource, name: str, member: str | None, mmap: bool) -> tuple[Program, str]:
    """Give the program, and what messages call it."""
    is_shared = isinstance(source, (str, os.PathLike)) and not mmap
    program = _copies.get(name) if is_shared and member is None else None
    if program is not None and file_holds(name, program.buffer):
        return program, name
    buffer = map_source(source) if mmap else read_source(source)
    if not is_tflite(buffer):
        return _unbundled(buffer, name, member, is_shared)
    if member is not None:
        raise ModelError(_NO_BUNDLE)
    program = Program(buffer)
    if mmap and not mapping_has_padding(buffer, program.layout.constants_end):
        program = Program(read_source(buffer))
    if is_shared:
        _copies[name] = program
    return program, name


def _unbundled(
    buffer: memoryview, name: str, member: str | None, is_shared: bool
) -> tuple[Program, str]:
    from .bundle import Bundle

    member, data = Bundle(buffer).model(member)
    name = f"{name}/{member}"
    program = _copies.get(name)
    if program is None or program.buffer.tobytes() != data:
        try:
            program = Program(read_source(data))
        except ModelError as error:
            raise ModelError(f"in its member {member!r}, {error}") from None
    if is_shared:
        _copies[name] = program
    return program, name


class Model(Immutable):
    """A verified, immutable model, which any number of interpreters and threads can share.

    Parameters
    ----------
    source : path, bytes-like object or binary file
        It is copied, so changing it afterwards has no effect. A file is read from its current
        position to its end, and left open.
    mmap : bool
        Map the file at a path instead of copying it, so that processes share its pages. The file
        must then stay unchanged while the model or an interpreter of it lives. A file whose
        weights reach the very end of its last page is still copied, because the runtime's kernels
        read a little past them. So is a model in a bundle.
    member : str, optional
        The model to open, if the source is a MediaPipe ``.task`` bundle or another zip. Name one
        in a nested bundle as ``"a.task/b.tflite"``. A bundle of one model needs no `member`.
    library : Library, optional
        The runtime that verifies it, in place of the default one, which then stays unopened.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ModelError
        If the data is empty, truncated, of another format, or a model that would crash the
        runtime. The message names the cause. For a bundle of several models and no `member`, it
        lists them.
    """

    __module__ = "tflite_cy"

    _program: Program
    _name: str

    def __init__(
        self,
        source: ModelSource,
        *,
        mmap: bool = False,
        member: str | None = None,
        library: Library | None = None,
    ) -> None:
        from tflite_cy._library.library import Library

        if not isinstance(member, str | None):
            raise TypeError(f"member is a name in the bundle, not {type(member).__name__}")
        if not isinstance(library, Library | None):
            raise TypeError(f"library must be a Library, not {type(library).__name__}")
        self._fill(source, mmap=mmap, member=member)
        try:
            library = library or Library.default()
        except LibraryError:
            return  # A model can be inspected without a runtime; an interpreter verifies it again.
        self._verify(library)

    @classmethod
    def _load_while_opening(
        cls,
        source: ModelSource,
        open_library: Callable[[], Library],
        then: Callable[[Layout], None],
    ) -> Self:
        """As the constructor, but a file is read on another thread while the library opens.

        That thread also calls `then`, for more work that is better done meanwhile.
        """

        def read() -> None:
            # Reading it again reports any error.
            with suppress(Exception):
                model._fill(source)
                then(model._layout)
            done.release()

        model, done = cls.__new__(cls), allocate_lock()
        if isinstance(source, (str, os.PathLike)) and os.path.isfile(source):
            done.acquire()
            try:
                start_new_thread(read, ())
            except RuntimeError:
                done.release()
        try:
            library = open_library()
        finally:
            done.acquire()
        if "_program" not in vars(model):
            model._fill(source)
        model._verify(library)
        return model

    def _fill(
        self,
        source: ModelSource,
        *,
        mmap: bool = False,
        member: str | None = None,
        name: str | None = None,
    ) -> None:
        if "_program" in vars(self):
            # An interpreter may be reading the old bytes.
            raise AttributeError("a Model is immutable; make a new one")
        if isinstance(source, Model) and not mmap:
            if member is not None:
                raise ModelError(f"cannot load {source._name}: {_NO_BUNDLE}")
            vars(self).update(_program=source._program, _name=source._name)
            return
        name = name or name_of(source)
        try:
            program, name = _read(source, name, member, mmap)
        except ModelError as error:
            raise ModelError(f"cannot load {name}: {error}") from None
        vars(self).update(_program=program, _name=name)

    def _verify(self, library: Library) -> None:
        reason = library._verify(self._program.buffer)
        if reason is not None:
            raise ModelError(
                f"cannot load {self._name}: the model is truncated or corrupt. "
                f"The runtime says: {reason}"
            )

    @_lazy
    def inputs(self) -> DeclaredTensors:
        """The main graph's inputs as the file declares them, by position or by name."""
        from .declared import DeclaredTensors
        from .io_names import main_ports

        return DeclaredTensors(self._layout.subgraphs[0], main_ports(self._layout)[0])

    @_lazy
    def outputs(self) -> DeclaredTensors:
        """As `inputs`, for the outputs."""
        from .declared import DeclaredTensors
        from .io_names import main_ports

        return DeclaredTensors(self._layout.subgraphs[0], main_ports(self._layout)[1])

    @_lazy
    def signatures(self) -> Mapping[str, SignatureNames]:
        """Each signature's `inputs` and `outputs` by key, as names in the graph's order."""
        from .signature_names import SignatureNames

        return MappingProxyType(
            {
                signature.key: SignatureNames(tuple(signature.inputs), tuple(signature.outputs))
                for signature in self._layout.signatures
            }
        )

    @_lazy
    def operators(self) -> Mapping[str, int]:
        """How many nodes use each op, over all subgraphs, in order of first use."""
        return MappingProxyType(dict(Counter(node.name for node in self._nodes())))

    @_lazy
    def flex_ops(self) -> tuple[str, ...]:
        """The sorted names of the TensorFlow ops in use, such as "FlexAddV2"."""
        names = self._layout.custom_op_versions
        return tuple(sorted(name for name in names if name.startswith(FLEX_PREFIX)))

    @_lazy
    def custom_ops(self) -> tuple[str, ...]:
        """The sorted names of the other custom ops in use. The runtime may supply some itself."""
        return tuple(sorted(self._layout.custom_op_versions.keys() - self.flex_ops))

    @property
    def is_stateful(self) -> bool:
        """Whether an invoke can affect later ones, through variables, tables or random ops."""
        return self._layout.has_variable_tensors or self._layout.has_hidden_state

    @_lazy
    def metadata(self) -> Metadata:
        """What the model says about itself: description, normalization, an exporter's JSON.

        Always present, with None or empty members where the model says nothing. Corrupt metadata
        raises `ModelError` here, and does not stop the model from running.
        """
        from tflite_cy._schema.metadata import read_metadata

        return read_metadata(self._program.buffer, self._archive)

    @property
    def files(self) -> Mapping[str, bytes]:
        """The files packed into the model, by name.

        Each look-up inflates one file. One that is corrupt, or would inflate past 256 MB, raises
        `ModelError`.
        """
        return self._archive

    @_lazy
    def labels(self) -> tuple[str, ...]:
        """The class names, or an empty tuple.

        They come from the first output that declares a label file, else from a packed file named
        like one, else from the names in an exporter's JSON.
        """
        from .packed_labels import find_labels

        return find_labels(self.metadata, self._archive)

    @_lazy
    def _is_from_ultralytics(self) -> bool:
        """Whether Ultralytics is the author, in the Support metadata or in the exporter's JSON."""
        metadata = self.metadata
        try:
            settings = metadata.json or {}
        except ModelError:
            settings = {}
        return "Ultralytics" in (metadata.author, settings.get("author"))

    @_lazy
    def _archive(self) -> PackedFiles:
        from tflite_cy._schema.archive import PackedFiles

        return PackedFiles(self._program.buffer)

    @_lazy
    def _tensor_names(self) -> Names:
        from .io_names import tensor_names

        return tensor_names(self._layout)

    @property
    def _layout(self) -> Layout:
        return self._program.layout

    def _nodes(self) -> Iterator[Operator]:
        for subgraph in self._layout.subgraphs:
            yield from subgraph.operators

    def __repr__(self) -> str:
        if "_program" not in vars(self):
            return "<Model, not loaded>"
        main = self._layout.subgraphs[0]
        nodes = sum(self.operators.values())
        parts = [
            f"{self._describe(main.inputs)} -> {self._describe(main.outputs)}",
            "1 node" if nodes == 1 else f"{nodes} nodes",
            f"{len(self._program.buffer):,} bytes",
        ]
        if self.signatures:
            parts.append(f"signatures {list(self.signatures)}")
        if self.is_stateful:
            parts.append("stateful")
        return f"<Model {self._name}: {', '.join(parts)}>"

    def _describe(self, indices: tuple[int, ...], limit: int = 4) -> str:
        from .declared import declared_form

        shown = [declared_form(self._layout.subgraphs[0], index) for index in indices[:limit]]
        if len(indices) > limit:
            shown.append(f"{len(indices) - limit} more")
        return f"({', '.join(shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return versioned(name=self._name, data=self._program.buffer.tobytes())

    def __setstate__(self, state: dict[str, Any]) -> None:
        found = state.get("format") if isinstance(state, dict) else None
        if found != FORMAT:
            raise ModelError(
                f"the pickled Model has format {found!r}, but this version of tflite_cy reads "
                f"format {FORMAT}; upgrade it, or load the .tflite file again"
            )
        # No runtime is opened here: the process may be about to choose another library.
        self._fill(state["data"], name=state["name"])
