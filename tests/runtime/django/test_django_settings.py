"""An App made with `database_url()` honours the rarer settings of Django's databases."""

import json
import uuid

import pytest
import sqlalchemy as sa
from support.databases import own_database, run_script
from support.django_site import settings_of
from support.servers import through_pgbouncer

pytestmark = pytest.mark.slow
on_postgresql = pytest.mark.parametrize("site", ["postgresql"], indirect=True)

TEN_AT_ONCE = """
own, barrier = App(database_url()), threading.Barrier(10, timeout=20)

@own.handler(harvest, max_attempts=1)
def hold_a_connection(job, ctx):
    connection.ensure_connection()
    barrier.wait()

own.enqueue_many(harvest, [{"source": "a"}] * 10)
own.work(until_idle=True)
assert own.counts()["delivered"] == 10, own.counts()
"""


@on_postgresql
def test_djangos_pool_has_a_connection_for_every_slot(site):
    site.database["OPTIONS"] = {"pool": True}
    site.script(TEN_AT_ONCE)


@on_postgresql
def test_a_chosen_pool_size_is_kept_and_is_reported_if_it_is_too_small(site):
    site.database["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 3}}
    printed = site.script("app.work(until_idle=True)\nassert connection.pool.max_size == 3")
    assert "max_size of 3" in printed


@on_postgresql
@pytest.mark.parametrize("is_pooled", [False, True])
def test_the_assumed_role_owns_the_tables(site, is_pooled):
    role, admin = f"Owner {uuid.uuid4().hex}", sa.create_engine(site.url, poolclass=sa.NullPool)
    run_script(admin, f'CREATE ROLE "{role}"; GRANT ALL ON SCHEMA public TO "{role}"')
    try:
        with through_pgbouncer(site.url) as pooled:
            site.database = settings_of(pooled if is_pooled else site.url)
            site.database["OPTIONS"] = {"assume_role": role}
            site.script(
                "app = App(database_url())\napp.handler(harvest)(lambda job, ctx: None)\n"
                "app.enqueue(harvest, {'source': 'a'})\napp.work(until_idle=True)\n"
                "assert app.counts()['delivered'] == 1\n"
                "with app.engine.connect() as own:\n"
                f"    assert own.exec_driver_sql('SELECT current_user').scalar() == {role!r}"
            )
        with admin.connect() as connection:
            owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'"
            assert connection.exec_driver_sql(owners).scalars().all() == [role]
    finally:
        run_script(admin, f'DROP OWNED BY "{role}"; DROP ROLE "{role}"')


@on_postgresql
def test_an_alias_that_differs_only_in_its_service_is_another_database(site, postgres):
    def through(service):
        return site.database | {"NAME": "", "OPTIONS": {"service": service}}

    with own_database(postgres) as other:
        services = f"[one]\ndbname={site.url.database}\n[two]\ndbname={other.database}\n"
        (site.root / "services").write_text(services)
        site.database = through("one")
        site.environment["PGSERVICEFILE"] = str(site.root / "services")
        site.environment["SHOP_OTHER_DATABASES"] = json.dumps({"other": through("two")})
        code = "App(database_url('other')).migrate()\norder('a')\n"
        printed = site.script(f"{code}order('b', connection=connections['other'])", status=1)
    assert "service=two, but the App's database is" in printed


@pytest.mark.parametrize("site", ["sqlite"], indirect=True)
@pytest.mark.parametrize("name", ["file:my%20shop.db", "file://{root}/my%20shop.db?mode=rwc"])
def test_a_sqlite_name_may_be_a_uri(site, name):
    site.database["NAME"] = name.format(root=site.root)
    site.script("with transaction.atomic():\n    handle = order('a')\nassert app.get(handle)")
    assert {each.name for each in site.root.glob("*.db*")} <= {
        f"my shop.db{suffix}" for suffix in ("", "-wal", "-shm")
    }
