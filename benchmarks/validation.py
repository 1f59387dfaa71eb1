"""Compares a generated model with a plain Pydantic one, and times inputs that are hard to check."""

import json
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

from jobshape_gen.packages import generated_temporarily, open_package
from jobshape_gen.project import load_project
from jobshape_gen.settings import Settings
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from benchmarks.measure import Result
from benchmarks.schemas import ORDER, write_project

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

MONEY = {
    "title": "Money",
    "type": "object",
    "properties": {
        "amount": {"type": "string", "x-type": "decimal"},
        "currency": ORDER["properties"]["currency"],
    },
    "required": ["amount", "currency"],
    "additionalProperties": False,
}
ID, NOW = UUID("6f1c2a9e-3b7d-4c58-9a10-52e4d8b7c3f1"), datetime(2026, 3, 1, 9, 30, 5, 250, UTC)
AMOUNT = Decimal("4.75")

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


class Money(BaseModel, extra="forbid"):
    amount: Decimal
    currency: Literal["EUR", "GBP", "USD"]


class Line(BaseModel, extra="forbid"):
    sku: str = Field(pattern="^[A-Z]{3}-[0-9]{4}$")
    quantity: int = Field(ge=1, le=1000)
    price: float = Field(gt=0)


class Basket(BaseModel, extra="forbid"):
    id: UUID
    customer: str = Field(min_length=1, max_length=64)
    placed_at: AwareDatetime
    lines: list[Line]


class InvoiceLine(Line):
    price: Money  # type: ignore[assignment]


class Invoice(Basket):
    lines: list[InvoiceLine]  # type: ignore[assignment]


def run(folder: Path) -> Iterator[Result]:
    yield from _validating(folder)
    yield from _constructing(folder)
    yield from _growth(folder)


def _models(root: Path, name: str, schema: dict[str, Any]) -> Any:
    """Generate one job, and return its module of models."""
    with generated_temporarily(
        load_project(Settings(write_project(root, {name: schema})))
    ) as aside:
        return open_package(aside.root / aside.out)(f"{name}.models")


def _least_times(*contenders: Callable[[], object], calls: int, rounds: int) -> list[float]:
    """Return each one's least CPU time per call, in seconds. Other processes disturb that least."""
    timers = [timeit.Timer(each, timer=time.thread_time) for each in contenders]
    taken = [[timer.timeit(calls) / calls for timer in timers] for _ in range(rounds)]
    return [min(each) for each in zip(*taken, strict=True)]


def _beside_pydantic(name: str, *ours_and_plain: Callable[[], object], limit: float) -> Result:
    ours, plain = _least_times(*ours_and_plain, calls=100, rounds=500)
    figures = f"{ours * 1e6:.1f} us; plain Pydantic {plain * 1e6:.1f} us"
    return Result(name, figures, ours / plain, limit)


def _validating(folder: Path) -> Iterator[Result]:
    generated = _models(folder / "order", "order", ORDER).OrderInput
    for method, data, limit in (
        ("model_validate", INPUT, 2.5),
        ("model_validate_json", json.dumps(INPUT), 1.5),
    ):
        ours, plain = (partial(getattr(model, method), data) for model in (generated, Order))
        yield _beside_pydantic(f"{method}, 12 fields", ours, plain, limit=limit)


def _constructing(folder: Path) -> Iterator[Result]:
    """Time all the constructor calls that an order of three lines takes."""
    baskets = _models(folder / "basket", "basket", _with_lines(ORDER["properties"]["price"]))
    shared = folder / "invoice" / "schema" / "shared"
    shared.mkdir(parents=True)
    (shared / "money.json").write_text(json.dumps(MONEY))
    invoices = _models(folder / "invoice", "invoice", _with_lines({"$ref": "shared/money.json"}))

    for name, ours, plain in (
        ("lines as dicts", (baskets.BasketInput, dict), (Basket, dict)),
        ("lines as models", (baskets.BasketInput, baskets.Line), (Basket, Line)),
        ("lines and Money as dicts", (invoices.InvoiceInput, dict, dict), (Invoice, dict, dict)),
        (
            "lines and Money as models",
            (invoices.InvoiceInput, invoices.Line, invoices.Money),
            (Invoice, InvoiceLine, Money),
        ),
    ):
        calls = partial(_construct, *ours), partial(_construct, *plain)
        yield _beside_pydantic(f"constructing an order, {name}", *calls, limit=4)


def _with_lines(price: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of an order with lines, each of which has this schema for its price."""

    def closed(*borrowed: str, **own: dict[str, Any]) -> dict[str, Any]:
        properties = {name: ORDER["properties"][name] for name in borrowed} | own
        return ORDER | {"properties": properties, "required": list(properties)}

    line = closed("sku", "quantity", price=price) | {"title": "Line"}
    return closed("id", "customer", "placed_at", lines={"type": "array", "items": line})


def _construct(order: Any, line: Any, money: Any = None) -> object:
    lines = [
        line(
            sku="TEA-0042",
            quantity=quantity,
            price=money(amount=AMOUNT, currency="EUR") if money else 4.75,
        )
        for quantity in (1, 2, 3)
    ]
    return order(id=ID, customer="Example Stores", placed_at=NOW, lines=lines)


def _growth(folder: Path) -> Iterator[Result]:
    """Time each hard case at two sizes. Linear time gives a ratio of 10, and quadratic 100."""
    schema = {"type": "object", "properties": {name: each for name, each, _ in HARD_CASES}}
    model = _models(folder / "hard", "hard", schema).HardInput

    def validate(data: dict[str, Any]) -> None:
        with suppress(ValidationError):
            model.model_validate(data)

    for name, _, value in HARD_CASES:
        sizes = (partial(validate, {name: value(n)}) for n in (1, 10))
        small, large = _least_times(*sizes, calls=1, rounds=5)
        figures = f"{small * 1e3:.1f} ms; at ten times the size {large * 1e3:.1f} ms"
        yield Result(f"{name}, growth with size", figures, large / small, 20)
