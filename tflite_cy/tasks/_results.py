"""What the tasks give: `Classes`, `Detections` and `Segments`."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from tflite_cy._pickling import checked_state, versioned
from tflite_cy.errors import ShapeError

from ._pictures import KeptPicture, as_frame

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray
    from PIL.Image import Image
    from typing_extensions import Self

    from tflite_cy._frames.placement import Placement
    from tflite_cy._model.labels import Labels

_LINES_SHOWN = 20


class _Result:
    """Items that each have a class. An index, a slice or a mask gives a result of those items."""

    # The arrays that have an entry for each item.
    _COLUMNS: ClassVar[tuple[str, ...]]
    classes: NDArray[np.intp]
    names: Labels
    _picture: KeptPicture | None

    @property
    def labels(self) -> list[Any]:
        """Each item's name, or "class 7" where there is none."""
        return list(map(self._label, self.classes.tolist()))

    def _label(self, index: Any) -> Any:
        if isinstance(index, list):
            return list(map(self._label, index))
        return (self.names[index] if 0 <= index < len(self.names) else "") or f"class {index}"

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, key: Any) -> Self:
        if isinstance(key, bool | np.bool_):
            raise TypeError(
                f"a mask needs a value for each item, got {key}. To choose by label, compare "
                "np.array(result.labels), since labels is a list."
            )
        is_several = self.classes.ndim > 1 or isinstance(key, slice) or np.ndim(key)
        return self._part(key if is_several else [operator.index(key)])

    def __contains__(self, item: object) -> bool:
        raise TypeError(f"look for {item!r} in the result's .labels or .classes")

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def _part(self, key: Any) -> Self:
        columns = {name: getattr(self, name) for name in self._COLUMNS}
        part = type(self).__new__(type(self))
        vars(part).update(vars(self))
        vars(part).update({name: each[key] for name, each in columns.items() if each is not None})
        return part

    def draw(self, picture: Any = None) -> Image:
        """Give a new RGB image of the picture, with the result on it.

        Parameters
        ----------
        picture : path, Pillow image, array or Frame, optional
            To draw on in place of the picture that the model saw. It must be of the same size.
        """
        if self._picture is None:
            raise ValueError("there is nothing to draw on: the result did not come from a picture")
        image = self._picture.image() if picture is None else as_frame(picture)._image()
        width, height = self._picture.size
        if image.size != (width, height):
            raise ShapeError(
                f"the result is of a {width}x{height} picture, got {image.width}x{image.height}"
            )
        if len(self):
            self._draw(image)
        return image

    def _draw(self, image: Image) -> None:
        raise NotImplementedError

    def _amounts(self) -> list[str]:
        """For each item, the numbers that follow its label when it is printed."""
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = self[:_LINES_SHOWN]
        labels = [label if label.isprintable() else repr(label) for label in shown.labels]
        width = max(map(len, labels), default=0)
        lines = [f"  {a:{width}}  {b}" for a, b in zip(labels, shown._amounts(), strict=True)]
        if len(self) > len(shown):
            lines.append(f"  and {len(self) - len(shown):,} more")
        return "\n".join([f"{type(self).__name__}: {len(self) or 'none'}", *lines])

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "_picture"}
        return versioned(fields=fields, picture=self._picture and self._picture.stored())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(checked_state(state, type(self).__name__)["fields"])
        self._picture = state["picture"] and KeptPicture.restored(state["picture"])


class Classes(_Result):
    """A classifier's best classes, best first. For a batch, each member has a row for each sample.

    Attributes
    ----------
    classes : ndarray of int
    scores : ndarray
    labels : list of str
    names : tuple of str
        The name of each of the model's classes, or empty.
    """

    __module__ = "tflite_cy"
    _COLUMNS: ClassVar[tuple[str, ...]] = ("classes", "scores")

    def __init__(
        self,
        classes: NDArray[np.intp],
        scores: NDArray[Any],
        names: Labels = (),
        picture: KeptPicture | None = None,
    ) -> None:
        self.classes, self.scores, self.names, self._picture = classes, scores, names, picture

    def __getitem__(self, key: Any) -> Self:
        part = super().__getitem__(key)
        return part if part.classes.ndim else part._part(np.newaxis)

    def _amounts(self) -> list[str]:
        return [f"{score:.3f}" for score in self.scores.tolist()]

    def _draw(self, image: Image) -> None:
        from ._drawing import captions_for, draw_legend

        draw_legend(image, captions_for(self.classes.tolist(), self.labels, self._amounts()))

    def __repr__(self) -> str:
        if self.classes.ndim == 1:
            return super().__repr__()
        if not self.classes.size:
            return "Classes: none"
        best = super(Classes, self._part((slice(None), 0))).__repr__().partition("\n")[2]
        return f"Classes: the best of each of {len(self):,} samples\n{best}"


