"""`jobshape docs`, read as GitHub's and MkDocs's kinds of Markdown read it."""

import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import markdown
import pytest
from markdown_it import MarkdownIt
from support.compilers import REPOSITORY
from support.projects import closed

ONE = closed({"a": {"type": "string"}}, "a")
RENDERERS = {
    "GitHub": MarkdownIt().enable(["table", "strikethrough"]).render,
    "MkDocs": lambda text: markdown.markdown(
        text, extensions=["toc", "tables", "fenced_code", "attr_list", "admonition", "def_list"]
    ),
}
MARKUP = [
    "<script>alert(1)</script> <img src=x> &amp; --> <!--",
    "*a* **b** _c_ __d__ ~~e~~ `f` ``g snake_case $h$",
    "[a](https://example.com) ![b](c) <https://example.com> [^1] {: .x} {{ y }}",
    "a | b \\| c \\",
    *("# a", "- a", "+ a", "12. a", "1) a", "> a", "---", "===", "```", "!!! note", ": a"),
]
INLINE = ("a", "br", "code", "em", "strong")


class Page(HTMLParser):
    """The tags, links, anchors, table rows and other blocks of text in a rendered page."""

    def __init__(self, path, renderer="GitHub"):
        super().__init__()
        self.tags, self.links, self.ids, self.rows, self.texts = [], [], set(), [], [""]
        self.feed(RENDERERS[renderer](path.read_text(encoding="utf-8")))

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        self.tags.append(tag)
        self.links += [given["href"]] if "href" in given else []
        self.ids.add(given.get("id"))
        self.texts[-1] += " / " * (tag == "br")
        if tag == "tr":
            self.rows.append([])
        if tag not in INLINE:
            self.texts.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1].append(self.texts[-1])
        if tag not in INLINE:
            self.texts.append("")

    def handle_data(self, data):
        self.texts[-1] += data


def catalogue(project, **schemas):
    for name, schema in schemas.items():
        project.write(f"schema/{name}.json", schema)
    result = project.run("docs", "site")
    assert result.exit_code == 0, result.output
    return project.root / "site"


def test_a_jobs_page_has_its_fields_rules_result_example_limits_and_versions(project):
    project.release(closed({"old": {"type": "string"}}))
    project.write("schema/shared/money.json", closed({"cents": {"type": "integer"}}, "cents"))
    properties = {
        "price": {"$ref": "shared/money.json", "description": "What it costs."},
        "tries": {"type": "integer", "minimum": 1, "maximum": 9},
        "note": {"type": ["string", "null"], "pattern": "^(a|b)\\d$", "default": "a1"},
    }
    schema = closed(properties, "price", "tries", dependentRequired={"note": ["tries"]})
    result = closed({"ok": {"type": "boolean"}}, "ok")
    limit = {"by": ["tries"], "limit": 4}
    job = project.release(schema, version=2, owner="Payments", result=result, concurrency=limit)

    site = catalogue(project)
    for renderer in RENDERERS:
        page = Page(site / "jobs/job.md", renderer)
        assert page.rows[1:6] == [
            ["price", "Money / required", "What it costs."],
            ["tries", "integer / required", "Rules: at least 1, at most 9"],
            ["note", "string or null / optional", 'Default: "a1" / Rules: matches ^(a|b)\\d$'],
            ["Field", "Type"],
            ["ok", "boolean / required"],
        ]
        assert page.rows[-2:] == [
            ["2 (current)", "job_v2", "price, tries, note", "old"],
            ["1", "job_v1", "", ""],
        ]
        assert "Owner: Payments" in page.texts
        assert 'Rules: dependentRequired {"note": ["tries"]}' in page.texts
        assert "At most 4 runs are in progress at once for each scope and tries." in page.texts
        [example] = (each for each in page.texts if each.startswith("{"))
        job.model.model_validate_json(example)
    assert ["job", "2", "Payments"] in Page(site / "README.md").rows


