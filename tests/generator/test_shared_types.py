"""A definition outside a job's own file is one type in the whole project."""

import copy
import json
import pickle

import pytest
from jobshape import App
from jobshape.openapi import Interface, document
from jobshape_gen.packages import open_package
from openapi_spec_validator import validate
from pydantic import ValidationError, create_model
from support import compilers
from support.documents import as_served
from support.projects import DRAFT_7, Project, closed

TEXT = {"type": "string"}
TEN = {"amount": "10.00", "currency": "EUR"}
CARD = {"kind": "card", "number": "4242424242424242"}


def ref(name):
    return {"$ref": f"shared/{name}"}


COMMON = {
    "OrderId": TEXT | {"format": "uuid", "description": "Identifies an order."},
    "Note": {"type": ["string", "null"]},
    "Tags": {"type": "array", "items": TEXT},
    "Card": closed({"kind": {"const": "card"}, "number": TEXT}, "kind", "number"),
    "Payment": {
        "description": "How to pay.",
        "oneOf": [{"$ref": "#/$defs/Card"}, closed({"kind": {"const": "cash"}}, "kind")],
    },
    "Tree": {"anyOf": [TEXT, closed({"left": {"$ref": "#/$defs/Tree"}})]},
    "Json": {"anyOf": [TEXT, {"type": "array", "items": {"$ref": "#/$defs/Json"}}]},
}
MONEY = closed(
    {"amount": TEXT | {"pattern": "^[0-9]+\\.[0-9]{2}$"}, "currency": {"$ref": "../currency.json"}},
    "amount",
    "currency",
)
FILES = {
    "currency.json": {"description": "An ISO code.", "enum": ["EUR", "USD"]},
    "money/v1.json": MONEY,
    "common.json": {"$defs": COMMON},
}
MONEY_REF = ref("money/v1.json")
USES = {name.lower(): ref(f"common.json#/$defs/{name}") for name in COMMON}
EUROS = MONEY_REF | {"properties": {"currency": {"const": "EUR"}}}
JOBS = {
    "charge": closed({"total": MONEY_REF, **USES}, "total") | {"x-job": {"result": MONEY_REF}},
    "refund": closed(
        {"amount": {"allOf": [MONEY_REF]}, "currency": ref("currency.json"), **USES},
        "amount",
        **{"$schema": DRAFT_7},
    ),
    "pay_out": closed({"euros": EUROS, "card": USES["card"] | {"writeOnly": True}}, "euros"),
}


def write_shop(project):
    for name, schema in FILES.items():
        project.write(f"schema/shared/{name}", schema)
    assert "warning" not in project.generate(**JOBS).output
    return project


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return write_shop(Project(tmp_path_factory.mktemp("shop")))


def test_inputs_and_results_of_all_jobs_use_one_class(shop):
    shared, jobs = shop.module("shared"), shop.module("jobs")
    values = [
        jobs.charge.model(total=TEN).total,
        jobs.charge.result.validate(TEN),
        jobs.refund.model(amount=TEN).amount,
        jobs.pay_out.model(euros=TEN).euros,
    ]
    assert {type(each) for each in values} == {shared.Money}
    assert values == [shared.Money(**TEN)] * 4
    assert shop.module("charge.models").Money is shop.module("refund.models").Money is shared.Money
    assert shop.module("charge.models").ChargeResult is shared.Money
    assert type(jobs.refund.model(amount=TEN, payment=CARD).payment) is shared.Card


def test_each_definition_is_declared_once_in_each_language(shop):
    files = {name: text.decode() for name, text in shop.files("generated").items()}
    for declaration in ("class Money(", "export interface Money ", "export type Payment "):
        assert sum(text.count(declaration) for text in files.values()) == 1
    written = as_served(files["generated/openapi.json"])
    validate(written)
    assert [name for name in written["components"]["schemas"] if "Money" in name] == ["Money"]
    assert written == document(Interface.of(getattr(shop.module("jobs"), name)) for name in JOBS)