class Detections(_Result):
    """What a detector found, best first.

    Attributes
    ----------
    boxes : ndarray
        ``[N, 4]``: left, top, right and bottom in the frame's pixels, clipped to the frame.
    scores : ndarray
    classes : ndarray of int
    labels : list of str
    keypoints : ndarray or None
        ``[N, K, 3]``: x and y in the frame's pixels, and the chance that the point is visible.
    names : tuple of str
        The name of each of the model's classes, or empty.
    """

    __module__ = "tflite_cy"
    _COLUMNS = ("boxes", "scores", "classes", "keypoints")

    def __init__(
        self,
        boxes: NDArray[np.float64],
        scores: NDArray[np.float32],
        classes: NDArray[np.intp],
        keypoints: NDArray[np.float64] | None = None,
        names: Labels = (),
        picture: KeptPicture | None = None,
    ) -> None:
        self.boxes, self.scores, self.classes, self.keypoints = boxes, scores, classes, keypoints
        self.names, self._picture = names, picture

    @property
    def size(self) -> tuple[int, int]:
        """The frame's width and height. Without a frame they are 1, and boxes are fractions."""
        return self._picture.size if self._picture else (1, 1)

    def _amounts(self) -> list[str]:
        digits = 0 if self._picture else 3
        return [
            f"{score:.3f}  ({', '.join(f'{edge:.{digits}f}' for edge in box)})"
            for score, box in zip(self.scores.tolist(), self.boxes.tolist(), strict=True)
        ]

    def _draw(self, image: Image) -> None:
        from ._drawing import captions_for, draw_boxes, draw_keypoints

        amounts = [f"{score:.2f}" for score in self.scores.tolist()]
        captions = captions_for(self.classes.tolist(), self.labels, amounts)
        if self.keypoints is not None:
            for keypoints, caption in zip(self.keypoints, captions, strict=True):
                draw_keypoints(image, keypoints, caption.colour)
        draw_boxes(image, self.boxes, captions)


class Segments(_Result):
    """A class for each pixel, and the classes that occur, largest first.

    The mask is brought to the frame's size, and its pixels are counted, on first use.

    Attributes
    ----------
    mask : ndarray of int
        ``[height, width]`` of the frame. A pixel that the model did not see has class 0.
    classes : ndarray of int
    shares : ndarray
        The fraction that each of `classes` has, of the pixels that the model saw.
    labels : list of str
    names : tuple of str
        The name of each of the model's classes, or empty.
    """

    __module__ = "tflite_cy"
    _COLUMNS = ("classes", "shares")

    def __init__(
        self,
        cells: NDArray[Any],
        placement: Placement | None = None,
        names: Labels = (),
        picture: KeptPicture | None = None,
    ) -> None:
        self._cells, self._placement, self.names, self._picture = cells, placement, names, picture

    @cached_property
    def mask(self) -> NDArray[Any]:
        return self._placement.mask(self._cells) if self._placement else self._cells

    @cached_property
    def classes(self) -> NDArray[np.intp]:  # type: ignore[override]
        return np.argsort(-self._counts, kind="stable")[: np.count_nonzero(self._counts)]

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        return self._counts[self.classes] / int(self._counts.sum())

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        counts = np.bincount(self.mask.ravel())
        if self._placement:
            counts[0] -= self.mask.size - np.count_nonzero(self._placement.mask([[True]]))
        return counts

    def _amounts(self) -> list[str]:
        return [f"{share:.1%}" if share >= 0.0005 else "<0.1%" for share in self.shares.tolist()]

    def _draw(self, image: Image) -> None:
        from ._drawing import captions_for, draw_mask

        is_background = "background" in ("".join(self.names[:1]) or "background").lower()
        background = 0 if is_background else None
        captions = captions_for(self.classes.tolist(), self.labels, self._amounts(), background)
        draw_mask(image, self.mask, self.classes, captions)