def test_a_definitions_page_lists_the_jobs_that_use_it(project):
    project.write("schema/shared/money.json", ONE)
    project.write("schema/shared/line.json", closed({"price": {"$ref": "money.json"}}))
    site = catalogue(
        project,
        direct=closed({"a": {"$ref": "shared/money.json"}}),
        extends={"allOf": [{"$ref": "shared/money.json"}], "required": ["a"]},
        nested=closed({"a": {"$ref": "shared/line.json"}}),
        returns={**ONE, "x-job": {"result": {"$ref": "shared/money.json"}}},
        unrelated=ONE,
    )
    users = [each for each in Page(site / "shared/Money.md").links if "jobs/" in each]
    assert users == [f"../jobs/{name}.md" for name in ("direct", "extends", "nested", "returns")]


@pytest.mark.parametrize("text", MARKUP)
def test_users_text_stays_text(project, text):
    def pages(text):
        field = {"enum": [text], "default": text, "description": text}
        job = closed({text: field}, description=text, **{"x-job": {"owner": text}})
        site = catalogue(project, job=job)
        return [Page(site / each, r) for r in RENDERERS for each in ("README.md", "jobs/job.md")]

    harmless, marked = pages("x y"), pages(text)
    for before, after in zip(harmless, marked, strict=True):
        assert (after.tags, after.links) == (before.tags, before.links)
    for index, job in (marked[:2], marked[2:]):
        assert index.rows[1] == ["job", "1", text, text]
        value = json.dumps(text)
        assert job.rows[1] == [text, f"{value} / optional", f"{text} / Default: {value}"]
        assert f"Owner: {text}" in job.texts
        assert job.texts.count(text) == 2  # These are the job's description and the field's name.


@pytest.mark.parametrize("word", ["@ada", "@acme/payments", "ada@example.com", "#12", "@a|b`#1"])
def test_text_that_github_would_link_is_shown_as_code(project, word):
    text = f"Ask ({word}) or {word}."
    site = catalogue(project, job=ONE | {"description": text, "x-job": {"owner": word}})
    for name, render in RENDERERS.items():
        assert text in Page(site / "jobs/job.md", name).texts
        for page in ("README.md", "jobs/job.md"):
            html = re.sub("<code.*?</code>", "", render(project.read(f"site/{page}")))
            assert not re.search(r"@|#1", html)


def secret(**keywords):
    return {"writeOnly": True, **keywords}


@pytest.mark.parametrize("is_required", [True, False])
def test_the_only_values_that_a_secret_may_have_are_not_shown(project, is_required):
    project.write("schema/shared/pin.json", {"enum": ["hunter1", "hunter2"]})
    project.write("schema/shared/login.json", closed({"key": {"const": "hunter3"}}, "key"))
    project.write("schema/shared/vault.json", closed({"key": secret(const="hunter4")}, "key"))
    project.write("schema/shared/colour.json", {"enum": ["red", "blue"]})
    project.write("schema/shared/base.json", {"properties": {"tone": {"enum": ["warm"]}}})
    fields = {
        "a": secret(const="hunter5"),
        "b": secret(enum=[73219, "hunter6"]),
        "c": {"type": "array", "items": secret(enum=["hunter7"]), "minItems": 1},
        "d": secret(oneOf=[{"const": "hunter8"}, {"const": "hunter9"}]),
        "e": secret(**{"$ref": "#/$defs/own"}),
        "f": {"x-sensitive": True, "const": ["hunter10"]},
        "g": {
            "type": "object",
            "additionalProperties": secret(const="hunter11"),
            "minProperties": 1,
        },
        **{name: secret(**{"$ref": f"shared/{name}.json"}) for name in ("pin", "login")},
        **{name: {"$ref": f"shared/{name}.json"} for name in ("vault", "colour")},
        "shade": secret(**{"$ref": "shared/colour.json"}),
        "base": {"allOf": [{"$ref": "shared/base.json"}], "properties": {"n": {}}},
        "mode": {"enum": ["fast"]},
    }
    job = closed(fields, *(fields if is_required else ())) | {
        "if": {"properties": {"d": {"const": "hunter8"}}, "required": ["d"]},
        "then": {"required": ["mode"]},
        "not": {"properties": {"d": {"const": "hunter9"}}, "required": ["d"]},
        "$defs": {"own": {"enum": ["hunter12", "hunter13"]}},
        "x-job": {"result": secret(enum=["hunter14"])},
    }
    pages = "".join(each.read_text() for each in catalogue(project, job=job).rglob("*.md"))
    assert re.findall(r".*(?:hunter|73219).*", pages) == []
    assert "## Example" in pages
    for page, value in (("jobs/job", "fast"), ("shared/Colour", "red"), ("shared/Base", "warm")):
        assert f'`"{value}"`' in project.read(f"site/{page}.md")

    printed = project.run("sample", "job", "-n", "10").stdout
    assert not re.search("hunter|73219", printed)
    assert ("<redacted>" in printed) == is_required
    assert project.run("validate", "job", "-", stdin=printed).exit_code == int(is_required)


