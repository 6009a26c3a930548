"""Weights as one flat vector, and the layout that names its parts."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Annotated, Any, Literal, cast

import numpy as np
from numpy.typing import NDArray


class _ByNumber:
    """Tells pydantic to write an array as its place among the tensors that travel beside a message's JSON."""

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> object:
        from pydantic_core import core_schema  # slow to import, and only a deployment needs it

        def write(array: NDArray[Any], info: Any) -> int:
            if not isinstance(array, np.ndarray):
                raise TypeError(f"A {type(array).__name__} can't cross a site's boundary.")
            info.context.append(array)
            return len(info.context) - 1

        return core_schema.with_info_plain_validator_function(
            lambda place, info: cast(Any, info.context)[str(place)],
            serialization=core_schema.plain_serializer_function_ser_schema(write, info_arg=True),
        )


Array = Annotated[NDArray[Any], _ByNumber()]
type SlotKind = Literal["trainable", "frozen", "buffer", "counter"]


@dataclass(frozen=True)
class Slot:
    """One of a module's tensors. Frozen parameters never change; counters are buffers of whole numbers."""

    name: str
    shape: tuple[int, ...]
    role: SlotKind
    start: int

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def of(self, weights: Array) -> Array:
        """This tensor as a view into `weights`."""
        return weights[self.span].reshape(self.shape)


@dataclass(frozen=True)
class Layout:
    """The tensors of a flat vector, trainable ones first, then the frozen, then the buffers."""

    slots: tuple[Slot, ...]

    @cached_property
    def by_name(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in self.slots}

    @cached_property
    def size(self) -> int:
        return sum(slot.size for slot in self.slots)

    @cached_property
    def trainable(self) -> int:
        """How many of the leading numbers take a gradient."""
        return sum(slot.size for slot in self.slots if slot.role == "trainable")

    @cached_property
    def frozen(self) -> slice:
        return slice(
            self.trainable, self.trainable + sum(slot.size for slot in self.slots if slot.role == "frozen")
        )

    @property
    def has_frozen(self) -> bool:
        return bool(self.frozen.stop > self.frozen.start)

    def with_frozen(self, others: Array, frozen: Array | float) -> Array:
        """A whole vector, from its frozen part and all the rest."""
        if len(others) == self.size:
            return others
        filler = np.broadcast_to(np.asarray(frozen, others.dtype), self.size - len(others))
        return np.concatenate([others[: self.trainable], filler, others[self.trainable :]])

    @cached_property
    def norm_statistics(self) -> list[tuple[slice, slice]]:
        """Where each normalisation layer keeps its running mean and its running variance."""
        return [
            (slot.span, self.by_name[variance].span)
            for slot in self.slots
            if slot.name.endswith("running_mean")
            and (variance := slot.name.removesuffix("mean") + "var") in self.by_name
        ]


def digest(*arrays: Array, salt: str = "") -> str:
    sha = hashlib.sha256(salt.encode())
    for array in arrays:
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()
