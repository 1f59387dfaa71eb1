"""Compares a generated model with a plain Pydantic one, and times inputs that are hard to check."""

import json
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

from jobshape_gen.packages import generated_temporarily, open_package
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from benchmarks.measure import Result, medians
from benchmarks.schemas import ORDER, write_project

CALLS = 2000
INPUT = {
    "id": "6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1",
    "customer": "Example Stores",
    "sku": "TEA-0042",
    "quantity": 3,
    "price": 4.75,
    "currency": "EUR",
    "express": True,
    "placed_at": "2026-03-01T09:30:00Z",
    "note": None,
    "tags": ["gift", "fragile"],
    "labels": {"channel": "web"},
    "address": {"city": "Leeds", "postcode": "LS1 4AP"},
}

BIG = 10**30
# Each case has a name, a property's schema, and its value at a given multiple of the base size.
HARD_CASES: list[tuple[str, dict[str, Any], Callable[[int], Any]]] = [
    ("uniqueItems", {"uniqueItems": True}, lambda times: [BIG + n for n in range(3000 * times)]),
    (
        "enum",
        {"items": {"enum": [BIG + n for n in range(1000)]}},
        lambda times: [BIG + 999] * 3000 * times,
    ),
    ("lookaheads", {"pattern": r"(?=.*\d)(?=.*[A-Z])"}, lambda times: "a" * 60_000 * times),
]


class Address(BaseModel, extra="forbid"):
    city: str
    postcode: str


class Order(BaseModel, extra="forbid"):
    id: UUID
    customer: str = Field(min_length=1, max_length=64)
    sku: str = Field(pattern="^[A-Z]{3}-[0-9]{4}$")
    quantity: int = Field(ge=1, le=1000)
    price: float = Field(gt=0)
    currency: Literal["EUR", "GBP", "USD"]
    express: bool = False
    placed_at: AwareDatetime
    note: str | None = None
    tags: list[str] | None = Field(default=None, max_length=10)
    labels: dict[str, str] | None = None
    address: Address | None = None


def run(folder: Path) -> Iterator[Result]:
    project = load_project(Settings(write_project(folder / "order", {"order": ORDER})))
    with generated_temporarily(project) as aside:
        generated = open_package(aside.root / aside.out)("order.models").OrderInput
    for method, data, limit in (
        ("model_validate", INPUT, 2.5),
        ("model_validate_json", json.dumps(INPUT), 1.75),
    ):
        timers = [
            timeit.Timer(partial(getattr(model, method), data)) for model in (generated, Order)
        ]
        ours, plain = medians(*(partial(timer.timeit, CALLS) for timer in timers), rounds=51)
        figures = f"{ours / CALLS * 1e6:.1f} us; plain Pydantic {plain / CALLS * 1e6:.1f} us"
        yield Result(f"{method}, 12 fields", figures, ours / plain, limit)
    yield from _growth(folder)


def _growth(folder: Path) -> Iterator[Result]:
    """Time each hard case at two sizes. Linear time gives a ratio of 10, and quadratic 100."""
    schema = {"type": "object", "properties": {name: each for name, each, _ in HARD_CASES}}
    project = load_project(Settings(write_project(folder / "hard", {"hard": schema})))
    with generated_temporarily(project) as aside:
        model = open_package(aside.root / aside.out)("hard.models").HardInput

    def validate(data: dict[str, Any]) -> None:
        with suppress(ValidationError):
            model.model_validate(data)

    for name, _, value in HARD_CASES:
        small, large = medians(*(partial(validate, {name: value(n)}) for n in (1, 10)), rounds=5)
        figures = f"{small * 1e3:.1f} ms; at ten times the size {large * 1e3:.1f} ms"
        yield Result(f"{name}, growth with size", figures, large / small, 20)