def test_the_default_and_the_examples_of_a_secret_are_not_shown(project):
    secret = {"type": "string", "writeOnly": True, "default": "hunter2", "examples": ["hunter2"]}
    holder = closed({"key": secret}, default={"key": "hunter2"})
    catalogue(project, job=closed({"key": secret, "login": holder}, examples=[{"key": "hunter2"}]))
    assert "hunter2" not in project.read("site/jobs/job.md")


def test_the_default_of_a_credential_is_not_shown(project):
    def text(default, **rest):
        return {"type": "string", "default": default, **rest}

    fields = {
        "password": text("hunter2"),
        "server": text("postgres://ada:hunter3@db/shop"),
        "headers": {"type": "object", "default": {"Authorization": "hunter4"}},
        "session_id": text("public", writeOnly=False),
    }
    project.write("schema/shared/login.json", closed({"api_key": text("hunter5")}))
    job = closed(fields | {"login": {"$ref": "shared/login.json"}})
    result = {"x-job": {"result": closed({"token": text("hunter6")})}}
    pages = "".join(each.read_text() for each in catalogue(project, job=job | result).rglob("*.md"))
    assert "hunter" not in pages
    assert '*Default:* `"public"`' in pages


@pytest.mark.parametrize("case", ["awkward_names", "composition", "scalars", "suspect", None])
def test_every_link_leads_somewhere(project, case):
    source = Path(__file__).parent / "cases" / case if case else REPOSITORY
    shutil.copytree(source / "schema", project.root / "schema", dirs_exist_ok=True)
    pages = {each.resolve(): Page(each, "MkDocs") for each in catalogue(project).rglob("*.md")}
    for path, page in pages.items():
        assert page.links
        for file, _, anchor in (each.partition("#") for each in page.links):
            target = pages[(path.parent / unquote(file)).resolve() if file else path]
            assert not anchor or anchor in target.ids


def test_only_the_catalogues_own_pages_are_removed_or_replaced(project):
    project.write("site/jobs/notes.md", "Mine.")
    catalogue(project, one=ONE, two=ONE)
    (project.root / "schema/two.json").unlink()
    assert project.run("docs", "site").output == "1 job: 1 file written, 1 removed.\n"
    assert [*project.files("site")] == ["site/README.md", "site/jobs/notes.md", "site/jobs/one.md"]

    project.write("schema/notes.json", ONE)
    before, result = project.files(), project.run("docs", "site")
    assert result.output.startswith("site/jobs/notes.md:1:1: jobshape did not write this")
    assert (result.exit_code, project.files()) == (1, before)


def test_the_catalogue_is_an_emitter(project):
    shutil.copytree(REPOSITORY / "schema", project.root / "schema", dirs_exist_ok=True)
    settings = 'emitters = ["jobshape_gen.catalogue:emit_catalogue"]\noutputs = []'
    project.write("pyproject.toml", f"[tool.jobshape]\n{settings}")
    project.generate()
    assert project.run("docs", "generated").output.endswith("already up to date.\n")


def test_an_owner_changes_no_digest_baseline_or_generated_file(project):
    project.release(ONE)
    before = project.files("generated") | project.files("schema/baseline")
    project.release(ONE, owner="Payments")
    assert project.files("generated") | project.files("schema/baseline") == before
    project.write("schema/job.json", {**ONE, "x-job": {"owner": ["Payments"]}})
    assert "x-job.owner is not valid" in project.run("generate").output
