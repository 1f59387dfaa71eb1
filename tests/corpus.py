"""Measures exactness on corpus files: `make corpus CORPUS="a.jsonl b.jsonl"`.

Each line has a `name`, a `schema`, and lists of `valid` and `invalid` inputs as JSON text.
"""

import json
import sys
import tempfile
from pathlib import Path

from support.databases import empty_postgres, empty_sqlite, postgres_url
from support.exactness import Case, check_cases, check_python, check_storage, check_typescript
from support.projects import Project


def measure(path, url):
    cases = [Case(**json.loads(line)) for line in path.read_bytes().splitlines()]
    with (
        tempfile.TemporaryDirectory() as folder,
        empty_sqlite() as sqlite,
        empty_postgres(url) as postgres,
    ):
        project = Project(Path(folder))
        report = check_cases(project, cases)
        check_storage(project, cases, sqlite, report)
        check_storage(project, cases, postgres, report)
        check_typescript(project, cases, report)
        check_python(project, report)

    counts = report.counts
    print(f"{path.name}: {len(cases)} schemas generated")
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
    with postgres_url() as url:
        results = [measure(Path(name), url) for name in sys.argv[1:]]
    sys.exit(not all(results))
