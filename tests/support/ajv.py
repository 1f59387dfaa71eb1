"""Runs examples/ajv.ts on the schemas that types.ts exports."""

import json
import re

from support import compilers

_RECIPE = compilers.REPOSITORY / "examples" / "ajv.ts"
_PROGRAM = """
import { readFileSync, writeFileSync } from "node:fs";
import { ajv } from "./recipe.js";

const verdicts = {};
for (const [job, texts] of Object.entries(JSON.parse(readFileSync("inputs.json", "utf8")))) {
  const { schema } = await import(`./generated/${job}/types.js`);
  try {
    const isValid = ajv.compile(schema);
    verdicts[job] = texts.map((text) => isValid(JSON.parse(text)));
  } catch (error) {
    verdicts[job] = texts.map(() => String(error));
  }
}
writeFileSync("verdicts.json", JSON.stringify(verdicts));
"""


def verdicts(project, inputs):
    """Map each job to whether Ajv accepts each of its JSON texts, or to the error that it threw."""
    project.write("recipe.ts", _RECIPE.read_text(encoding="utf-8"))
    project.write("package.json", {"type": "module"})
    project.write("built/validate.js", _PROGRAM)
    project.write("inputs.json", json.dumps(inputs))
    if not (project.root / "node_modules").exists():
        (project.root / "node_modules").symlink_to(compilers.node_modules())
    types = [f"generated/{job}/types.ts" for job in inputs]
    failure = compilers.tsc(project.root, "--module", "nodenext", "recipe.ts", *types, emit=True)
    failure = failure or compilers.run("node", "built/validate.js", cwd=project.root)
    assert not failure, failure
    (project.root / "package.json").unlink()
    return json.loads(project.read("verdicts.json"))


def check_ajv(project, cases, report):
    """Check that Ajv accepts each case's valid inputs, and refuses its invalid ones."""
    jobs = {f"case{number}": case for number, case in enumerate(cases)}
    found = verdicts(project, {job: case.valid + case.invalid for job, case in jobs.items()})
    for job, case in jobs.items():
        for text, verdict in zip(case.valid + case.invalid, found[job], strict=True):
            is_right = verdict is (text in case.valid)
            if not is_right and isinstance(verdict, bool) and (limit := _limit(case.schema, text)):
                report.counts[f"Ajv exceptions: {limit}"] += 1
            else:
                report.record("Ajv verdict", is_right, case, f"{verdict}: {text[:300]}")


def _limit(schema, text):
    """Return which of the limits that the manual lists could explain a wrong verdict, if any."""
    keywords = json.dumps(schema)
    limits = {
        "an integer is past 2^53": re.search(r"[:\[,]\s*-?\d{16,}\s*[,\]}]", text),
        "a key is __proto__": '"__proto__":' in text,
        "unevaluatedItems": '"unevaluatedItems":' in keywords,
        "unevaluatedProperties with if": '"unevaluatedProperties":' in keywords
        and '"if":' in keywords,
    }
    return next((name for name, applies in limits.items() if applies), None)
