"""No forked child uses, resets or closes its parent's PostgreSQL connections."""

import json
import os
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from jobshape import App
from support.compilers import REPOSITORY
from support.connections import Opener, scalar
from support.serving import connect

from generated.jobs import harvest

START = """
import ctypes, gc, json, os, socket, threading, time, traceback
import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from generated.jobs import harvest
from jobshape import App

url = os.environ["JOBSHAPE_DATABASE_URL"]
app = App(sa.create_engine(url) if os.environ["GIVEN"] == "engine" else url)

def enqueue(source, connection=None):
    app.enqueue(harvest, {"source": source}, connection=connection)

def backend(connection):
    return connection.scalar(sa.text("SELECT pg_backend_pid()"))

def in_child(work, fork=os.fork):
    if (child := fork()) == 0:
        try:
            work()
            gc.collect()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

enqueue("parent")
"""

SERVED = """
with app.engine.connect() as connection:
    parents = backend(connection)

def application(environ, start_response):
    end = environ["PATH_INFO"][1:]
    with Session(app.engine) as session:
        enqueue(end, session)
        answer = [parents, backend(session)]
        open(os.path.join(os.environ["FOLDER"], end), "w").close()
        while not {"commit", "rollback"} <= set(os.listdir(os.environ["FOLDER"])):
            time.sleep(0.01)
        getattr(session, end)()
    start_response("200 OK", [])
    return [json.dumps(answer).encode()]
"""

OPEN_TRANSACTIONS = """
held = {name: Session(app.engine) for name in ("closed", "collected", "used")}
for name in held:
    enqueue(name, held[name])

sessions = scoped_session(sessionmaker(app.engine))
began, forked = threading.Event(), threading.Event()

def in_thread():
    enqueue("threaded", sessions)
    began.set()
    forked.wait()
    sessions.commit()

thread = threading.Thread(target=in_thread, daemon=True)
thread.start()
began.wait()

def child():
    held.pop("closed").close()
    del held["collected"]
    try:
        enqueue("lost", held["used"])
    except (ValueError, sa.exc.DBAPIError):
        enqueue("child")
        app.close()
        app.engine.dispose()

in_child(child)
forked.set()
thread.join()
for session in held.values():
    session.commit()
"""

# uWSGI forks like this. Each child's first act is on a transaction that jobshape has not joined.
WITHOUT_PYTHONS_HOOKS = """
session = Session(app.engine)
session.execute(sa.text("CREATE TABLE kept (n integer)"))

def refused(act):
    try:
        act()
    except sa.exc.DBAPIError:
        return
    raise AssertionError("the child used its parent's transaction")

for work in (
    session.close,
    lambda: refused(session.commit),
    lambda: refused(lambda: session.execute(sa.text("DROP TABLE kept"))),
    lambda: enqueue("child"),
):
    in_child(work, ctypes.PyDLL(None).fork)
    assert session.scalar(sa.text("SELECT pg_current_xact_id_if_assigned() IS NOT NULL"))
session.execute(sa.text("DROP TABLE kept"))
enqueue("later", session)
session.commit()
"""

# Python warns about a fork that leaves the parent with other threads. It asks the system for them.
NO_THREAD = """
in_child(lambda: enqueue("child"))
assert threading.active_count() == 1

if os.path.exists("/proc/self/task"):
    threads = []
    os.register_at_fork(after_in_parent=lambda: threads.append(len(os.listdir("/proc/self/task"))))
    for _ in range(30):
        app.paused()
        in_child(lambda: os._exit(0))
    assert set(threads) == {1}, threads
"""

# uWSGI runs none of Python's hooks, or with py-call-osafterfork only those for the child.
SILENCE = """
import signal
from jobshape._queue.store.connections import deadlines
from support.servers import Proxy

def child():
    signal.alarm(30)
    deadlines.SILENT_SECONDS, deadlines._IN_FLIGHT_SECONDS = 0.3, 0.01
    with Proxy(sa.make_url(url)) as proxy:
        behind = App(proxy.url)
        behind.counts()
        proxy.silence()
        behind.enqueue(harvest, {"source": "child"})
    in_child(lambda: enqueue("grandchild"))

in_child(child, ctypes.PyDLL(None).fork)
in_child(lambda: (ctypes.pythonapi.PyOS_AfterFork_Child(), child()), ctypes.PyDLL(None).fork)
"""

