"""Reads a document page by page and joins the texts: a typed result, a limit and a fan-in.

A paragraph stands in for a scanned page. The schema of `scan_page` lets two pages of one document
run at once.
"""

import asyncio
from pathlib import Path

from jobshape import App, Context, Fail

from generated.jobs import merge_pages, scan_page
from generated.merge_pages.models import MergePagesInput
from generated.scan_page.models import ScanPageInput, ScanPageResult

ARTICLES = Path(__file__).parent / "content" / "articles"
SECONDS_PER_PAGE = 0.05


def pages_of(document_id: str) -> list[str]:
    found = [path for path in ARTICLES.glob("*.md") if path.stem == document_id]
    return found[0].read_text(encoding="utf-8").strip().split("\n\n") if found else []


def request_scan(app: App, document_id: str) -> str:
    """Enqueue a scan of each page and a merge after them all, and return the merge's handle."""
    numbers = range(1, len(pages_of(document_id)) + 1)
    inputs = [ScanPageInput(document_id=document_id, page=number) for number in numbers]
    scans = [each.handle for [each] in app.enqueue_many(scan_page, inputs)]
    [merge] = app.enqueue(merge_pages, MergePagesInput(document_id=document_id), after=scans)
    return merge.handle


async def scan(job: ScanPageInput, ctx: Context[None]) -> ScanPageResult:
    pages = await asyncio.to_thread(pages_of, job.document_id)
    if job.page > len(pages):
        raise Fail(f"{job.document_id} has no page {job.page}")
    await asyncio.sleep(SECONDS_PER_PAGE)  # A real scanner takes a while.
    return ScanPageResult(page=job.page, text=pages[job.page - 1], confidence=1)


def merge(job: MergePagesInput, ctx: Context[None]) -> str:
    scans: list[ScanPageResult] = [run.assignments[0].result for run in ctx.predecessors]
    return job.separator.join(each.text for each in scans)
