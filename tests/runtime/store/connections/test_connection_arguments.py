"""The URLs that an App takes, and what `connection=` may be."""

import asyncio
import socket
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from jobshape import App
from jobshape._queue.store.connections import urls
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker
from support.runs import reap

from generated.jobs import harvest


@pytest.mark.parametrize(
    "form",
    [
        "postgres://{who}@{up}/{name}?{options}",
        "postgresql://{who}@{down},{up}/{name}?{options}&target_session_attrs=read-write",
        "postgresql://{who}@/{name}?{options}&host={down}&host={up}",
        "postgresql+asyncpg://{who}@{up}/{name}?{options}&ssl=prefer&timeout=7.5",
        "postgresql+asyncpg://{who}@{up}/{name}?{options}&prepared_statement_cache_size=0",
    ],
)
def test_the_usual_urls_connect(url_of, form):
    url = sa.make_url(url_of("postgresql"))
    who, _, rest = url.render_as_string(hide_password=False).partition("://")[2].partition("@")
    with socket.socket() as closed_port:  # Bound, and not listening.
        closed_port.bind(("127.0.0.1", 0))
        hosts = {"down": f"127.0.0.1:{closed_port.getsockname()[1]}", "up": rest.partition("/")[0]}
        app = App(form.format(who=who, name=url.database, options=rest.partition("?")[2], **hosts))
        assert app.get(reap(app)).status == "pending"
        app.close()


PRIMARY = {"target_session_attrs": "read-write"}


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ("postgresql://u:a,b%40@a,b/d", {"host": "a,b"} | PRIMARY),
        ("postgresql://[::1]:1,b/d", {"host": "::1,b", "port": "1,"} | PRIMARY),
        ("postgresql:///d?host=a,b&port=1", {"host": "a,b", "port": "1,1"} | PRIMARY),
        ("postgresql://%2Frun%2Fpg/d", {"host": "/run/pg"}),
        ("postgresql+asyncpg://a/d?ssl=true", {"sslmode": "require"}),
        ("postgresql+asyncpg://a/d?ssl=verify-full", {"sslmode": "verify-full"}),
    ],
)
def test_a_url_is_translated_for_libpq(given, query):
    url = urls.for_psycopg(urls.parse(given))
    assert (dict(url.query), url.database) == (query, "d")


def test_a_connection_of_an_unknown_kind_is_named(memory):
    with closing(sqlite3.connect(":memory:")) as raw:
        for given, name in ((raw, "sqlite3.Connection"), (memory.engine, "Engine"), ("a", "str")):
            with pytest.raises(TypeError, match=f"Connection or Session, not .*{name};"):
                reap(memory, connection=given)


def test_an_unknown_option_is_named(memory):
    with pytest.raises(TypeError, match=r"enqueue has no option 'delay'; its options are .*run_at"):
        reap(memory, delay=1)


def test_scoped_sessions_are_joined(open_app, url):
    app = open_app()
    session = scoped_session(sessionmaker(app.engine))
    reap(app, connection=session)
    session.remove()

    async def main():
        engine = create_async_engine(url.replace("sqlite:", "sqlite+aiosqlite:"))
        scoped = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        await app.aio.enqueue(harvest, {"source": "kept"}, connection=scoped)
        await scoped.commit()
        await scoped.remove()
        await engine.dispose()

    asyncio.run(main())
    assert [each.input.source for each in app.list()] == ["kept"]
