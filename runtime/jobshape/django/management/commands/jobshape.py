# mypy: disable-error-code="import-untyped, misc"
"""`manage.py jobshape`, which runs any of jobshape's commands on the project's App."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from jobshape._cli.main import app as commands
from jobshape._cli.settings import chosen_app


class Command(BaseCommand):
    help = "Runs one of jobshape's commands, such as worker, on the App that JOBSHAPE_APP names."
    requires_system_checks: Sequence[str] = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Leave the arguments to jobshape, apart from those that manage.py has already used."""
        used = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        used.add_argument("--settings")
        used.add_argument("--pythonpath")
        _run(used.parse_known_args(argv[2:])[1], f"{Path(argv[0]).name} jobshape")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, help="a command and its options")

    def handle(self, *arguments: str, **options: Any) -> None:
        """Run a command for `call_command`, which expects an exception instead of an exit."""
        with (
            redirect_stdout(options.get("stdout") or sys.stdout),
            redirect_stderr(options.get("stderr") or sys.stderr),
        ):
            try:
                _run(arguments, "jobshape")
            except SystemExit as ending:
                if ending.code:
                    raise CommandError("jobshape failed", returncode=ending.code) from None


def _run(arguments: Sequence[str], name: str) -> None:
    token = chosen_app.set(settings.JOBSHAPE_APP)
    try:
        commands(list(arguments), prog_name=name)
    finally:
        chosen_app.reset(token)
