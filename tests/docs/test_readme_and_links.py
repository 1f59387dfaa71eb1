"""The README's example runs, and the manual's links lead somewhere."""

import re

import pytest
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run

README = REPOSITORY / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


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


def test_the_readmes_job_runs_in_an_empty_folder(generated):
    _, example = blocks(README, "python")
    run(example, generated.root)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
