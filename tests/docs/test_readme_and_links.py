"""The README's example runs, and the manual's links lead somewhere."""

import doctest
import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run

README = REPOSITORY / "README.md"
PAGES = [README, REPOSITORY / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]


@pytest.fixture
def generated(project):
    project.write("schema/send_report.yaml", blocks(README, "yaml")[0])
    project.generate()
    return project


@pytest.mark.parametrize(
    ("language", "file"), [("python", "models.py"), ("sql", "postgresql.sql"), ("ts", "types.ts")]
)
def test_the_readme_quotes_generated_lines_in_their_order(generated, language, file):
    shown = blocks(README, language)[0].splitlines()
    lines = generated.read(f"generated/send_report/{file}").splitlines()
    assert [line for line in lines if line in shown] == shown


def test_the_readme_quotes_the_shared_definition_and_what_it_gives():
    [shown], [session] = blocks(README, "json"), blocks(README, "pycon")
    assert shown == (REPOSITORY / "schema/shared/money.schema.json").read_text(encoding="utf-8")
    example = doctest.DocTestParser().get_doctest(session, {}, "README", None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_the_readmes_job_runs_in_an_empty_folder(generated):
    _, example = blocks(README, "python")
    run(example, generated.root)


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def local_links(page):
    """Yield the file and the anchor of each link or image that stays in the repository."""
    for token in (child for each in parsed(page) for child in each.children or ()):
        if address := token.attrGet("href") or token.attrGet("src"):
            parts = urlsplit(address)
            if not parts.scheme:
                file = (page.parent / unquote(parts.path)).resolve() if parts.path else page
                yield file, unquote(parts.fragment)


@cache
def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    found, seen = set(), Counter()
    for opening, heading in pairwise(parsed(page)):
        if opening.type == "heading_open":
            text = "".join(each.content for each in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            found.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in local_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    contents = README.read_text(encoding="utf-8").partition("\n## Documentation\n")[2]
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in contents] == []
