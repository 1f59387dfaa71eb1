"""The page on moving a Celery task over works as it is written, and loses no message."""

import re
from contextlib import ExitStack, closing

import pytest
from jobshape import App
from support.databases import empty_postgres
from support.pages import DOCS
from support.reader import Reader
from support.runs import eventually
from support.servers import redis_url

DELAYED = "import tasks; tasks.send_receipt.apply_async((9, 'late@example.com', 'de'), countdown=3)"
INVALID = 'python -c "from tasks import app, jobs; app.enqueue(jobs.send_receipt, {})"'


@pytest.fixture
def database(postgres):
    with empty_postgres(postgres) as engine:
        yield engine.url.set(drivername="postgresql").render_as_string(hide_password=False)


@pytest.fixture
def reader(tmp_path, database):
    (tmp_path / "shop").mkdir()
    with redis_url() as broker:
        yield Reader(tmp_path / "shop", CELERY_BROKER_URL=broker, JOBSHAPE_DATABASE_URL=database)


def change_over_to_the_built_in_worker(reader):
    tasks = reader.folder / "tasks.py"
    tasks.write_text(re.sub(r"(?m)^attach\(.*\n", "", tasks.read_text()))
    reader.check("python checkout.py", "")
    assert "Sent receipt 2" in reader.type("jobshape worker --app tasks:app --until-idle")


def test_old_messages_and_new_runs_each_run_once(reader, database, tmp_path):
    log = tmp_path / "celery.log"

    def receipts():
        return sorted(map(int, re.findall(r"Sent receipt (\d+)", log.read_text())))

    with closing(App(database)) as app, ExitStack() as celery_worker:
        for command, shown in reader.follow(DOCS / "from-celery.md"):
            if command.startswith("celery "):
                celery_worker.enter_context(reader.running(f"{command} --concurrency 2", log))
                eventually(lambda: receipts() == [1, 9], 300)
            elif shown is not None:
                if command.startswith("jobshape import"):
                    reader.check(f'python -c "{DELAYED}"', "")
                elif command == "jobshape runs":
                    eventually(lambda: app.counts()["delivered"], 300)
                    assert "ValidationError" in reader.type(INVALID)
                reader.check(command, shown)

        celery_worker.close()
        change_over_to_the_built_in_worker(reader)
        assert {status: n for status, n in app.counts().items() if n} == {"delivered": 2}
    assert receipts() == [1, 2, 9]
    assert reader.failed == [INVALID]
