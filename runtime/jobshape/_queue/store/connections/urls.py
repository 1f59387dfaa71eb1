"""Reads a database's URL as libpq, SQLAlchemy or asyncpg users write it."""

from __future__ import annotations

import math
import re
from urllib.parse import unquote

import sqlalchemy as sa

_POSTGRES = re.compile(r"(postgres[\w+]*://(?:[^:/]*(?::[^@]*)?@)?)([^/?]*)(.*)", re.DOTALL)
_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*))(?::([0-9]*))?")
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
# These options tune asyncpg itself, and libpq refuses an option that it does not know.
_ASYNCPG_ONLY = (
    "async_fallback",
    "command_timeout",
    "max_cacheable_statement_size",
    "max_cached_statement_lifetime",
    "prepared_statement_cache_size",
    "prepared_statement_name_func",
    "statement_cache_size",
)


def parse(given: object) -> sa.URL:
    """Return the URL of an Engine or a string. An error never quotes the URL's password."""
    if isinstance(given, sa.Engine) and not given.dialect.is_async:
        return given.url
    if not isinstance(given, str | sa.URL):
        kind = "an async Engine" if isinstance(given, sa.Engine) else type(given).__name__
        raise TypeError(f"the database should be a URL or a synchronous Engine, not {kind}")
    try:
        found = _POSTGRES.fullmatch(given) if isinstance(given, str) else None
        if found and ("," in found[2] or "%" in found[2]):
            return sa.make_url(found[1] + found[3]).update_query_dict(_hosts(found[2]))
        return sa.make_url(given)
    except (ValueError, sa.exc.ArgumentError):  # Their text may quote the password.
        raise ValueError(
            "the database's URL is malformed; write it like postgresql://user@host:5432/name"
        ) from None


def _hosts(text: str) -> dict[str, str]:
    """Turn libpq's `one:5432,two:5433` into the query options that SQLAlchemy understands."""
    hosts, ports = [], []
    for each in text.split(","):
        if not (found := _HOST_AND_PORT.fullmatch(each)):
            raise ValueError
        hosts.append(unquote(found[1] or found[2] or ""))
        ports.append(found[3] or "")
    return {"host": ",".join(hosts)} | ({"port": ",".join(ports)} if any(ports) else {})


def for_psycopg(url: sa.URL) -> sa.URL:
    """Return the same PostgreSQL database's URL for psycopg, whichever driver `url` names."""
    query = {key: value for key, value in url.query.items() if key not in _ASYNCPG_ONLY}
    if ssl := str(query.pop("ssl", "")).lower():
        query.setdefault("sslmode", _SSL_MODES.get(ssl, ssl.replace("_", "-")))
    if str(query.pop("direct_tls", "")).lower() in ("true", "1"):
        query.setdefault("sslnegotiation", "direct")
    if timeout := query.pop("timeout", None):
        query.setdefault("connect_timeout", str(math.ceil(float(str(timeout)))))
    hosts = query.get("host", url.host or "")
    if not isinstance(hosts, str) or "," in hosts:
        # libpq would otherwise stay with the first host that answers, even if it is a standby.
        query.setdefault("target_session_attrs", "read-write")
        port = query.get("port")
        if isinstance(hosts, str) and isinstance(port, str) and "," not in port:
            query["port"] = ",".join([port] * len(hosts.split(",")))  # One port serves all hosts.
    return url.set(drivername="postgresql+psycopg", query=query)
