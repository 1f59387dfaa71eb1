"""Handlers that do local work, and two schedules: `jobshape worker` runs them."""

import asyncio
import json
from pathlib import Path

from jobshape import App, Context, Degraded, GiveUp

from examples.billing import charge_order, refund_order
from examples.harvest import harvest_source
from examples.scanning import merge, scan
from examples.text import chunk, pseudo_localise
from generated.ingest.models import IngestInput
from generated.jobs import charge, harvest, ingest, merge_pages, refund, scan_page, translate
from generated.translate.models import TranslateInput

CONTENT = Path(__file__).parent / "content"
OUTPUT = Path("output")  # Under the working directory.

app = App()

app.handler(charge)(charge_order)
app.handler(refund)(refund_order)
app.handler(scan_page)(scan)
app.handler(merge_pages)(merge)
app.handler(harvest)(harvest_source)
app.schedule("city", harvest, {"source": "city-permits"}, cron="30 2 * * *", timezone="Europe/Oslo")
app.schedule(
    "county",
    harvest,
    {"source": "county-permits"},
    cron="0 4 * * MON",
    retired="the county archived its register",
)


def within(folder: Path, name: str) -> Path:
    """An input names a file, so it must not be able to name one elsewhere."""
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise GiveUp(f"{name} is outside {folder.name}/")
    return path


@app.handler(translate)
def translate_document(job: TranslateInput, ctx: Context[str]) -> Degraded | None:
    name = f"{job.collection}/{job.document_id}.md"
    source = within(CONTENT, name)
    if not source.is_file():
        raise GiveUp(f"there is no document {name}")
    target = within(OUTPUT / ("published" if job.publish else "drafts") / ctx.target, name)
    if ctx.target == job.source_locale:
        return Degraded(f"the document is already in {ctx.target}")
    if job.strategy == "skip_existing" and target.exists():
        return Degraded("it is already translated")

    paragraphs, translated = source.read_text(encoding="utf-8").strip().split("\n\n"), []
    for paragraph in paragraphs:
        ctx.raise_if_cancelled()
        translated.append(pseudo_localise(paragraph, ctx.target))
        ctx.progress(len(translated), total=len(paragraphs))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text("\n\n".join(translated) + "\n", encoding="utf-8")
    ctx.set_result({"title": translated[0]})
    return None


@app.handler(ingest)
async def ingest_source(job: IngestInput, ctx: Context[None]) -> None:
    options = job.chunking
    if options.overlap >= options.size:
        raise GiveUp("the overlap must be smaller than the size")
    if job.source.kind == "inline":
        text = job.source.text
    else:  # A file that is not there yet raises, and so is tried again.
        text = await asyncio.to_thread(within(Path("inbox"), job.source.path).read_text, "utf-8")
    chunks = chunk(text, size=options.size, overlap=options.overlap, split_on=options.split_on)
    records = [{"text": each, "metadata": job.metadata or {}} for each in chunks]
    # Named by the handle, so that running twice writes the same file.
    target = OUTPUT / str(job.knowledge_base) / f"{ctx.handle}.json"
    target.parent.mkdir(parents=True, exist_ok=True)
    await asyncio.to_thread(target.write_text, json.dumps(records))
    ctx.set_result({"chunks": len(chunks)})
