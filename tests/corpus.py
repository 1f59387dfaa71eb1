"""Measures exactness on corpus files: `make corpus CORPUS="a.jsonl b.jsonl"`.

Each line has a `name`, a `schema`, and lists of `valid` and `invalid` inputs as JSON text.
Or each has a `name`, an `old` and a `new` schema, and `breaking` if the answer is known: then
the verdicts on those changes are measured. A folder is read as a checkout of the JSON Schema Test
Suite. Each schema is tried as a job, and again as a shared definition that a job refers to.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from jobshape.model._schema import validator_for
from jobshape_gen.compare.jobs import compare
from support.ajv import check_ajv
from support.databases import empty_postgres, empty_sqlite, postgres_url
from support.exactness import Case, check_cases, check_python, check_storage, check_typescript
from support.exported import check_exported_models, check_typed_dicts
from support.projects import Project
from support.revisions import described
from support.sampling import check_samples
from support.schema_suite import suite_cases


def measure_changes(path, pairs):
    kinds, confirmed, wrong, failures, times = Counter(), 0, 0, [], []
    for pair in pairs:
        start = time.perf_counter()
        old, new = described(pair["old"]), described(pair["new"])
        verdict = compare(old, new).verdict
        times.append((time.perf_counter() - start, pair["name"]))
        kinds[verdict.kind] += 1
        is_breaking = verdict.kind == "breaking"
        accepted = [
            validator_for(job.input.document).is_valid(verdict.witness) for job in (old, new)
        ]
        is_confirmed = is_breaking and accepted == [True, False]
        confirmed += is_confirmed
        if verdict.kind == "unknown":
            failures.append(f"{pair['name']}: unknown: {verdict.reason}")
        elif is_breaking != is_confirmed or is_breaking != pair.get("breaking", is_breaking):
            wrong += 1
            failures.append(f"{pair['name']}: wrongly {verdict.kind}")

    print(f"{path.name}: {len(pairs)} pairs compared")
    for kind in ("compatible", "breaking", "unknown"):
        print(f"  {kind}: {kinds[kind]}")
    labelled = sum("breaking" in pair for pair in pairs)
    print(f"  wrong verdicts: {wrong} ({labelled} pairs are labelled)")
    print(f"  confirmed witnesses: {confirmed} of {kinds['breaking']}")
    print("  slowest, loading included: {:.2f} s ({})".format(*max(times)))
    for failure in failures:
        print(f"  FAILED {failure}")
    return not failures


def measure_schemas(path, lines, url, as_shared):
    cases = [Case(**line) for line in lines]
    with (
        tempfile.TemporaryDirectory() as folder,
        empty_sqlite() as sqlite,
        empty_postgres(url) as postgres,
    ):
        project = Project(Path(folder))
        report = check_cases(project, cases, as_shared=as_shared)
        check_samples(project, cases, report)
        check_storage(project, cases, sqlite, report)
        check_storage(project, cases, postgres, report)
        check_typescript(project, cases, report)
        check_ajv(project, cases, report)
        check_python(project, report)
        check_exported_models(project, cases, report)
        check_typed_dicts(project, cases, report)

    counts = report.counts
    print(f"{path.name}: {len(cases)} schemas generated{' as shared definitions' * as_shared}")
    for name, count in counts.items():
        if f"{name}: passed" in counts:
            print(f"  {name}: {counts[f'{name}: passed']} of {count}")
        elif name.startswith("fields "):
            print(f"  {name}: {count} of {counts['fields']} ({count / counts['fields']:.1%})")
        elif name != "fields" and not name.endswith(": passed"):
            print(f"  {name}: {count}")
    for failure in report.failures:
        print(f"  FAILED {failure}")
    return not report.failures


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    results, url = [], None
    with ExitStack() as stack:
        for path in map(Path, sys.argv[1:]):
            if path.is_dir():
                lines = suite_cases(path)
            else:
                lines = [json.loads(line) for line in path.read_bytes().splitlines()]
            if not lines:
                sys.exit(f"{path} has no cases")
            if {"old", "new"} <= lines[0].keys():
                results.append(measure_changes(path, lines))
            else:
                url = url or stack.enter_context(postgres_url())
                results += (measure_schemas(path, lines, url, each) for each in (False, True))
    sys.exit(not all(results))
