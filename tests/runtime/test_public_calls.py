"""What holds for every public call of the runtime."""

import inspect
import re

import jobshape
import pytest
from jobshape import App, Context, celery, http, testing

WITHOUT_DATABASE = {
    "around",
    "close",
    "handler",
    "lifespan",
    "on",
    "plan",
    "schedule",
    "stop",
    "upgrade",
}


def methods(of):
    return {name: each for name, each in inspect.getmembers(of, callable) if name[0] != "_"}


def public_calls():
    app = App("memory://")
    calls = {"App": App.__init__}
    for owner in (App, Context, app.aio):
        prefix = getattr(owner, "__name__", "aio")
        calls |= {f"{prefix}.{name}": each for name, each in methods(owner).items()}
    for module in (jobshape, celery, http, testing):
        exported = {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
        calls |= {name: each for name, each in exported.items() if inspect.isfunction(each)}
    app.close()
    return calls


CALLS = public_calls()


@pytest.mark.parametrize("name", CALLS)
def test_a_docstring_explains_each_parameter(name):
    text = inspect.getdoc(CALLS[name])
    assert text
    explained = set(re.findall(r"^    \**(\w+): \S", text, re.MULTILINE))
    assert set(inspect.signature(CALLS[name]).parameters) - {"self"} <= explained


def test_every_method_that_uses_the_database_is_a_coroutine_on_aio(memory):
    coroutines = methods(memory.aio)
    assert coroutines.keys() == methods(App).keys() - WITHOUT_DATABASE
    assert all(map(inspect.iscoroutinefunction, coroutines.values()))
