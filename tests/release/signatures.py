"""Signatures in plain JSON, as names.json holds them."""

import inspect
import re


def parameters(function):
    """The name, the kind and the default of each parameter. A required one has None."""
    found = inspect.signature(function).parameters.values()
    return [[item.name, item.kind.name, _default(item)] for item in found if item.name != "self"]


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return re.sub(r" at 0x\w+", "", repr(parameter.default))


def _set_fields(default):
    """A record that has gained a field which is None is still the same default."""
    return default and re.sub(r", \w+=None", "", default)


def breaks(released, today):
    """The ways in which a call that suited the released parameters could now go wrong."""
    problems = []
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(today)}
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in [other for _, other, _ in today]:
                problems.append(f"*{name} is gone")
            continue
        if name not in now:
            problems.append(f"{name} is gone")
            continue
        new_place, new_kind, new_default = now[name]
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
            problems.append(f"{name} is now {new_kind}")
        if kind != "KEYWORD_ONLY" and new_place != place:
            problems.append(f"{name} has moved")
        if default is not None and _set_fields(new_default) != _set_fields(default):
            problems.append(f"{name} now defaults to {new_default}, not {default}")
    known = [name for name, _, _ in released]
    for name, kind, default in today:
        if name not in known and default is None and not kind.startswith("VAR_"):
            problems.append(f"{name} is new and required")
    return problems
