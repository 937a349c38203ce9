"""Tells one version of a program from another, so that a cache can notice a change.

`package_digest` does that for this package, and `identity` for a user's code and settings. The two
are kept apart, since an upgrade is no change of the user's: in an `identity`, whatever belongs to
this package is described by its public name and its arguments alone, and never by its code.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import dis
import functools
import inspect
import itertools
import numbers
import sys
import textwrap
from pathlib import Path
from types import CodeType, FunctionType
from typing import TypeAlias

from tfpacbayes.digests import file_digest, json_digest

Json: TypeAlias = "bool | float | str | list[Json] | dict[str, Json] | None"
PACKAGE = "tfpacbayes"
_SOURCE_SUFFIXES = (".py", ".pyi", ".html", ".css", ".json")
# Stored descriptions have these arguments even at their defaults. Never add to them.
_ALWAYS_STATED = {
    "Gaussian": "stddev zero_mean",
    "SpikeAndSlab": "spike_weight spike_stddev slab_stddev learn_scales",
    "PacBayesLoss": "objective surrogate lam gradient_penalty delta sample_size",
    "SlabSchedule": "start end switch_step shape",
    "Within": "tolerance max_error",
    "AbsoluteError": "clip",
}


def package_digest() -> str:
    """The digest of this package's files. Unlike its version, it tells two checkouts apart."""
    root = Path(__file__).parent
    paths = (path for path in root.rglob("*") if path.suffix in _SOURCE_SUFFIXES)
    return json_digest({path.relative_to(root).as_posix(): file_digest(path) for path in paths})


def identity(value: object, _callers: tuple[object, ...] = ()) -> Json:
    """Plain data, Keras objects and functions by content; anything else only by its type.

    `_callers` holds the values that contain this one, so that a circle ends.
    """
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if any(value is caller for caller in _callers):
        return "itself"
    inner = functools.partial(identity, _callers=(*_callers, value))
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, dict):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, FunctionType | type) and is_ours(value):
        return _name(value)
    if isinstance(value, FunctionType):
        return [_code(value), inner(_constants(value))]
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, type):
        return value.__qualname__
    kind = type(value)
    if dataclasses.is_dataclass(value):
        return [_name(kind), inner(_without_defaults(kind, vars(value)))]
    if hasattr(value, "get_config") and _name(kind) != f"{PACKAGE}.":
        with contextlib.suppress(NotImplementedError):
            return [_name(kind), inner(_without_names(_without_defaults(kind, value.get_config())))]
    return _name(kind)


def is_ours(definition: type | FunctionType) -> bool:
    """Whether a class or a function belongs to this package."""
    return str(definition.__module__).partition(".")[0] == PACKAGE


def _name(definition: type | FunctionType) -> str:
    """One of ours starts with the package's name, which is all that a private one has."""
    name = definition.__qualname__
    if not is_ours(definition) or name in _ALWAYS_STATED:
        return name
    packages = itertools.accumulate(definition.__module__.split("."), "{}.{}".format)
    is_public = any(name in getattr(sys.modules.get(one), "__all__", ()) for one in packages)
    return f"{PACKAGE}.{name if is_public else ''}"


def _without_defaults(kind: type, members: dict[str, object]) -> dict[str, object]:
    """Leaves out our own arguments at their defaults, since a release may add some."""
    ours = next((cls for cls in kind.__mro__ if is_ours(cls)), None)
    if ours is None:
        return members
    always = _ALWAYS_STATED.get(ours.__qualname__, "").split()
    at_defaults = {
        name
        for name, parameter in inspect.signature(ours).parameters.items()
        if isinstance(members.get(name), str | numbers.Real | tuple | None)
        and members.get(name) == parameter.default
    }.difference(always)
    return {name: value for name, value in members.items() if name not in at_defaults}


def _code(function: FunctionType) -> str:
    """The source without comments and layout, or else the bytecode."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        return _bytecode(function.__code__)


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return f"{code.co_code.hex()} {code.co_names} {constants}"


def read_by(function: FunctionType) -> dict[str, object]:
    """The globals that a function reads, and what its closure holds, by name."""
    reads = {name: function.__globals__.get(name) for name in sorted(_names(function.__code__))}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            reads[name] = cell.cell_contents
    return reads


def _constants(function: FunctionType) -> dict[str, object]:
    """Its defaults, and the constants and neighbouring functions that it reads."""
    # Lists and objects are left out, because they often gather state while the code runs.
    kept = {
        name: value
        for name, value in read_by(function).items()
        if isinstance(value, str | numbers.Real | tuple)
        or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    }
    return {**kept, "(defaults)": [function.__defaults__, function.__kwdefaults__]}


def _names(code: CodeType) -> set[str]:
    """The global variables that the code reads."""
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    own = {i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"}
    return own.union(*nested)


def _without_names(config: object) -> object:
    """Keras numbers the names differently each time."""
    if isinstance(config, dict):
        if str(config.get("module")).partition(".")[0] == PACKAGE:  # A layer of ours in a model.
            return f"{PACKAGE}."
        return {key: _without_names(item) for key, item in config.items() if key != "name"}
    return [_without_names(item) for item in config] if isinstance(config, list) else config
