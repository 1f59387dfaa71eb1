import os
import platform
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import generation, validation

print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
missed = False
with TemporaryDirectory() as folder:
    for benchmark in (validation.run, generation.run):
        for name, figures, value, limit, unit in benchmark(Path(folder)):
            missed |= value > limit
            verdict = f"{'within' if value <= limit else 'PAST'} {limit:g}{unit}"
            print(f"{name:34}{f'{value:.2f}{unit}':>10}  {verdict:15}{figures}")
sys.exit(missed)
