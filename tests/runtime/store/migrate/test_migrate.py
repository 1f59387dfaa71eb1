"""A table follows its schema by adding and relaxing, and loses nothing on the way."""

import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from jobshape import App, TableMismatch
from jobshape.alembic import include_object
from support.databases import empty_postgres, empty_sqlite, run_script
from support.projects import closed

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
FIRST = closed({"name": TEXT, "tier": {"enum": ["low"]}}, "name", "tier")
SECOND = closed({"name": TEXT, "tier": {"enum": ["low", "high"]}, "note": TEXT}, "name")
LOW = {"name": "a", "tier": "low"}
HOSTILE = "a'b\"c, (d; -- :e %f \\ \n)"

BEFORE = closed(
    {
        "name": {**TEXT, "maxLength": 5, "description": "Was."},
        "tier": {"enum": ["low", HOSTILE], "default": "low"},
        "size": {**NUMBER, "minimum": 1, "maximum": 9, "default": 3, "description": "Goes."},
        "mode": {"enum": ["a", "bb"]},
        "tags": {"type": "array", "items": TEXT, "minItems": 1},
        "ratio": {"type": "number", "exclusiveMaximum": 0.1},
        "big": {**NUMBER, "maximum": 10**30},
    },
    "name",
    "tags",
)
AFTER = closed(
    {
        "when": {**TEXT, "format": "date-time", "description": HOSTILE},
        "name": {"type": ["string", "null"], "maxLength": 50, "description": "Is."},
        "tier": {"enum": ["low", "high", HOSTILE], "default": HOSTILE},
        "size": NUMBER,
        "mode": {**TEXT, "maxLength": 2, "default": "a"},
        "tags": {"type": ["array", "object"]},
        "ratio": {"type": "number", "maximum": 0.7},
        "big": {**NUMBER, "maximum": 10**31},
        "select": {"type": "boolean", "default": True},
    },
    description="New.",
)


def shape_of(engine, name="job_v1"):
    """Everything but the order of columns, which ADD COLUMN cannot choose."""
    inspector = sa.inspect(engine)
    found = {
        "columns": {c["name"]: {**c, "type": str(c["type"])} for c in inspector.get_columns(name)},
        "indexes": sorted((i["name"], i["column_names"]) for i in inspector.get_indexes(name)),
        "key": inspector.get_pk_constraint(name)["constrained_columns"],
    }
    if engine.name == "sqlite":
        [(sql,)] = query(engine, f"SELECT sql FROM sqlite_master WHERE name = '{name}'")
        return found | {"lines": sorted(line.strip(" ,") for line in sql.split("\n"))}
    checks = {c["name"]: c["sqltext"] for c in inspector.get_check_constraints(name)}
    return found | {"checks": checks, "comment": inspector.get_table_comment(name)}


def query(engine, sql):
    with engine.connect() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(sql)]


def dumped(app, handle):
    return json.loads(app.get(handle).input.model_dump_json())


@pytest.fixture
def afresh(project, url, request):
    def shape():
        is_sqlite = url.startswith("sqlite")
        with (
            empty_sqlite()
            if is_sqlite
            else empty_postgres(request.getfixturevalue("postgres")) as engine
        ):
            project.create_table("job", engine)
            return shape_of(engine)

    return shape


def test_migrating_gives_the_same_table_as_creating_afresh(project, open_app, afresh):
    old = project.release(BEFORE, index=[["name"], ["size"]])
    given = {"name": "a\0", "tier": HOSTILE, "tags": ["x"], "ratio": 1e-300, "big": 10**30}
    [stored] = open_app().enqueue(old, given)
    new, app = project.release(AFTER, index=[["name"], ["when", "tier"]]), open_app()
    assert shape_of(app.engine) != afresh()

    assert app.migrate(new).altered == ("job_v1",)
    assert shape_of(app.engine) == afresh()
    assert dumped(app, stored.handle) == given | {"size": 3, "select": True}
    assert app.enqueue(new, {"name": None, "tier": "high", "size": 10, "tags": {}})
    assert app.migrate(new).statements == ()


def test_a_process_whose_table_is_behind_says_to_migrate(project, open_app):
    open_app().enqueue(project.release(FIRST), LOW)
    wider = closed({"name": TEXT, "tier": {"enum": ["low", "high"]}}, "name", "tier")
    for schema in (wider, SECOND):
        job, app = project.release(schema), open_app()
        with pytest.raises(TableMismatch, match=r"job_v1 is behind.*`jobshape migrate`"):
            app.enqueue(job, LOW)
        app.migrate(job)
        assert app.enqueue(job, {"name": "a", "tier": "high"})


