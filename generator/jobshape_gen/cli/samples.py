"""The command that prints sample inputs."""

from __future__ import annotations

import json
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from jobshape.codegen import REDACTED

from jobshape_gen.cli.terminal import reporting, say
from jobshape_gen.compare.secrets import ExampleSecrets
from jobshape_gen.diagnostics import DiagnosticError
from jobshape_gen.project import load_project
from jobshape_gen.samples import NoSample, samples
from jobshape_gen.settings import find_settings

commands = typer.Typer()


@commands.command()
def sample(
    job: Annotated[str, typer.Argument(help="The job's name.")],
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many to print.")] = 1,
    seed: Annotated[int, typer.Option(help="Another seed gives other inputs.")] = 0,
) -> None:
    """Print valid, readable inputs for a job as JSON Lines, the same each time.

    If a required secret has a const or an enum, its value is shown as <redacted>.
    """
    with reporting():
        [described] = load_project(find_settings(), only=Path(job).name).jobs
        origins, secrets = described.input.origins, ExampleSecrets(described.input)
        has_gaps = False
        try:
            for each in islice(samples(described.input, seed), count):
                shown = secrets.without_fixed(each)
                has_gaps |= shown != each
                say(json.dumps(shown))
        except NoSample as error:
            location = origins.get(error.pointer, origins["#"])
            remedy = "correct the rule, or give an example that meets it and is no secret"
            raise DiagnosticError(location.error(f"{error}; {remedy}")) from None
    if has_gaps:
        say(f"Replace each {REDACTED} with a value of that secret's const or enum.", aside=True)