def test_enums_unions_and_scalars_have_aliases_with_their_descriptions(shop):
    python, typescript = shop.read("generated/shared/__init__.py"), shop.read("generated/shared.ts")
    assert 'Currency: TypeAlias = Literal["EUR", "USD"]\n"""An ISO code."""' in python
    assert 'OrderId: TypeAlias = UUID\n"""Identifies an order."""' in python
    assert 'Payment: TypeAlias = Card | CashPayment\n"""How to pay."""' in python
    assert "/** Identifies an order. */\nexport type OrderId = string;" in typescript
    assert "    orderid: OrderId | None = None" in shop.read("generated/charge/models.py")
    assert "  payment?: Payment;" in shop.read("generated/refund/types.ts")


def test_aliases_keep_nulls_and_recursion_exact(shop):
    data = {"total": TEN, "note": None, "tree": {"left": {"left": "x"}}, "json": [["a"], "b"]}
    model = shop.module("jobs").charge.model
    assert model.model_validate(data).model_dump() == data
    assert model(total=TEN, note=None, tags=None).model_dump() == {"total": TEN, "note": None}


def test_a_rule_that_a_use_adds_holds_for_an_instance_of_the_shared_class(shop):
    dollars = shop.module("shared").Money(amount="1.00", currency="USD")
    with pytest.raises(ValidationError, match=r"euros\.currency"):
        shop.module("jobs").pay_out.model(euros=dollars)


@pytest.mark.parametrize(
    "addition",
    [
        {"properties": {"amount": {"writeOnly": True}}},
        {"properties": {"amount": {"default": "0.00"}}},
        {"properties": {"memo": TEXT}},
    ],
)
def test_a_use_that_adds_more_than_rules_gets_a_class_of_its_own(project, addition):
    project.write("schema/shared/money.json", {"type": "object", "properties": {"amount": TEXT}})
    model = project.model(closed({"total": ref("money.json") | addition}))
    assert type(model(total={}).total).__name__ == "Total"


def test_a_definition_is_hidden_only_where_it_is_secret(shop):
    jobs, card = shop.module("jobs"), shop.module("shared").Card(**CARD)
    secret = jobs.pay_out.model(euros=TEN, card=card)
    copies = (secret.card, copy.deepcopy(secret.card), pickle.loads(pickle.dumps(secret.card)))
    assert [CARD["number"] in repr(each) for each in (secret, *copies)] == [False] * 4
    assert (secret.card, secret.card.model_dump()) == (card, CARD)
    assert CARD["number"] in repr(card)
    assert CARD["number"] in repr(jobs.charge.model(total=TEN, card=secret.card))

    app = App("memory://")
    [hidden], [shown] = (
        app.enqueue(jobs.pay_out, secret),
        app.enqueue(jobs.charge, {"total": TEN, "card": card}),
    )
    assert str(app.get(hidden.handle).input.card) == "<redacted>"
    assert app.get(shown.handle).input.card == card


def test_a_secret_that_only_one_branch_marks_inside_a_shared_class_stays_hidden(project):
    project.write("schema/shared/card.json", COMMON["Card"])
    mark = {"properties": {"card": {"properties": {"number": {"writeOnly": True}}}}}
    marked = closed({"card": ref("card.json"), "live": {}}, dependentSchemas={"live": mark})
    project.generate(marked=marked, plain=closed({"card": ref("card.json")}))
    jobs = project.module("jobs")
    job = jobs.marked.model(card=CARD, live=True)
    assert CARD["number"] not in repr(job) + repr(job.card)
    assert CARD["number"] in repr(jobs.plain.model(card=CARD))


def test_a_model_of_ones_own_documents_a_shared_definition_once(shop):
    fields = {
        "job": (shop.module("jobs").refund.model, ...),
        "price": (shop.module("shared").Money, ...),
    }
    assert {"Money", "Currency"} <= create_model("Own", **fields).model_json_schema()[
        "$defs"
    ].keys()


def test_a_definition_in_a_jobs_file_is_shared_once_another_job_refers_to_it(project):
    line = {"$ref": "#/$defs/Line"}
    order = closed({"line": line}, **{"$defs": {"Line": closed({"sku": TEXT})}})
    project.generate(order=order, ship=closed({"line": {"$ref": "order.json#/$defs/Line"}}))
    jobs = project.module("jobs")
    assert jobs.order.model(line={}).line == jobs.ship.model(line={}).line


