"""Projects in temporary folders, generated and imported as a user's would be."""

import json
import subprocess
from contextlib import chdir

from jobshape._cli.main import app
from jobshape_gen.names import module_name
from jobshape_gen.packages import open_package
from typer.testing import CliRunner

from support.databases import run_script

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


def closed(properties, *required, **keywords):
    names = {"required": list(required)} if required else {}
    return {
        "type": "object",
        "properties": properties,
        **names,
        "additionalProperties": False,
        **keywords,
    }


class Project:
    def __init__(self, root):
        self.root = root
        self._load = None

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=2)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def files(self, folder="."):
        paths = (p for p in (self.root / folder).rglob("*") if p.is_file() and p.suffix != ".pyc")
        return {p.relative_to(self.root).as_posix(): p.read_bytes() for p in sorted(paths)}

    def run(self, *arguments, stdin=None):
        with chdir(self.root):
            return CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)

    def generate(self, **schemas):
        for name, schema in schemas.items():
            self.write(f"schema/{name}.json", schema)
        result = self.run("generate")
        assert result.exit_code == 0, result.output
        self._load = open_package(self.root / "generated")
        return result

    def release(self, schema, **options):
        """Accepts and generates a revision of the job called `job`, and imports it."""
        self.write("schema/job.json", {**schema, "x-job": options})
        accepted = self.run("accept")
        assert accepted.exit_code == 0, accepted.output
        self.generate()
        return self.module("jobs").job

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *who, *arguments], cwd=self.root, check=True, capture_output=True)

    def commit(self, tag):
        self.git("init")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", tag)
        self.git("tag", tag)

    def module(self, name):
        return self._load(name)

    def storage(self, job):
        return self.module(f"{module_name(job)}.table").storage

    def model(self, schema):
        """The input model of a project whose one job has this schema."""
        self.generate(job=schema)
        return self.module("job.models").JobInput

    def create_table(self, job, engine):
        run_script(engine, self.read(f"generated/{module_name(job)}/{engine.name}.sql"))
        return self.storage(job)


def store_and_read(engine, storage, model):
    table = storage.table
    with engine.connect() as connection:  # Never committed.
        connection.execute(table.insert(), {"_handle": "h", **storage.to_row(model)})
        return storage.from_row(connection.execute(table.select()).mappings().one())
