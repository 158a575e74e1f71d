import os

import pytest

from fleetqueue.history.sql.store import Store
from tests.history import postgresql


@pytest.fixture(scope="session")
def server():
    if not postgresql.programs():
        (pytest.fail if os.environ.get("REQUIRE_POSTGRESQL") else pytest.skip)(postgresql.MISSING)
    with postgresql.running(fsync="off") as started:
        yield started


# In one process, so that one server is started.
@pytest.fixture(params=["sqlite", pytest.param("pg", marks=pytest.mark.xdist_group("postgresql"))])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/not-yet-there/history.db"
    return request.getfixturevalue("server").new_database()


@pytest.fixture
def store(url):
    store = Store(url)
    yield store
    store.database.close()