def test_a_change_that_leaves_the_table_alone_needs_no_migration(project, open_app):
    open_app().enqueue(project.release(closed({"name": {**TEXT, "pattern": "^a"}})), {})
    for change in ({"pattern": "^a", "description": "Reworded."}, {"pattern": "^[ab]"}):
        job = project.release(closed({"name": TEXT | change}))
        assert open_app().enqueue(job, {"name": "a"})
        assert open_app().migrate(job).statements == ()


def test_an_older_checkout_works_on_and_migrates_nothing(project, open_app):
    old, new = project.release(FIRST), project.release(SECOND)
    open_app().migrate(new)
    before = shape_of(open_app().engine)
    assert open_app().migrate(old).statements == ()
    assert open_app().enqueue(old, LOW)
    assert shape_of(open_app().engine) == before


def test_a_change_that_is_undone_is_a_later_revision(project, open_app):
    jobs = [project.release(closed({"n": {**NUMBER, "default": n}})) for n in (1, 2, 1)]
    altered = [bool(open_app().migrate(job).altered) for job in (*jobs, jobs[1], jobs[0])]
    assert altered == [False, True, True, False, False]


@pytest.mark.parametrize(
    "other",
    [
        closed({"name": TEXT, "tier": {"enum": ["high"]}}, "name", "tier"),
        closed({"name": {"type": ["string", "integer"]}, "tier": {"enum": ["low"]}}),
        closed({"name": {**TEXT, "pattern": "a"}, "tier": {"enum": ["low"]}}),
        {"type": "object"},
    ],
)
def test_a_schema_at_odds_with_the_recorded_one_is_refused(project, open_app, other):
    open_app().migrate(project.release(FIRST))
    before = shape_of(open_app().engine)
    project.generate(job=other)
    job = project.module("jobs").job
    for call in (
        lambda: open_app().migrate(job),
        lambda: open_app().enqueue(job, {**LOW, "tier": "high"} if "required" in other else LOW),
    ):
        with pytest.raises(TableMismatch, match=r"at odds.*raise x-job\.version"):
            call()
    assert shape_of(open_app().engine) == before


def test_a_job_without_baselines_can_still_gain_a_field(open_app, job_of):
    open_app().enqueue(job_of(FIRST), LOW)
    job, seen = job_of(SECOND), []
    open_app().migrate(job)
    assert open_app().summary().stranded == open_app().upgrade_stored(job).stranded == ()
    app = open_app()
    app.handler(job)(lambda given, ctx: seen.append(given.name))
    app.work(until_idle=True)
    assert seen == ["a"]


def test_a_table_made_from_its_sql_file_is_adopted_and_migrated(project, open_app, afresh):
    project.release(FIRST)
    project.create_table("job", open_app().engine)
    job = project.release(SECOND)
    with pytest.raises(TableMismatch, match="behind"):
        open_app().enqueue(job, LOW)
    open_app().migrate(job)
    assert shape_of(open_app().engine) == afresh()


def test_someone_elses_table_of_that_name_is_left_alone(project, open_app):
    run_script(open_app().engine, "CREATE TABLE job_v1 (id integer)")
    with pytest.raises(TableMismatch, match="not that of the job"):
        open_app().migrate(project.release(FIRST))


OWN = """
ALTER TABLE job_v1 ADD COLUMN "my, note" text DEFAULT 'x)' /* , */ REFERENCES teams (id);
CREATE UNIQUE INDEX mine ON job_v1 (name);
CREATE TABLE notes (handle text REFERENCES job_v1 (_handle) ON DELETE CASCADE);
INSERT INTO notes SELECT _handle FROM job_v1;
CREATE TABLE audit (name text);
CREATE VIEW names AS SELECT name FROM job_v1;
"""
TRIGGER = {
    "sqlite": """CREATE TRIGGER t AFTER INSERT ON job_v1
        BEGIN INSERT INTO audit VALUES (new.name); END""",
    "postgresql": """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO audit VALUES (new.name); RETURN new; END';
        CREATE TRIGGER t AFTER INSERT ON job_v1 FOR EACH ROW EXECUTE FUNCTION f()""",
}


