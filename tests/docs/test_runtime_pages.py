"""The examples in the pages on running jobs run, and the pages name what the code has."""

import inspect
import re
from typing import get_args

import pytest
from jobshape import App, Context, Ending, Waiting, testing
from jobshape._operate.filters import FILTERS
from jobshape._queue.rules.requests import EnqueueOptions
from jobshape._records import EventKind
from support.compilers import REPOSITORY
from support.pages import DOCS, blocks, run


def run_page(name, then=""):
    examples = blocks(DOCS / f"{name}.md", "python")
    assert examples
    run("\n".join([*examples, then]), REPOSITORY)


def listed(name, heading, header):
    """Return the names in the first column of the first table with this header under a heading."""
    section = (DOCS / f"{name}.md").read_text(encoding="utf-8").split(f"# {heading}\n")[1]
    table = section.split(f"\n| {header} |")[1].split("\n\n")[0]
    cells = [row.split("|")[1] for row in table.splitlines()[2:]]
    return {found for cell in cells for found in re.findall(r"`([\w ]+)[`=]", cell)}


def keyword_options(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


@pytest.mark.parametrize("name", ["lifecycle", "pipelines", "schedules", "secrets"])
def test_a_pages_examples_run(name):
    run_page(name)


def test_the_tests_on_the_testing_page_pass(tmp_path):
    (tests := tmp_path / "test_page.py").write_text(
        "\n".join(blocks(DOCS / "testing.md", "python"))
    )
    run(f"import pytest; assert pytest.main(['-q', {str(tests)!r}]) == 0", REPOSITORY)


def test_the_examples_on_running_jobs_run_and_the_query_finds_their_runs():
    [query] = blocks(DOCS / "running.md", "sql")
    run_page(
        "running",
        then=f"""
with app.engine.connect() as connection:
    assert set(connection.exec_driver_sql({query!r})) == {{("1", "fr", "no glossary")}}
""",
    )


def test_the_examples_on_workers_run_their_hooks_and_the_service_delivers_a_run():
    run_page(
        "workers",
        then="""
from generated.jobs import harvest


@app.handler(harvest)
async def harvest_source(job, ctx):
    async with shared["limit"]:
        ctx.progress(1)


async def serve():
    async with lifespan(api):
        [queued] = await app.aio.enqueue(harvest, {"source": "city"})
        assert (await app.aio.wait(queued.handle, 120)).status == "delivered"


asyncio.run(serve())
assert "harvest" in seconds and not shared
""",
    )


@pytest.mark.parametrize(
    ("name", "heading", "header", "expected"),
    [
        ("running", "Enqueueing", "Option", set(EnqueueOptions.__annotations__)),
        ("running", "Filters", "Filter", set(FILTERS)),
        ("lifecycle", "Statuses", "Ending", set(get_args(Ending))),
        ("lifecycle", "Events", "Kind", set(get_args(EventKind)) - set(get_args(Ending))),
        ("operating", "When runs do not start", "`waiting`", set(get_args(Waiting))),
    ],
)
def test_a_table_lists_exactly_what_the_code_has(name, heading, header, expected):
    assert listed(name, heading, header) == expected


def code_in(*pages):
    """Return the examples and the inline code of some pages, as one text."""
    texts = (page.read_text(encoding="utf-8") for page in pages)
    return " ".join(each for text in texts for each in re.findall(r"(?s)```.*?```|`.*?`", text))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("running", App.handler),
        ("workers", App.work),
        ("schedules", App.schedule),
        ("testing", testing.drain),
    ],
)
def test_a_page_names_each_option_of_its_call(name, function):
    words = re.findall(r"\w+", code_in(DOCS / f"{name}.md").replace("-idle", "_idle"))
    assert keyword_options(function) - set(words) == set()


@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        ("app", vars(App).keys() - {"jobs"}),
        ("ctx", vars(Context)),
        ("testing", set(testing.__all__) - {"Child"}),
    ],
)
def test_the_manual_names_each_public_call(prefix, names):
    named = re.findall(rf"\b{prefix}\.(\w+)", code_in(*DOCS.glob("*.md")))
    assert {each for each in names if not each.startswith("_")} - set(named) == set()
