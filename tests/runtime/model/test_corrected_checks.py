"""New input meets the standard's `email` and `multipleOf`, and what a release stored still runs."""

import json
from contextlib import closing
from fractions import Fraction
from itertools import product

import pytest
from jobshape import App
from jobshape._queue.rules.upgrading import upgrade_result
from jobshape._secrets.scrubber import Scrubber
from jobshape.model._builder import restore
from pydantic import ValidationError
from support.exported import export
from support.projects import closed
from support.runs import Hand

EMAIL, TEXT = {"type": "string", "format": "email"}, {"type": "string"}
NAMED = "Ada <ada@example.com>"
BRACKETED = [NAMED, "A\r\nBcc: x@y.z <a@b.c>", "\r\n <a@b.c>", "A <a@b.c>\n", "A <a@b.c>\x85"]
ADDRESSES = ["a@b.c", '"a <b@c.d>"@e.f', "a@[1.2.3.4]"]
UNION = {"anyOf": [closed({"copy": EMAIL}, "copy"), closed({"phone": TEXT}, "phone")]}


def errors_of(read, given):
    try:
        read(given)
    except ValidationError as error:
        return [(each["loc"], each["type"], each["msg"]) for each in error.errors()]
    return []


@pytest.mark.parametrize("name", ["email", "idn-email"])
def test_text_before_a_bracketed_address_is_refused(project, name):
    own = project.model(closed({"to": TEXT | {"format": name}}))
    refusal = ("to",), "format", 'Input should be an email address, such as "ada@example.com"'
    for model in own, export(project, "exported")("job.models").JobInput:
        for text in BRACKETED + ADDRESSES:
            expected = [refusal] if text in BRACKETED else []
            assert errors_of(model.model_validate, {"to": text}) == expected
            assert errors_of(model.model_validate_json, json.dumps({"to": text})) == expected
    changed = own().model_copy(update={"to": NAMED})
    assert errors_of(project.storage("job").to_row, changed) == [refusal]


def test_a_huge_number_is_a_multiple_by_its_digits(project):
    steps = [3, 10, 300, 1024, 0.3, 1e23, 10**23]
    model = project.model(closed({f"f{n}": {"multipleOf": each} for n, each in enumerate(steps)}))
    numbers = [3e30, -3e30, 1e23, 2.0**70, 10**23, int(1e23), 3 * 10**400, 2.637250218102883e16, 9]
    for (n, step), number in product(enumerate(steps), numbers):
        refusal = (f"f{n}",), "multipleOf", f"Input is not a multiple of {step}"
        expected = [refusal] if Fraction(repr(number)) % Fraction(repr(step)) else []
        assert errors_of(model.model_validate, {f"f{n}": number}) == expected


def test_a_row_opens_if_either_check_accepts_it(project):
    fields = {"to": EMAIL, "other": UNION, "size": {"multipleOf": 1024}, "n": {"multipleOf": 300}}
    model, storage = project.model(closed(fields)), project.storage("job")
    for data in {"to": NAMED, "other": {"copy": NAMED}, "size": 2.0**70}, {"n": 3e30}:
        assert storage.from_row(storage.row_of_wire(data)).model_dump() == data
        assert restore(model, data).model_dump() == data
    with pytest.raises(ValidationError):
        storage.from_row(storage.row_of_wire({"to": "Ada"}))


def test_an_upgrade_lets_no_new_bracketed_address_in(project, tmp_path):
    with closing(App(f"sqlite:///{tmp_path}/jobs.db")) as app:
        [run] = app.enqueue(project.release(closed({"to": TEXT})), {"to": NAMED})
    with closing(App(f"sqlite:///{tmp_path}/jobs.db")) as app:
        app.upgrade_stored(project.release(closed({"to": EMAIL}), version=2))
        assert "should be an email address" in app.get(run.handle).stranded


@pytest.mark.slow
def test_a_bracketed_default_keeps_its_place_and_its_digest(project, release_of):
    fields = {
        "sender": EMAIL | {"default": NAMED},
        "other": UNION | {"default": {"copy": NAMED}},
        "fixed": EMAIL | {"enum": [NAMED, "a@b.c"]},
    }
    project.write("schema/job.json", closed(fields))
    release_of("0.2.0").command(project.root, "generate")
    script = "from generated.jobs import job; print(job.digest)"
    digest = release_of("0.2.0").run(project.root, "-c", script).strip()

    assert project.generate().output.count("this default is used, but is not valid") == 2
    job = project.module("jobs").job
    assert job.digest == digest
    assert job.model().other.copy_ == NAMED
    stored = job.storage.from_row(job.storage.to_row(job.model()) | {"fixed": NAMED})
    assert stored.model_dump() == {"sender": NAMED, "other": {"copy": NAMED}, "fixed": NAMED}


ENQUEUE = f"""
import sys
from generated.jobs import job
from jobshape import App
app = App(sys.argv[1])
for other in "a", "b":
    given = {{"to": [{NAMED!r}, "b@c.d"], "other": {{"copy": {NAMED!r}}}, "note": other}}
    print(app.enqueue(job, given)[0].handle)
"""


@pytest.mark.slow
def test_what_a_release_stored_is_retried_upgraded_and_run(project, release_of, tmp_path):
    fields = {"to": {"type": "array", "items": EMAIL}, "other": UNION, "note": TEXT}
    project.write("schema/job.json", closed(fields, "to") | {"x-job": {"targets": "to"}})
    url, release = f"sqlite:///{tmp_path}/jobs.db", release_of("0.2.0")
    release.command(project.root, "generate")
    first, second = release.run(project.root, "-c", ENQUEUE, url).split()
    project.release(closed(fields, "to"), targets="to")
    job = project.release(closed(fields | {"n": {"default": 1}}, "to"), targets="to", version=2)
    seen = []

    with closing(App(url)) as app:

        @app.handler(job)
        def handle(given, ctx):
            seen.append((ctx.target, given.other.copy_, given.n))

        app.migrate()
        app.cancel([first, second])
        app.retry(first)
        app.work(until_idle=True)
        assert seen == [(NAMED, NAMED, 1), ("b@c.d", NAMED, 1)]
        assert app.retry_input(second).to == [NAMED, "b@c.d"]


def test_stored_targets_are_narrowed_and_appended(project, memory):
    fields = {"to": {"type": "array", "items": EMAIL}, "sender": EMAIL | {"default": NAMED}}
    job = project.release(closed(fields, "to"), targets="to", coalesce="waiting")
    [first] = memory.enqueue(job, {"to": ["a@b.c"]})
    [second] = memory.enqueue(job, {"to": ["d@e.f"]})
    assert second.handle == first.handle
    Hand(memory, jobs=[job]).attempt("delivered")
    memory.cancel(first.handle)
    [retry] = memory.retry(first.handle)
    assert memory.get(retry.handle).input.model_dump() == {"to": ["d@e.f"], "sender": NAMED}


def test_a_stored_result_is_read_and_upgraded(project):
    def release(version, name, **renamed):
        mail = closed({"copy": EMAIL, name: TEXT | renamed}, "copy")
        result = {"anyOf": [mail, closed({"phone": TEXT, "note": TEXT}, "phone")]}
        return project.release(closed({}), version=version, result=result)

    stored = {"copy": NAMED, "note": "a"}
    assert release(1, "note").result.read(stored).copy_ == NAMED
    job = release(2, "remark", **{"x-renamed-from": "note"})
    moved = upgrade_result(job, {}, 1, stored, Scrubber())
    assert moved == {"result": {"copy": NAMED, "remark": "a"}}
    assert errors_of(job.result.validate, moved["result"])
