"""A project with Alembic set up as the manual says, driven through Alembic's command API."""

import io
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

ENV = """
import sqlalchemy as sa
from alembic import context

import jobshape.alembic

given = context.config.attributes


def run(**options):
    context.configure(target_metadata=given["metadata"], **options, **given["options"])
    if given["app"]:
        jobshape.alembic.attach(given["app"], dialects=given["dialects"])
    with context.begin_transaction():
        context.run_migrations()


if context.is_offline_mode():
    run(url=given["url"], literal_binds=True)
else:
    with sa.create_engine(given["url"], poolclass=sa.NullPool).connect() as connection:
        run(connection=connection)
"""


class Alembic:
    def __init__(self, project, url, app=None, *, metadata=None, dialects=(), **options):
        self.config = Config(project.root / "alembic.ini", stdout=io.StringIO())
        command.init(self.config, str(project.root / "migrations"))
        project.write("migrations/env.py", ENV)
        self.given = self.config.attributes
        self.given.update(url=url, app=app, dialects=dialects, options=options)
        self.given["metadata"] = sa.MetaData() if metadata is None else metadata

    def revision(self):
        """Autogenerate a revision, and return its text."""
        self.latest = command.revision(self.config, autogenerate=True)
        return Path(self.latest.path).read_text(encoding="utf-8")

    def upgrade(self, to="head"):
        command.upgrade(self.config, to)

    def downgrade(self, to):
        command.downgrade(self.config, to)

    def check(self):
        command.check(self.config)

    def sql(self):
        self.config.output_buffer = io.StringIO()
        command.upgrade(self.config, "head", sql=True)
        return self.config.output_buffer.getvalue()