def test_a_part_of_a_definition_is_one_class_whether_or_not_a_job_refers_to_it(project):
    project.write("schema/shared/order.json", closed({"address": closed({"city": TEXT})}))
    part = ref("order.json#/properties/address")
    project.generate(
        a=closed({"order": ref("order.json")}), b=closed({"order": ref("order.json"), "to": part})
    )
    first, second = (getattr(project.module("jobs"), name).model for name in "ab")
    assert type(first(order={"address": {}}).order.address) is type(second(to={}).to)
    assert first(order={}).order == second(order={}).order


def test_a_file_that_two_drafts_read_differently_stays_exact_in_both(project):
    project.write("schema/shared/count.json", closed({"n": {"type": "integer"}}))
    old = {"$schema": "http://json-schema.org/draft-04/schema#"}
    project.generate(a=closed({"c": ref("count.json")}), b=closed({"c": ref("count.json")}, **old))
    assert project.module("a.models").Count(n=1.0).n == 1
    with pytest.raises(ValidationError):
        type(project.module("jobs").b.model(c={}).c)(n=1.0)


def test_a_job_may_be_called_shared(project):
    project.write("schema/common/money.json", closed({"amount": TEXT}))
    project.generate(shared=closed({"total": {"$ref": "common/money.json"}}))
    assert (
        type(project.module("jobs").shared.model(total={}).total) is project.module("shared").Money
    )
    assert project.run("export", "out", "--name", "acme_jobs").exit_code == 0
    exported = open_package(project.root / "out" / "acme_jobs")("shared")
    assert (exported.NAME, exported.Money.__name__) == ("shared", "Money")


PYTHON = """
from typing import assert_never
from PACKAGE.charge.models import ChargeInput, ChargeResult
from PACKAGE.pay_out.models import PayOutInput
from PACKAGE.refund.models import Money, RefundInput
from PACKAGE.shared import Card, CashPayment, Currency, Payment

def forward(job: ChargeInput) -> ChargeResult:
    currency: Currency = job.total.currency
    RefundInput(amount=job.total, currency=currency, orderid=job.orderid, payment=job.payment)
    PayOutInput(euros=Money(amount="1.00", currency="EUR"), card=job.card)
    return job.total

def describe(payment: Payment) -> str:
    match payment:
        case Card():
            return payment.number
        case CashPayment():
            return "cash"
    assert_never(payment)
"""
TYPESCRIPT = """
import type { ChargeInput, ChargeResult } from "./generated/charge/types";
import type { Money, RefundInput } from "./generated/refund/types";
import type { Currency } from "./generated/shared";

export function forward(job: ChargeInput): [RefundInput, ChargeResult, Currency] {
  const total: Money = job.total;
  return [{ amount: total, payment: job.payment }, total, total.currency];
}
"""


def test_values_pass_between_jobs_under_every_type_checker(shop):
    shop.write("use.py", PYTHON.replace("PACKAGE", "generated"))
    shop.write("use.ts", TYPESCRIPT)
    assert compilers.mypy(shop.root, "use.py") + compilers.ruff(shop.root, "generated") == ""
    assert compilers.pyright(shop.root, "use.py", "generated") == ""
    assert compilers.tsc(shop.root, "use.ts", "generated/client.ts") == ""


TYPED_DICTS = """
from acme_jobs.charge.models import ChargeInput
from acme_jobs.refund.models import Money, RefundInput
from acme_jobs.shared import Currency

def forward(job: ChargeInput) -> tuple[RefundInput, Money, Currency]:
    return {"amount": job["total"]}, job["total"], job["total"]["currency"]
"""


@pytest.mark.parametrize("options", [[], ["--types-only"]])
def test_an_export_has_the_shared_types_too(shop, options):
    folder = shop.root / f"out{len(options)}"
    assert shop.run("export", folder.name, "--name", "acme_jobs", *options).exit_code == 0
    load = open_package(folder / "acme_jobs")
    assert load("charge.models").Money is load("refund.models").Money is load("shared").Money
    (folder / "use.py").write_text(
        TYPED_DICTS if options else PYTHON.replace("PACKAGE", "acme_jobs")
    )
    assert compilers.mypy(folder, "use.py") + compilers.pyright(folder, "use.py") == ""
    assert "./shared" in json.loads((folder / "package.json").read_text())["exports"]
    assert compilers.tsc(shop.root, f"{folder.name}/typescript/client.ts") == ""
