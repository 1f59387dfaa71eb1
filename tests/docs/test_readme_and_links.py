"""The README's example runs, and the manual's links lead somewhere."""

import re

import pytest
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run

PAGES = [REPOSITORY / "README.md", *sorted((DOCS).glob("*.md"))]


def test_the_readme_works_in_an_empty_folder(project):
    project.write("schema/send_report.yaml", blocks(PAGES[0], "yaml")[0])
    assert f"$ jobshape generate\n{project.generate().output}" == blocks(PAGES[0], "console")[0]
    run("\n".join(blocks(PAGES[0], "python")), project.root)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
