"""Shared types get readable names, and keep them from one accepted change to the next."""

import json
import re

import pytest
from support.projects import closed

TEXT = {"type": "string"}


def thing(field="a", **keywords):
    return closed({field: TEXT}, **keywords)


def classes(project, module="shared/__init__.py"):
    return re.findall(r"^class (\w+)", project.read(f"generated/{module}"), re.MULTILINE)


def use_all(project, files, fragment=""):
    for name, schema in files.items():
        project.write(f"schema/shared/{name}", schema)
    return closed({f"p{n}": {"$ref": f"shared/{name}{fragment}"} for n, name in enumerate(files)})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"money/v1.json": thing(), "address/v1.json": thing()}, "Address Money"),
        ({"money/v1.json": thing(), "money/v2.json": thing()}, "MoneyV1 MoneyV2"),
        ({"m.json": thing(title="Money")}, "Money"),
        ({"postal-address.schema.json": thing(title="Where to send it, " * 3)}, "PostalAddress"),
        (
            {"billing/address.json": thing(), "shipping/address.json": thing()},
            "BillingAddress ShippingAddress",
        ),
        ({"address.json": thing(), "billing/address.json": thing()}, "Address BillingAddress"),
        ({"a/x/v1.json": thing(), "b/x/v1.json": thing()}, "AX BX"),
        ({"model.json": thing(), "job_input.json": thing()}, "SharedJobInput SharedModel"),
        (
            {
                "a.json": closed({"geo": thing()}),
                "b.json": closed({"geo": thing(), "box": thing()}),
            },
            "A AGeo B BGeo Box",
        ),
    ],
)
def test_names_do_not_depend_on_the_order_of_use(project, files, expected):
    project.generate(job=use_all(project, files))
    first = project.read("generated/shared/__init__.py")
    assert sorted(classes(project)) == expected.split()
    project.generate(job=use_all(project, dict(reversed(files.items()))))
    assert project.read("generated/shared/__init__.py") == first


def test_a_key_in_defs_comes_before_a_title_and_is_qualified_by_its_file(project):
    file = {"$defs": {"Line": thing(title="An item")}}
    project.generate(
        job=use_all(project, {"order.json": file, "invoice.json": file}, "#/$defs/Line")
    )
    assert classes(project) == ["InvoiceLine", "OrderLine"]


def test_a_shared_name_that_the_api_uses_gets_a_component_of_its_own(project):
    project.generate(job=use_all(project, {"problem.json": thing()}))
    components = json.loads(project.read("generated/openapi.json"))["components"]["schemas"]
    assert list(components["Shared.Problem"]["properties"]) == ["a"]
    assert "detail" in components["Problem"]["properties"]


def test_accepted_names_stay_when_a_rival_appears(project):
    files = {"billing/address.json": closed({"geo": thing()})}
    project.release(use_all(project, files))
    project.generate(other=use_all(project, {"shipping/address.json": closed({"geo": thing("b")})}))
    assert classes(project) == ["Geo", "Address", "ShippingAddressGeo", "ShippingAddress"]
    assert project.run("accept").exit_code == 0
    assert project.run("check").exit_code == 0


def test_a_jobs_own_class_gives_way_to_a_shared_one_only_if_the_job_uses_that(project):
    shared = use_all(project, {"address.json": thing()})
    both = closed(shared["properties"] | {"address": thing("b")})
    project.generate(a=both, b=closed({"address": thing("b")}))
    assert project.module("a.models").Address is project.module("shared").Address
    assert classes(project, "b/models.py") == ["Address", "BInput"]
    assert project.module("a.models").AInput(address={"b": ""}).address.b == ""


def test_an_older_version_uses_the_shared_class_until_the_definition_changes(project):
    currency = {"enum": ["EUR", "USD"]}
    money = closed({"amount": TEXT, "currency": {"$ref": "../currency.json"}})
    project.write("schema/shared/currency.json", currency)
    schema, result = use_all(project, {"money/v1.json": money}), {"$ref": "shared/money/v1.json"}
    project.release(schema, result=result)
    project.write("schema/shared/money/v1.json", money | {"description": "Reworded."})
    project.release(schema | {"required": ["p0"]}, version=2, result=result)
    assert project.module("job.v1.models").Money is project.module("shared").Money

    project.write("schema/shared/money/v1.json", money | {"required": ["amount"]})
    job = project.release(schema | {"required": ["p0"]}, version=3, result=result)
    old = project.module("job.v1.models")
    assert classes(project, "job/v1/models.py") == ["Money", "JobInput", "JobResultHolder"]
    assert old.Currency is project.module("shared").Currency
    assert job.older[0].model(p0={}).p0 == job.older[0].result.validate({}) == old.Money()
    assert project.run("check").exit_code == 0


def test_diff_reports_only_what_changed_in_a_shared_definition(project):
    def money(limit, title="Money"):
        return closed({"amount": TEXT | {"maxLength": limit}, "geo": thing()}, title=title)

    project.write("schema/shared/sku.json", TEXT)
    schema = use_all(project, {"m/v1.json": money(5)})
    schema["properties"] |= {
        "strict": {"$ref": "shared/m/v1.json", "required": ["amount"]},
        "hidden": {"$ref": "shared/m/v1.json", "writeOnly": True},
        "sku": {"$ref": "shared/sku.json"},
    }
    project.release(schema)

    def changes():
        [job] = json.loads(project.run("diff", "--format", "json").output)["jobs"]
        return {each["message"] for each in job["changes"]}

    project.write("schema/shared/m/v1.json", money(6))
    assert {each for each in changes() if "more values" not in each} == {
        "maxLength went from 5 to 6"
    }
    project.write("schema/shared/m/v1.json", money(5, "Price"))
    assert changes() == {"its class Money is now Price"}


def test_a_secret_of_a_later_version_is_hidden_in_an_older_one_that_shares_its_class(project):
    schema = use_all(project, {"account.json": thing("number")})
    project.release(schema)
    secret = schema["properties"]["p0"] | {"properties": {"number": {"writeOnly": True}}}
    job = project.release(closed({"p0": secret}), version=2)
    assert "12345678" not in repr(job.older[0].model(p0={"number": "12345678"}))


AUTH = closed({"user": TEXT, "tls": closed({"ca": TEXT})})


def test_identical_inline_objects_get_one_class(project):
    services = {name: closed({name: TEXT, "basic_auth": AUTH}) for name in "abc"}
    model = project.model(closed(services))
    assert classes(project, "job/models.py") == ["Tls", "BasicAuth", "A", "B", "C", "JobInput"]
    job = model(a={"basic_auth": {}}, c={"basic_auth": {}})
    assert job.a.basic_auth == job.c.basic_auth


def test_a_twin_with_another_name_is_an_alias(project):
    project.release(closed({"billing": AUTH, "shipping": AUTH}))
    assert project.module("job.models").Shipping is project.module("job.models").Billing
    assert project.run("check").exit_code == 0


@pytest.mark.parametrize(
    "difference",
    [
        {"maxProperties": 1},
        {"title": "Other"},
        {"writeOnly": True},
        closed({"user": TEXT | {"default": ""}}),
    ],
)
def test_objects_that_differ_keep_their_own_classes(project, difference):
    job = project.model(closed({"a": AUTH, "b": AUTH | difference}))(a={}, b={})
    assert type(job.a) is not type(job.b)
