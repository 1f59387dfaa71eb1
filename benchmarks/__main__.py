"""`python -m benchmarks [NAME...]` runs these modules, or all of them."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

NAMES = [
    "validation",
    "generation",
    "queues",
    "features",
    "scaling",
    "old_transaction",
    "history",
    "counts",
    "backlog",
    "blocked",
    "stalls",
    "stored",
    "streams",
    "redaction",
]

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)}; there are {', '.join(NAMES)}.")
print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
missed = False
for name in sys.argv[1:] or NAMES:
    with TemporaryDirectory() as folder:
        for each in import_module(f"benchmarks.{name}").run(Path(folder)):
            missed |= not each.is_met
            bound = f"{'at least' if each.is_floor else 'at most'} {each.limit or 0:g}{each.unit}"
            goal = "" if each.limit is None else bound if each.is_met else f"MISSED {bound}"
            value = f"{each.value:,.2f}{each.unit}"
            print(f"{each.name:50}{value:>12}  {goal:23}{each.figures}", flush=True)
sys.exit(missed)
