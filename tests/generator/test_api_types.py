"""TypeScript and OpenAPI refuse what they can, and carry the source's constraints."""

import json
import re
import shutil

from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from support import compilers
from support.projects import closed

REAL = compilers.REPOSITORY / "generated"


def test_typescript_refuses_what_it_can_express(project):
    shutil.copytree(REAL, project.root / "real")
    project.generate(
        job=closed(
            {"toString": {"type": "string"}, "__proto__": {"type": "integer"}, "none": closed({})}
        )
    )
    good = {
        "TranslateInput": ['{...translate, requester: null, strategy: "overwrite"}'],
        "IngestInput": [
            '{knowledge_base: "k", source: {kind: "file", path: "a"}, metadata: {a: "b"}}'
        ],
        "HarvestInput": ['{source: "a"}', '{source: "a", mode: "incremental", since: "x"}'],
        "JobInput": ["{}", '{toString: "a", none: {}}'],
    }
    bad = {
        "TranslateInput": [
            '{...translate, strategy: "merge"}',
            "{...translate, publish: null}",
            "{...translate, target_locales: []}",
            "{...translate, unknown: 1}",
        ],
        "IngestInput": ['{knowledge_base: "k", source: {kind: "file", text: "a"}}'],
        "HarvestInput": ["{}", '{source: "a", mode: "incremental"}'],
        "JobInput": ["{toString: 1}", "{none: {a: 1}}"],
    }
    lines = [
        f'import type {{ {n.title()}Input }} from "./real/{n}/types";'
        for n in ("translate", "ingest", "harvest")
    ]
    lines += [
        'import type { JobInput } from "./generated/job/types";',
        "declare const translate: TranslateInput;",
    ]
    for cases in (good, bad):
        first = len(lines) + 1
        lines += [
            f"{{ const x: {name} = {each}; }}" for name, values in cases.items() for each in values
        ]
    project.write("use.ts", "\n".join(lines))
    refused = re.findall(r"^use\.ts\((\d+),", compilers.tsc(project.root, "use.ts"), re.MULTILINE)
    assert list(map(int, refused)) == list(range(first, len(lines) + 1))


def test_ajv_takes_the_exported_schema_in_strict_mode(project):
    shutil.copytree(REAL, project.root / "real")
    (project.root / "node_modules").symlink_to(compilers.node_modules())
    project.write(
        "use.ts",
        """
        import Ajv2020 from "ajv/dist/2020";
        import addFormats from "ajv-formats";
        import { schema } from "./real/ingest/types";

        const isValid = addFormats(new Ajv2020()).compile(schema);
        if (!schema.examples.every((each) => isValid(each))) throw new Error("refused an example");
        if (isValid({ ...schema.examples[0], chunking: { size: 1 } })) throw new Error("too lax");
    """,
    )
    assert compilers.tsc(project.root, "use.ts", emit=True) == ""
    assert compilers.run("node", "built/use.js", cwd=project.root) == ""


def test_descriptions_stay_text_in_every_language(project):
    text = '*/ """ \\N{x} ${y} {{ z }} \0 \u2028 \u202e \x1b[2J\n@ts-expect-error\n# type: ignore\\'
    field = {"type": "string", "description": text, "default": text}
    model = project.model(
        closed({"a": field, "b": {"description": "@ts-expect-error"}}, description=text)
    )
    assert [line.strip() for line in model.__doc__.strip().split("\n")] == text.split("\n")
    assert model().a == text
    assert (
        compilers.mypy(project.root, "generated") + compilers.ruff(project.root, "generated") == ""
    )
    assert compilers.tsc(project.root, "generated/job/types.ts") == ""


def test_the_openapi_document_is_valid_and_a_second_validator_agrees_with_it():
    document = json.loads((REAL / "openapi.json").read_text())
    validate(document)
    for name in ("HarvestInput", "IngestInput", "TranslateInput"):
        judge = Draft202012Validator({**document, "$ref": f"#/components/schemas/{name}"})
        for example in document["components"]["schemas"][name]["examples"]:
            assert judge.is_valid(example)
            assert not judge.is_valid({**example, "chunking": {"size": 1}})
