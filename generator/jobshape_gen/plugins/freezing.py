"""Copies a description into one that cannot be changed, so that no emitter affects another."""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any, NoReturn, TypeVar

_T = TypeVar("_T")


def _refuse(*arguments: object, **options: object) -> NoReturn:
    raise TypeError("the project description is read-only; change a `copy.deepcopy` of it")


# Unlike a mapping proxy and a tuple, these are still JSON to `json.dumps` and to validators.
class _FrozenDict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy is a plain dict.


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def frozen(description: _T) -> _T:
    """Return a copy of a frozen dataclass in which every dict and list is read-only too."""
    copies: dict[int, Any] = {}  # With this, a shared type is still one object in every job.

    def copy(value: Any) -> Any:
        if value is None or isinstance(value, str | int):
            return value
        if id(value) not in copies:
            copies[id(value)] = build(value)
        return copies[id(value)]

    def build(value: Any) -> Any:
        if isinstance(value, dict):
            return _FrozenDict({key: copy(each) for key, each in value.items()})
        if isinstance(value, list):
            return _FrozenList(map(copy, value))
        if type(value) is tuple:
            return tuple(map(copy, value))
        if is_dataclass(value) and not isinstance(value, type):
            names = (each.name for each in fields(value) if each.init)
            return replace(value, **{name: copy(getattr(value, name)) for name in names})
        return value

    result: _T = copy(description)
    return result