def add_own(engine):
    teams = "CREATE TABLE teams (id text PRIMARY KEY); INSERT INTO teams VALUES ('x)'), ('y');"
    run_script(engine, teams + OWN + TRIGGER[engine.name])
    run_script(engine, """UPDATE job_v1 SET "my, note" = 'y'""")


def test_the_users_own_columns_indexes_triggers_keys_and_views_stay(project, open_app):
    app = open_app()
    [stored] = app.enqueue(project.release(FIRST), LOW)
    add_own(app.engine)
    job = project.release(SECOND)
    app.migrate(job)

    app.enqueue(job, {"name": "b"})
    assert query(app.engine, "SELECT * FROM audit") == [("b",)]
    assert query(app.engine, "SELECT * FROM notes") == [(stored.handle,)]
    assert query(app.engine, "SELECT * FROM names ORDER BY 1") == [("a",), ("b",)]
    assert query(app.engine, 'SELECT "my, note" FROM job_v1 ORDER BY name') == [("y",), ("x)",)]
    keys = [sa.inspect(app.engine).get_foreign_keys(name) for name in ("notes", "job_v1")]
    assert [key["referred_table"] for [key] in keys] == ["job_v1", "teams"]
    with pytest.raises(sa.exc.IntegrityError):
        app.enqueue(job, {"name": "b"})


def test_a_new_column_does_not_take_over_one_of_the_users_own(project, open_app):
    app = open_app()
    app.enqueue(project.release(FIRST), LOW)
    run_script(app.engine, "ALTER TABLE job_v1 ADD COLUMN note text")
    with pytest.raises(TableMismatch, match="already has a column note"):
        app.migrate(project.release(SECOND))


def test_a_migration_that_fails_changes_nothing(project, open_app):
    app = open_app()
    app.enqueue(project.release(closed({"mode": {**TEXT, "pattern": "^a$"}})), {"mode": "a"})
    run_script(app.engine, "UPDATE job_v1 SET mode = 'by hand'")
    before = shape_of(app.engine)
    with pytest.raises(sa.exc.IntegrityError):
        app.migrate(project.release(closed({"mode": {**TEXT, "maxLength": 1}, "n": NUMBER})))
    assert shape_of(app.engine) == before
    assert query(app.engine, "SELECT mode FROM job_v1") == [("by hand",)]


