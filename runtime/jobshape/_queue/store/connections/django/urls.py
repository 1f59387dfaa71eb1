"""Turns an entry of Django's `DATABASES` into a URL that remembers its alias."""

from __future__ import annotations

from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import sqlalchemy as sa

# These OPTIONS are Django's or psycopg's own, and PostgreSQL would reject them in a URL.
_NOT_FOR_LIBPQ = {
    "assume_role",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}


class DjangoURL(sa.URL):
    """The URL of one of Django's databases, with what an App needs to follow that database."""

    django_alias: str | None = None
    django_name: object = None  # The NAME when the URL was made. Django's tests replace it.
    role: str | None = None

    def set(self, *arguments: Any, **changes: Any) -> Self:
        """Return a changed copy, which follows the same alias if it names the same database."""
        made = type(self)(*super().set(*arguments, **changes))
        if made.database == self.database:
            vars(made).update(vars(self))
        return made

    def without_role(self) -> sa.URL:
        """Return the URL without the option that sets the role, which a pooler would reject."""
        options = str(self.query.get("options", "")).replace(_role_option(self.role or ""), "")
        rest = sa.URL(*self).difference_update_query(["options"])
        return rest.update_query_dict({"options": options.strip()} if options.strip() else {})


def url_of(django: Any) -> DjangoURL:
    """Return the URL of a Django connection. Raise ValueError for an unsupported database."""
    settings = django.settings_dict
    if django.vendor not in ("postgresql", "sqlite"):
        raise ValueError(f"jobshape runs on SQLite and PostgreSQL, not on {django.vendor}")
    is_sqlite = django.vendor == "sqlite"
    url = DjangoURL(*(_sqlite_url(str(settings["NAME"])) if is_sqlite else _postgres_url(settings)))
    url.django_alias, url.django_name = django.alias, settings["NAME"]
    url.role = settings["OPTIONS"].get("assume_role")
    return url


def _sqlite_url(name: str) -> sa.URL:
    if not name.startswith("file:"):
        return sa.URL.create("sqlite", database=name)
    uri = urlsplit(name)
    if not uri.query:
        return sa.URL.create("sqlite", database=unquote(uri.path))
    query = dict(parse_qsl(uri.query)) | {"uri": "true"}
    return sa.URL.create("sqlite", database=f"file:{uri.path}", query=query)


def _postgres_url(settings: dict[str, Any]) -> sa.URL:
    options = settings["OPTIONS"]
    query = {k: str(v) for k, v in options.items() if k not in _NOT_FOR_LIBPQ and v is not None}
    if role := options.get("assume_role"):
        query["options"] = f"{query.get('options', '')} {_role_option(role)}".lstrip()
    host, port = settings["HOST"], str(settings["PORT"] or "")
    if host.startswith(("/", "@")) or "," in host:  # A URL has room for one host's name only.
        query |= {"host": host} | ({"port": port} if port else {})
        host = port = ""
    return sa.URL.create(
        "postgresql",
        username=settings["USER"] or None,
        password=settings["PASSWORD"] or None,
        host=host or None,
        port=int(port) if port else None,
        database=settings["NAME"] or None,
        query=query,
    )


def _role_option(role: str) -> str:
    return "-c role=" + role.replace("\\", "\\\\").replace(" ", "\\ ")
