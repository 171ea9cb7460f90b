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

    def described(value: object, depth: int) -> str:
        if isinstance(value, str | bytes | int | float | PathLike | None):
            return repr(value)
        parts = list(islice(_parts(value, with_state), most)) if depth else []
        inner = [described(part, _DEPTH if isinstance(part, CodeType) else depth - 1) for part in parts]
        return f"{type(value).__qualname__}({','.join(sorted(inner) if isinstance(value, Set) else inner)})"

    return hashlib.sha256(described(value, _DEPTH).encode()).hexdigest()[:32]


def _parts(value: object, with_state: bool) -> Iterator[object]:
    if isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, *value.co_consts)
    elif isinstance(value, FunctionType):
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from (cell.cell_contents for cell in value.__closure__ or () if with_state and CellType() != cell)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__ if with_state else None)
    elif isinstance(value, staticmethod | classmethod | property | cached_property):
        yield from (getattr(value, name, None) for name in ("__func__", "fget", "func"))
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, Pattern):
        yield from (value.pattern, value.flags)
    elif isinstance(value, type | ModuleType | BuiltinFunctionType | MemberDescriptorType):
        yield value.__name__
    elif isinstance(value, Mapping | Set | list | tuple):
        yield from (part for pair in value.items() for part in pair) if isinstance(value, Mapping) else value
    elif describe := getattr(type(value), "_what_decides_rewards", None):
        # A scorer inside a judge. Its settings lie too deep to be reached, among counts that change with each call.
        yield from describe(value) if with_state else ()
    elif hasattr(value, "__dict__") or hasattr(value, "__slots__"):
        # Of a judge or a callable object, the class is the code. Any other object's class is a library's.
        for kind in type(value).__mro__[:-1] if callable(value) or hasattr(value, "verdicts") else ():
            yield from (each for name, each in vars(kind).items() if name[:2] != "__" or name == "__call__")
        yield from [state] if with_state and (state := object.__getstate__(value)) else ()
