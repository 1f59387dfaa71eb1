"""The project description that a team's own emitters read.

An emitter is a function that takes a `Project`, and returns the text of each file by its path
relative to `out`. List it in `[tool.jobshape]`, as in `emitters = ["acme.codegen:names"]`:

    def names(project: Project) -> dict[str, str]:
        return {"names.txt": "".join(f"{job.name}\\n" for job in project.jobs)}
"""

from jobshape_gen.description import (
    Alias,
    Anything,
    Array,
    Default,
    Field,
    JobDescription,
    Literals,
    Map,
    Named,
    Record,
    ResultDescription,
    Scalar,
    SchemaDescription,
    Shape,
    SharedDescription,
    Variant,
    unaliased,
)
from jobshape_gen.project import Project

__all__ = [
    "Alias",
    "Anything",
    "Array",
    "Default",
    "Field",
    "JobDescription",
    "Literals",
    "Map",
    "Named",
    "Project",
    "Record",
    "ResultDescription",
    "Scalar",
    "SchemaDescription",
    "Shape",
    "SharedDescription",
    "Variant",
    "unaliased",
]
