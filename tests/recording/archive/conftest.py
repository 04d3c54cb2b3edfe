import pytest

from tests.support.postgres import Postgres, sql


@pytest.fixture(scope="session")
def postgres(postgres_bin):
    with Postgres(postgres_bin) as running:
        yield running


@pytest.fixture(scope="session")
def database(postgres):
    return postgres.new_database()


@pytest.fixture
def url(postgres, database):
    """Of an empty database."""
    postgres.start()
    sql(database, "DROP SCHEMA IF EXISTS kube_extender CASCADE")
    return database
