"""Checks the samples of each case that `check_cases` has generated."""

import json
from itertools import islice

from jobshape import testing
from jobshape.model._schema import validator_for
from jobshape_gen.project import load_project
from jobshape_gen.samples import NoSample, samples
from jobshape_gen.settings import Settings
from pydantic import ValidationError

_COUNT = 5


def check_samples(project, cases, report):
    """Validate samples with the model and against the schema as it was written.

    Finding none is a failure only if the case has a valid input.
    """
    described = {job.name: job.input for job in load_project(Settings(project.root)).jobs}
    jobs = project.module("jobs")
    for number, case in enumerate(cases):
        job = getattr(jobs, f"case{number}")
        try:
            found = list(islice(samples(described[job.name]), _COUNT))
            found.append(json.loads(testing.example(job).model_dump_json()))
        except NoSample as error:
            if case.valid:
                report.record("schemas sampled", False, case, str(error))
            else:
                report.counts["schemas with no sample and no known valid input"] += 1
            continue
        report.record("schemas sampled", True, case)
        report.counts["distinct samples"] += len(set(map(json.dumps, found)))
        validator = validator_for(case.schema)
        for each in found:
            is_valid = validator.is_valid(each) and _is_read(job.model, each)
            report.record("samples valid", is_valid, case, json.dumps(each))


def _is_read(model, value):
    try:
        model.model_validate_json(json.dumps(value))
    except ValidationError:
        return False
    return True