def test_of_many_at_once_one_migrates(project, open_app):
    open_app().enqueue(project.release(FIRST), LOW)
    job, apps = project.release(SECOND), [open_app() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert sum(len(each.altered) for each in pool.map(lambda a: a.migrate(job), apps)) == 1


def test_a_newly_declared_key_moves_to_its_column(project, open_app):
    nullable = {"type": ["string", "null"]}
    old, old_app = project.release({"type": "object", "additionalProperties": nullable}), open_app()
    inputs = [{"note": "a", "other": "b"}, {"note": None}, {"note": "\0"}, {"other": "c"}]
    handles = [each.handle for [each] in old_app.enqueue_many(old, inputs)]
    declared = {"properties": {"note": {**nullable, "default": "d"}}}
    new = project.release({"type": "object", **declared, "additionalProperties": nullable})
    app = open_app()
    assert app.migrate(new).moved == 3
    assert query(app.engine, "SELECT note FROM job_v1 WHERE note = 'a'") == [("a",)]
    assert [dumped(app, each) for each in handles] == [*inputs[:3], {"other": "c", "note": "d"}]

    # An old producer still writes the key into `_rest`, and an old worker reads only that.
    [late] = old_app.enqueue(old, {"note": "late"})
    assert dumped(app, late.handle) == {"note": "late"}
    seen = []
    old_app.handler(old)(lambda given, ctx: seen.append(given.model_extra))
    old_app.work(until_idle=True, concurrency=1)
    assert seen == [{"other": "c"}, {"note": "late"}]


def test_a_newer_format_is_refused(project, open_app):
    job = project.release(FIRST)
    open_app().migrate(job)
    run_script(open_app().engine, "UPDATE jobshape_store SET format = format + 1")
    for call in (open_app().counts, open_app().migrate):
        with pytest.raises(TableMismatch, match=r"in format 4.*upgrade jobshape"):
            call()


def test_sql_is_printed_instead_of_applied(project, open_app, url, afresh, monkeypatch):
    monkeypatch.setenv("JOBSHAPE_DATABASE_URL", url)
    project.release(BEFORE)
    assert project.run("migrate").stdout == "created job_v1\n"
    project.release(AFTER)
    sql, engine = project.run("migrate", "--sql").stdout, open_app().engine
    assert shape_of(engine) != afresh()
    run_script(engine, sql)
    assert shape_of(engine) == afresh()
    assert project.run("migrate").stdout.startswith("Nothing to migrate")


def offline(project, engine, reference):
    result = project.run("migrate", "--sql", "--against", reference, "--dialect", engine.name)
    assert result.exit_code == 0, result.output
    with engine.begin() as connection:  # As the manual's Alembic revision does.
        for statement in filter(str.strip, result.stdout.split(";\n")):
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def test_a_team_with_its_own_alembic_needs_no_database_for_the_sql(project, open_app, afresh):
    project.commit("empty")
    old, engine = project.release(BEFORE, index=[["name"]]), open_app().engine
    given = {"name": "a", "tags": ["x"]}
    with pytest.raises(TableMismatch, match=r"own tables are missing.*--sql"):
        open_app(create_tables=False).enqueue(old, given)
    assert sa.inspect(engine).get_table_names() == []
    offline(project, engine, "empty")
    [stored] = open_app(create_tables=False).enqueue(old, given)

    project.commit("first")
    new = project.release(AFTER, index=[["name"]])
    offline(project, engine, "first")
    assert shape_of(engine) == afresh()
    assert open_app().migrate(new).statements == ()

    project.commit("second")
    renamed = project.release(FIRST, version=2)
    with pytest.raises(TableMismatch, match="job_v2 is missing"):
        open_app(create_tables=False).enqueue(renamed, LOW)
    offline(project, engine, "second")
    app = open_app(create_tables=False)
    assert app.enqueue(renamed, LOW)
    assert app.get(stored.handle).input.name == "a"
    assert not (project.root / "jobshape.db").exists()

    run_script(engine, "CREATE TABLE theirs (id integer)")
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": include_object})
        changes = compare_metadata(context, sa.MetaData())
    assert [(kind, table.name) for kind, table in changes] == [("remove_table", "theirs")]


@pytest.mark.parametrize("addition", [*OWN.strip().split("\n")[:3], TRIGGER["sqlite"]])
def test_sql_written_blind_stops_before_losing_what_was_added_on_sqlite(project, addition):
    app = App(f"sqlite:///{project.root}/jobs.db")
    app.migrate(project.release(FIRST))
    run_script(app.engine, addition)
    project.commit("first")
    project.release(SECOND)
    sql = project.run("migrate", "--sql", "--against", "first").stdout
    with pytest.raises(sqlite3.IntegrityError, match=re.escape("of your own: run jobshape")):
        run_script(app.engine, f"PRAGMA foreign_keys = ON; {sql}")
    app.close()


def test_sql_printed_from_the_database_does_not_cascade_on_sqlite(project):
    app = App(f"sqlite:///{project.root}/jobs.db")
    app.enqueue(project.release(FIRST), LOW)
    add_own(app.engine)
    sql = ";".join(app.migrate(project.release(SECOND), dry_run=True).statements)
    with pytest.raises(sqlite3.IntegrityError, match="of your own"):
        run_script(app.engine, f"PRAGMA foreign_keys = ON; {sql}")
    assert len(query(app.engine, "SELECT * FROM notes")) == 1
    app.close()


def test_reordering_values_or_types_needs_no_migration(project, open_app):
    for order in (list, reversed):
        schema = closed(
            {
                "a": {"enum": [*order("xy")]},
                "b": {"anyOf": [*order([closed({"c": TEXT}), {"type": "array"}])]},
            }
        )
        assert open_app().enqueue(project.release(schema), {})


def test_an_index_that_a_stored_row_would_not_fit_is_refused_by_that_rows_handle(project, open_app):
    [large] = open_app().enqueue(project.release(FIRST), {**LOW, "name": "é" * 1500})
    with pytest.raises(
        TableMismatch, match=f"too large for the index on name, such as {large.handle}"
    ):
        open_app().migrate(project.release(FIRST, index=[["name"]]))


def test_migrating_from_stale_generated_files_says_so(project):
    project.release(FIRST)
    assert "out of date" not in project.run("migrate").stderr
    project.write("schema/job.json", SECOND)
    assert "run `jobshape generate`" in project.run("migrate").stderr
