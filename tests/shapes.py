"""The type checker that holds every function of the library to its jaxtyping shapes."""

import typing

import beartype
import jaxtyping


def has_shape(hint):
    is_array = isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)
    return is_array or any(map(has_shape, typing.get_args(hint)))


def enforce(function):
    """Other annotations are left to mypy, so that bad arguments reach the library's own checks."""
    hints = function.__annotations__
    function.__annotations__ = {name: hint for name, hint in hints.items() if has_shape(hint)}
    return beartype.beartype(function)
