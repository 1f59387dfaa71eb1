"""Reads records from one folder and publishes them to another, each change once."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jobshape import Context, Degraded

from generated.harvest.models import HarvestInput

SOURCES = Path(__file__).parent / "content" / "sources"
DATASTORE = Path("output", "records")  # Under the working directory.


def harvest_source(job: HarvestInput, ctx: Context[None]) -> Degraded | None:
    folder = SOURCES / job.source
    if not folder.is_dir():
        return Degraded(f"the source {job.source} is offline")
    changed = {path: path.stat().st_mtime_ns for path in sorted(folder.glob("*.json"))}
    if ctx.source_unchanged({path.name: moment for path, moment in changed.items()}):
        return None

    def send(key: str, record: dict[str, Any]) -> None:
        """Named by the key and replaced whole, so that sending twice leaves one copy."""
        target = DATASTORE / f"{quote(key, safe='')}.json"
        target.parent.mkdir(parents=True, exist_ok=True)
        staged = target.with_suffix(f".{os.getpid()}.tmp")
        staged.write_text(json.dumps(record, indent=2), encoding="utf-8")
        staged.replace(target)

    since = job.since.timestamp() * 1e9 if job.mode == "incremental" and job.since else 0
    paths = [path for path, moment in changed.items() if moment >= since][: job.limit]
    for number, path in enumerate(paths, 1):
        record = json.loads(path.read_bytes()) | {"harvested_at": datetime.now(UTC).isoformat()}
        # One job has one ledger, so the key says which source the record is from.
        ctx.publish(f"{job.source}.{record['id']}", record, send, volatile=["harvested_at"])
        ctx.progress(number, total=len(paths))
    return None
