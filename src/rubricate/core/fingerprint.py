"""Tells users' functions and judges apart by more than their names."""

import hashlib
from collections.abc import Iterator, Mapping, Set
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from re import Pattern
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType

_DEPTH = 8


def fingerprint(value: object, with_state: bool, most: int | None = None) -> str:
    """Returns a digest of an object's code and, if asked, of what its attributes and closures hold.

    With `most`, only that many parts of each container are read.
    """

    def describe(value: object, depth: int) -> str:
        """Returns the value as text: its type and its parts, down to `depth` levels."""
        if isinstance(value, str | bytes | int | float | PathLike | None):
            return repr(value)
        parts = list(islice(_parts(value, with_state), most)) if depth else []
        descriptions = []
        for part in parts:
            # The depth starts anew at code, so that nested functions are reached.
            part_depth = _DEPTH if isinstance(part, CodeType) else depth - 1
            descriptions.append(describe(part, part_depth))
        if isinstance(value, Set):
            descriptions.sort()
        return f"{type(value).__qualname__}({','.join(descriptions)})"

    return hashlib.sha256(describe(value, _DEPTH).encode()).hexdigest()[:32]


def _parts(value: object, with_state: bool) -> Iterator[object]:
    """Yields the values, one level down, that tell this value from others of its type.

    With `with_state`, they include what its attributes and closures hold, and not only its code.
    """
    if isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, *value.co_consts)
    elif isinstance(value, FunctionType):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        if with_state:
            yield from _closure_values(value)
    elif isinstance(value, MethodType):
        yield value.__func__
        yield value.__self__ if with_state else None
    elif isinstance(value, staticmethod | classmethod | property | cached_property):
        yield from (getattr(value, name, None) for name in ("__func__", "fget", "func"))
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, Pattern):
        yield from (value.pattern, value.flags)
    elif isinstance(value, type | ModuleType | BuiltinFunctionType | MemberDescriptorType):
        yield value.__name__
    elif isinstance(value, Mapping):
        for key_and_value in value.items():
            yield from key_and_value
    elif isinstance(value, Set):
        # A set's order differs between processes, and only its first parts may be read.
        yield from sorted(value, key=repr)
    elif isinstance(value, list | tuple):
        yield from value
    elif what_decides_rewards := getattr(type(value), "_what_decides_rewards", None):
        # A scorer inside a judge. Its settings lie too deep to be reached, among counts that change with each call.
        if with_state:
            yield from what_decides_rewards(value)
    elif hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        yield from _parts_of_instance(value, with_state)


def _closure_values(function: FunctionType) -> Iterator[object]:
    """Yields the values that a function has closed over, leaving out variables that are not yet assigned."""
    empty_cell = CellType()
    for cell in function.__closure__ or ():
        if empty_cell != cell:
            yield cell.cell_contents


def _parts_of_instance(instance: object, with_state: bool) -> Iterator[object]:
    """Yields the members of an object's classes, if those are the user's code, and then its state, if asked."""
    # Of a judge or a callable object, the class is the code. Any other object's class is a library's.
    if callable(instance) or hasattr(instance, "verdicts"):
        for base in type(instance).__mro__[:-1]:
            for name, member in vars(base).items():
                if name[:2] != "__" or name == "__call__":
                    yield member
    if with_state:
        state = object.__getstate__(instance)
        if state:
            yield state
