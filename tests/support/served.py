"""An App for a real server. A file in the working directory says how far its handler may go."""

import time
from pathlib import Path

from jobshape import App, Degraded

from generated.jobs import harvest, ingest, translate

app = App()
app.handler(harvest)(lambda job, ctx: None)
app.handler(ingest)(lambda job, ctx: Degraded(f"no access with {job.token}"))


@app.handler(translate)
def translate_in_steps(job, ctx):
    for step in (1, 2):
        ctx.progress(step, total=3, message=f"<b>step {step}</b>")
        while job.collection == "slow" and not Path(f"go-{step}").exists():
            ctx.raise_if_cancelled()
            time.sleep(0.01)
    return Degraded("no glossary") if ctx.target == "fr" else None


def by_header(request):
    return request.headers.get("x-team")
