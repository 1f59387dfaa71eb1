"""Reads a task's source, for what its options do not say: whether it retries itself, and how."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Body:
    """What a task's function, and each decorator's wrapper around it, is seen to do."""

    is_bound: bool
    retries: list[ast.Call]  # The calls of a method called `retry`.
    lends_task: bool  # Whether code that cannot be seen gets the task, and so may retry it.
    names: set[str]  # The variables and attributes that it mentions.
    own_attributes: set[str]  # The attributes of the bound task that it mentions.
    returns_value: bool


def read_body(task: Any) -> Body:
    is_bound = not isinstance(inspect.getattr_static(type(task), "run"), staticmethod)
    functions = list(_definitions(type(task).run))
    nodes = [node for each in functions for node in ast.walk(each)]
    attributes = [each for each in nodes if isinstance(each, ast.Attribute)]
    variables = [each for each in nodes if isinstance(each, ast.Name)]
    parameters = [*functions[-1].args.posonlyargs, *functions[-1].args.args] if functions else []
    own = parameters[0].arg if is_bound and parameters else None
    of_task = [a for a in attributes if isinstance(a.value, ast.Name) and a.value.id == own]
    own_attributes = {each.attr for each in of_task}
    return Body(
        is_bound=is_bound,
        retries=[
            each
            for each in nodes
            if isinstance(each, ast.Call) and getattr(each.func, "attr", None) == "retry"
        ],
        lends_task=is_bound
        and (
            not functions
            or sum(each.id == own for each in variables) > len(of_task)
            or any(_is_own_method(task, name) for name in own_attributes)
        ),
        names={each.attr for each in attributes} | {each.id for each in variables},
        own_attributes=own_attributes,
        returns_value=bool(functions) and _returns_value(functions[-1]),
    )


def _definitions(function: Any) -> Iterator[ast.FunctionDef]:
    """Yield the source of a function's wrappers and then its own, apart from Celery's wrappers."""
    while function is not None:
        with suppress(AttributeError, OSError, SyntaxError, TypeError):
            if not function.__globals__["__name__"].startswith("celery."):
                source = inspect.getsource(function.__code__)
                # Removing an indentation would fail if a string's line has less of it.
                tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
                yield from [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)][:1]
        function = getattr(function, "__wrapped__", None)


def _is_own_method(task: Any, name: str) -> bool:
    found = getattr(type(task), name, None)
    return inspect.isfunction(found) and not found.__module__.startswith("celery.")


def _returns_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return node.value is not None and getattr(node.value, "value", ...) is not None
    inside = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.FunctionDef))
    return any(map(_returns_value, inside))
