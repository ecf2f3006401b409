"""Rows from a real PostgreSQL server, and from SQLite."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bertsmith import BertsmithError, InputError, Recipe
from bertsmith.data.readers import read_table
from bertsmith.recipe.secrets import expand_variables, has_literal_secret
from bertsmith.sources import sql
from bertsmith.sources.download import download_data
from servers import free_port

ROWS = [(n, f"100% late: parcel {n}", "ab"[n % 2]) for n in range(20)]
ALL = "SELECT * FROM tickets"


@pytest.fixture
def fetch(database, store):
    database.load("tickets", "id bigint, text text, label text", ROWS)

    def fetch(query, address=database.address, ordered=False, **keys):
        data = expand_variables(Recipe(data={"train": address, "query": query, **keys})).data
        return download_data(store, data.train, "train", data, ordered=ordered)

    return fetch


@pytest.fixture
def columns(fetch, store):
    def read(*arguments, **options):
        [(title, path)] = fetch(*arguments, **options).open(store).items()
        return read_table(path, title, Recipe(data={"train": "-"}).data).columns

    return read


def test_the_order_of_rows_does_not_change_the_key_but_a_row_does(fetch, columns):
    first = fetch(f"{ALL} ORDER BY id")
    assert fetch(f"{ALL} ORDER BY label, id DESC;").artifacts[0].cached
    for query in (f"{ALL} WHERE id > 0", f"{ALL} UNION ALL {ALL} UNION ALL {ALL}"):
        assert fetch(query).digest != first.digest
    assert columns(f"{ALL} ORDER BY id DESC", ordered=True)["id"] == list(range(19, -1, -1))


def test_a_query_reaches_the_database_unchanged(columns):
    query = "SELECT id::text, ':a; %s' AS b FROM tickets WHERE text LIKE '100\\% late: % 7' -- a;b"
    assert columns(query) == {"id": ["7"], "b": [":a; %s"]}


def test_types_hold_across_batches(columns, monkeypatch):
    monkeypatch.setattr(sql, "BATCH_ROWS", 3)
    found = columns(
        "SELECT CASE WHEN id > 6 THEN 9007199254740993 END AS long, 1.10::numeric AS exact, "
        "ARRAY['a', 'b'] AS tags, jsonb_build_object('k' || id, id) AS meta, NULL AS nothing, "
        "md5(text)::uuid AS key, now() AS time FROM tickets ORDER BY id"
    )
    assert found["long"][6:8] == [None, 9007199254740993]
    assert [found[x][4] for x in ("exact", "tags", "meta")] == ["1.10", '["a", "b"]', '{"k4": 4}']


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM tickets RETURNING *",
        "SELECT 1; COMMIT; DELETE FROM tickets",
        "WITH gone AS (DELETE FROM tickets RETURNING *) SELECT * FROM gone",
        "SELECT wipe()",
    ],
)
def test_a_query_that_writes_is_refused(fetch, columns, database, query):
    with database.connect() as connection:
        body = "'DELETE FROM tickets RETURNING 1' LANGUAGE sql"
        connection.execute(f"CREATE OR REPLACE FUNCTION wipe() RETURNS int AS {body}")
    with pytest.raises(InputError, match="may only read"):
        fetch(query)
    assert len(columns(ALL)["id"]) == 20


@pytest.mark.parametrize(
    ("query", "change", "words"),
    [
        (None, {}, "needs a query"),
        (f"{ALL} WHERE false", {}, "found no rows"),
        ("SELECT body FROM tickets", {}, 'column "body" does not exist'),
        (ALL, {"swordfish": "xswordfish"}, "password authentication failed"),
        (ALL, {"postgresql": "postgresql+pg8000"}, "pip install pg8000"),
        (ALL, {"postgresql": "snowflake"}, "pip install snowflake-sqlalchemy"),
        (ALL, {"postgresql": "postgresql+asyncpg"}, "asynchronous"),
        (ALL, {"127.0.0.1:": "127.0.0.1:x"}, "not a database address"),
    ],
)
def test_one_clear_error_with_no_part_of_the_password(fetch, database, query, change, words):
    address = database.address.replace(*next(iter(change.items()), ("", "")))
    with pytest.raises(InputError, match=words) as raised:
        fetch(query, address)
    assert not any(part in str(raised.value) for part in ("swordfish", "marlin", "tuna", "#cod"))


def test_the_password_or_the_whole_address_may_be_a_variable(fetch, database, store, monkeypatch):
    monkeypatch.setenv("PASSWORD", database.password)
    monkeypatch.setenv("DATABASE_URL", database.address.replace("postgresql", "postgres"))
    for address in (database.address.replace(database.password, "${PASSWORD}"), "${DATABASE_URL}"):
        assert not has_literal_secret(address)
        assert fetch(ALL, address).digest == fetch(ALL).digest
    assert not has_literal_secret("postgresql://reader@host/support")
    stored = b"".join(x.read_bytes() for x in Path(store.root.uri).rglob("*") if x.is_file())
    assert b"swordfish" not in stored


def test_a_database_that_is_down_gives_its_last_copy_only_if_allowed(fetch, database, monkeypatch):
    with pytest.raises(BertsmithError, match="Cannot reach postgresql://127"):
        fetch(ALL, database.address.replace(str(database.port), str(free_port())))
    digest = fetch(ALL).digest

    def refuse(_):
        raise ConnectionRefusedError("refused")

    monkeypatch.setattr(sql.SqlSource, "_connect", refuse)
    with pytest.raises(BertsmithError, match="allow_stale"):
        fetch(ALL)
    assert fetch(ALL, allow_stale=True).digest == digest


def test_each_split_may_have_a_query_of_its_own(database, fetch, store):
    queries = {"train": f"{ALL} WHERE id < 9", "test": f"{ALL} WHERE id >= 9"}
    data = Recipe(data={"train": database.address, "test": database.address, "query": queries}).data
    digests = [download_data(store, database.address, x, data).digest for x in queries]
    assert digests == [fetch(query).digest for query in queries.values()]


def test_sqlite_with_mixed_types_and_a_missing_file(columns, tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "BATCH_ROWS", 2)
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (1), (2), ('c'), (NULL)")
    assert columns("SELECT x FROM t", f"sqlite:///{tmp_path}/a.db") == {"x": ["1", "2", "c", None]}
    with pytest.raises(InputError, match="may only read"):
        columns("WITH a AS (SELECT 1) DELETE FROM t RETURNING x", f"sqlite:///{tmp_path}/a.db")
    with pytest.raises(InputError, match="There is no database"):
        columns("SELECT 1", f"sqlite:///{tmp_path}/b.db")
    assert not (tmp_path / "b.db").exists()
