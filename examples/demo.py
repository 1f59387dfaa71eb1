"""Enqueues and works the examples in a temporary folder, and tells what happened."""

import logging
import os
import shutil
from contextlib import chdir
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from jobshape import App, Enqueued, GateRefused

from examples.scanning import request_scan
from generated.charge.models import ChargeInput
from generated.ingest.models import Chunking, FileSource, IngestInput
from generated.jobs import charge, ingest, merge_pages, refund, scan_page, translate
from generated.refund.models import RefundInput
from generated.shared import Money
from generated.translate.models import TranslateInput


def tell(request: str, answers: list[Enqueued[Any]]) -> str:
    print(request)
    for each in answers:
        print(f"  {each.target or '-':4}{each.disposition:10}run ...{each.handle[-6:]}")
    return answers[0].handle


def main() -> None:
    from examples.app import CONTENT, app  # Here, so that its database is in the temporary folder.

    def translation(*locales: str, publish: bool = False) -> list[Enqueued[str]]:
        job = TranslateInput(
            collection="articles",
            document_id="refunds",
            source_locale="en",
            target_locales=list(locales),
            publish=publish,
        )
        return app.enqueue(translate, job)

    draft = tell("Translate into de and fr:", translation("de", "fr"))
    tell("A second request, for fr, it and en, joins that run:", translation("fr", "it", "en"))
    unwanted = tell(
        "Publishing is another run, which is then cancelled:", translation("de", publish=True)
    )
    app.cancel([unwanted])
    upload = IngestInput(
        knowledge_base=uuid4(),
        source=FileSource(kind="file", path="refunds.md"),
        chunking=Chunking(size=120),
        token="never-shown",
    )
    late = tell("Ingest a file that has not arrived yet:", app.enqueue(ingest, upload))

    class DeliverTheFile(logging.Handler):
        """Once the worker has logged that the first attempt missed it."""

        def emit(self, record: logging.LogRecord) -> None:
            shutil.copytree(CONTENT / "articles", "inbox", dirs_exist_ok=True)

    logging.getLogger("jobshape").addHandler(DeliverTheFile(logging.WARNING))
    app.work(until_idle=True)

    for handle in (draft, unwanted, late):
        run = app.get(handle)
        assert run is not None
        print(f"\n{run.job} ...{handle[-6:]} is {run.status}")
        for each in run.assignments:
            progress = (
                each.progress and f"{each.progress.done:g} of {each.progress.total:g} paragraphs"
            )
            notes = filter(None, (progress, each.reason, each.result))
            print(f"  {each.target or '-':4}{each.status:11}{'; '.join(map(str, notes))}")
            for attempt in each.attempts:
                if attempt.error:
                    error = attempt.error.replace(str(Path.cwd()), ".")
                    print(f"      attempt {attempt.number} had failed: {error}")
    scan_and_merge(app)
    charge_and_refund(app)
    backfill_twice(app)
    app.close()


def scan_and_merge(app: App) -> None:
    handle = request_scan(app, "refunds")
    waiting = app.get(handle)
    assert waiting is not None
    print(f"\nScan each page of a document; the merge waits for {waiting.waiting_for} runs:")
    app.work(until_idle=True)
    for each in waiting.after:
        scanned = app.get(each, job=scan_page)
        assert scanned is not None
        if result := scanned.assignments[0].result:
            print(f"  page {result.page} has {len(result.text)} characters")

    changes = {"started": 1, "delivered": -1}
    events = [each for each in app.feed(limit=1000) if each.job == scan_page.name]
    most = max(accumulate(changes.get(each.kind, 0) for each in events))
    print(f"The worker has 10 slots, but at most {most} pages ran at once")
    merged = app.get(handle, job=merge_pages)
    assert merged is not None
    text = merged.assignments[0].result or ""
    print(f"The merge is {merged.status}, with {len(text.split())} words: {text[:30]!r}...")


def charge_and_refund(app: App) -> None:
    order, price = uuid4(), Money(amount=Decimal("9.99"), currency="EUR")
    [charging] = app.enqueue(charge, ChargeInput(order_id=order, price=price))
    app.work(until_idle=True)
    charged = app.get(charging.handle, job=charge)
    assert charged is not None
    paid = charged.assignments[0].result
    assert paid is not None
    print(f"\nThe result of a charge is the input of a refund: {paid!r}")
    [refunding] = app.enqueue(refund, RefundInput(order_id=order, paid=paid))
    app.work(until_idle=True)
    refunded = app.get(refunding.handle)
    assert refunded is not None
    print(f"  {refunded.assignments[0].result}")


def backfill_twice(app: App) -> None:
    print("\nRunning a retired schedule is refused:")
    try:
        app.trigger("county")
    except GateRefused as refusal:
        print(f"  {refusal}")
    for which in ("A backfill", "A second one"):
        [assignment] = app.trigger("county", backfill=True)
        app.work(until_idle=True)
        run = app.get(assignment.handle)
        assert run is not None
        print(f"{which} is {run.status}, and published {run.published} records")


if __name__ == "__main__":
    os.environ.pop("JOBSHAPE_DATABASE_URL", None)  # A demo must not touch a real queue.
    with TemporaryDirectory() as folder, chdir(folder):
        main()