WORKER = """
from support.connections import is_listening
from support.runs import eventually

def sockets():
    found = set()
    for descriptor in range(3, 200):
        try:
            status = os.fstat(descriptor)
        except OSError:
            continue
        if status.st_mode & 0o170000 == 0o140000:
            with socket.socket(fileno=os.dup(descriptor)) as each:
                found |= {descriptor} if each.family.name != "AF_UNIX" else set()
    return found

@app.handler(harvest)
def handle(input, ctx):
    def child():
        assert not sockets()
        enqueue("child")

    if input.source == "parent":
        # No fork hook can know of a connection that another thread is still opening.
        eventually(lambda: is_listening(app.engine, os.environ["PGAPPNAME"]))
        eventually(lambda: all("Stranded" not in t.name for t in threading.enumerate()))
        assert sockets()
        in_child(child)

app.work(until_idle=True)
assert app.counts()["delivered"] == 2
"""

OTHER_ENGINES = """
seen, unseen = sa.create_engine(url), sa.create_engine(url)
with seen.begin() as connection, unseen.begin():
    enqueue("seen", connection)
    parents = backend(connection)

def child():
    with seen.begin() as connection:
        assert backend(connection) != parents
        enqueue("child", connection)
    try:
        enqueue("lost", connection := unseen.connect())
    except ValueError as error:
        assert "before this process was forked" in str(error)
    os._exit(0)

in_child(child)
"""


@pytest.fixture(params=["url", "engine"])
def environment(request, url_of):
    return {"JOBSHAPE_DATABASE_URL": url_of("postgresql"), "GIVEN": request.param}


def sources(environment):
    app = App(environment["JOBSHAPE_DATABASE_URL"])
    found = sorted(each.input.source for each in app.list(job=harvest))
    app.close()
    return found


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (OPEN_TRANSACTIONS, ["child", "closed", "collected", "parent", "threaded", "used"]),
        (WITHOUT_PYTHONS_HOOKS, ["child", "later", "parent"]),
        (NO_THREAD, ["child", "parent"]),
        (SILENCE, ["child", "child", "grandchild", "grandchild", "parent"]),
        (WORKER, ["child", "parent"]),
        (OTHER_ENGINES, ["child", "parent", "seen"]),
    ],
    ids=["open transactions", "without hooks", "no thread", "silence", "a worker", "other engines"],
)
def test_a_child_leaves_its_parents_connections_alone(environment, script, expected):
    path = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(REPOSITORY / "tests")])
    environment |= {"PYTHONPATH": path, "PGAPPNAME": uuid.uuid4().hex}
    command = [sys.executable, "-c", START + script]
    done = subprocess.run(
        command, check=False, capture_output=True, cwd=REPOSITORY, env=environment, timeout=90
    )
    assert (done.returncode, done.stderr.decode().count("Traceback")) == (0, 0), (
        done.stderr.decode()
    )
    assert sources(environment) == expected


def test_guarding_an_engine_spares_a_statement_that_is_being_traced(url_of):
    with Opener() as opener:
        url = url_of("postgresql")
        app, engine = opener.app(url), opener.engine(url)

        @sa.event.listens_for(engine, "before_cursor_execute")
        def trace(connection, cursor, statement, *_):
            if statement == "SELECT 7":  # Another thread could do this at the same moment.
                with engine.begin() as other:
                    app.enqueue(harvest, {"source": "a"}, connection=other)

        assert scalar(engine, "SELECT 7") == 7


def test_under_gunicorn_one_childs_rollback_spares_anothers_commit(environment, tmp_path):
    (tmp_path / "served.py").write_text(START + SERVED)
    path = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(tmp_path), str(REPOSITORY)])
    environment |= {"FOLDER": str(tmp_path), "HOME": str(tmp_path), "PYTHONPATH": path}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "--workers=2", f"--bind=fd://{listener.fileno()}", "served"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options],
            env=environment,
            cwd=tmp_path,
            pass_fds=[listener.fileno()],
        )
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with connect(url) as client, ThreadPoolExecutor(2) as pool:
                answers = list(pool.map(client.post, ["/rollback", "/commit"]))
        finally:
            server.terminate()
            server.wait(60)
    assert len({backend for each in answers for backend in json.loads(each.text)}) == 3
    assert sources(environment) == ["commit", "parent"]
