from shop.jobs import app
from shop.models import Order

from generated.jobs import merge_pages, scan_page


@app.handler(scan_page)
def scan(job, ctx):
    return {"page": job.page, "text": Order.objects.get(name=job.document_id).name.upper()}


@app.handler(merge_pages)
def merge(job, ctx):
    Order.objects.create(
        name=" ".join(each.assignments[0].result.text for each in ctx.predecessors)
    )
    return "merged"
