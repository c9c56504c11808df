"""One suite for every store."""

import asyncio
import math
import sqlite3
import time
import uuid
from contextlib import closing

import pytest
import redis

from loadtest.processes import free_port
from segb.errors import SegbError
from segb.storage.codec import encode, seal
from segb.storage.redis_store import RedisStore
from segb.storage.sqlite_store import FILE_NAME, SqliteStore
from segb.storage.store import HISTORY_PREFIX, Change, StoreError, WriteRefusedError, history_ids, history_key
from tests.servers import redis_process, redis_server, wait_until
from tests.storage.samples import day

pytestmark = pytest.mark.anyio
FIRST, SECOND = seal(b"first"), seal(b"second\0\xff")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def redis_url():
    with redis_server() as url:
        yield url


@pytest.fixture(scope="module")
def valkey_url():
    with redis_server(program="valkey-server") as url:
        yield url


@pytest.fixture(params=["redis", "valkey", "sqlite"])
async def connect(request, tmp_path):
    """Opens another connection to one store, as another worker would."""
    stores, url = [], request.param != "sqlite" and request.getfixturevalue(f"{request.param}_url")

    def connect(ttl=600):
        stores.append(RedisStore(url, ttl, 30) if url else SqliteStore(tmp_path, ttl, 30))
        return stores[-1]

    yield connect
    for store in stores:
        await store.close()


@pytest.fixture
def key():
    return history_key(uuid.uuid4().hex, "day")


async def test_a_lasting_value_outlives_the_ttl(connect, key):
    store = connect(ttl=0.05)
    await store.swap([Change(key, b"", FIRST, seconds=math.inf), Change(key + "2", b"", FIRST)])
    await asyncio.sleep(0.1)
    await store.swap([Change(key + "3", b"", FIRST)])  # SQLite purges as it writes
    assert await store.read([key, key + "2"]) == [FIRST, b""]


async def test_every_history_is_listed_and_nothing_else(connect):
    store, ids = connect(), {(f"a:{{b}}/é%{number}", "listed") for number in range(150)}
    keys = [*(history_key(*pair) for pair in ids), "segb:listed"]
    await store.swap([Change(key, b"", FIRST) for key in keys])
    listed = [key async for page in store.keys(HISTORY_PREFIX) for key in page]
    assert {history_ids(key) for key in listed if key.endswith("listed")} == ids


async def test_values_are_read_in_order_by_any_connection(connect, key):
    assert await connect().swap([Change(key, b"", FIRST), Change(key + "2", b"", SECOND)]) == [None, None]
    assert await connect().read([key + "2", key + "absent", key]) == [SECOND, b"", FIRST]


async def test_a_swap_from_an_old_value_loses_and_learns_the_new_one(connect, key):
    store = connect()
    assert await store.swap([Change(key, b"", FIRST), Change(key, b"", SECOND)]) == [None, FIRST]
    assert await store.swap([Change(key, FIRST, SECOND)]) == [None]
    assert await store.swap([Change(key, FIRST, FIRST)]) == [SECOND]


async def test_a_swap_does_not_bring_back_a_deleted_history(connect, key):
    store = connect()
    await store.swap([Change(key, b"", FIRST)])
    await store.delete(key)
    assert await store.swap([Change(key, FIRST, SECOND)]) == [b""]
    assert await store.read([key]) == [b""]


async def test_racing_writers_lose_no_update(connect, key):
    async def append(store, letter):
        for _ in range(20):
            [current] = await store.read([key])
            while current is not None:
                [current] = await store.swap([Change(key, current, seal(current[8:] + letter))])

    await asyncio.gather(*(append(connect(), letter) for letter in (b"a", b"b", b"c")))
    [value] = await connect().read([key])
    assert sorted(value[8:]) == sorted(b"abc" * 20)


async def test_a_value_expires_a_set_time_after_its_last_write(connect, key):
    brief, lasting = connect(ttl=0.2), connect()
    renewed = key + "renewed"
    await lasting.swap([Change(key, b"", FIRST)])
    await brief.swap([Change(renewed, b"", FIRST)])
    await lasting.swap([Change(renewed, FIRST, SECOND), Change(renewed, b"", SECOND)])
    began = time.monotonic()
    await brief.swap([Change(key, FIRST, SECOND)])
    async with asyncio.timeout(30):
        while await lasting.read([key]) != [b""]:
            await asyncio.sleep(0.02)
    assert time.monotonic() - began >= 0.19
    assert await lasting.read([renewed]) == [SECOND]
    assert await lasting.swap([Change(key, b"", FIRST)]) == [None]


def test_keys_keep_pairs_apart_and_hold_no_hash_tag():
    pairs = [("a:b", "c"), ("a", "b:c"), ("a%3Ab", "c"), ("{x}", "y"), ("é", "\0"), ("e\u0301", "\0")]
    keys = {history_key(*pair) for pair in pairs}
    assert len(keys) == len(pairs)
    assert not any("{" in key for key in keys)


async def test_a_day_takes_under_12_kb_of_redis(redis_url, key):
    store = RedisStore(redis_url, 600, 30)
    await store.swap([Change(key, b"", encode(day(48)))])
    await store.close()
    with redis.Redis.from_url(redis_url) as client:
        assert client.memory_usage(key) < 12_000


async def test_redis_replaces_a_key_of_another_type(redis_url, key):
    with redis.Redis.from_url(redis_url) as client:
        client.lpush(key, "stray")
    store = RedisStore(redis_url, 600, 30)
    assert await store.read([key]) == [b""]
    assert await store.swap([Change(key, b"", FIRST)]) == [None]
    await store.close()


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
async def test_a_full_store_takes_only_urgent_changes(program, key):
    with redis_server("--maxmemory", 1, program=program) as url:
        store = RedisStore(url, 600, 30)
        refused, taken = await store.swap([Change(key, b"", FIRST), Change(key, b"", SECOND, urgent=True)])
        await store.close()
    assert isinstance(refused, WriteRefusedError) and taken is None


@pytest.mark.parametrize(("program", "protocol"), [("redis-server", 2), ("valkey-server", 3)])
async def test_a_cluster_is_known_to_a_user_without_keyslot(program, protocol, key):
    flags = ["--cluster-enabled", "yes", "--cluster-port", free_port()]
    with redis_server(*flags, program=program) as url, redis.Redis.from_url(url) as admin:
        admin.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        admin.execute_command("ACL SETUSER", "segb", "on", ">secret", "~*", "+@all", "-cluster|keyslot")
        wait_until(lambda: admin.cluster("info")["cluster_state"] == "ok")
        store = RedisStore(f"{url.replace('//', '//segb:secret@')}?protocol={protocol}", 600, 30)
        assert await store.swap([Change(key, b"", FIRST)]) == [None]
        assert await store.read([key, "in another slot"]) == [FIRST, b""]
        await store.close()


def test_an_address_tells_stores_apart_and_outlasts_a_new_password():
    same = ["redis://127.0.0.1", "rediss://user:hunter2@127.0.0.1:6379/0"]
    others = ["redis://127.0.0.1/1", "redis://127.0.0.1:6380", "redis://127.0.0.2"]
    first, second, *rest = (RedisStore(url, 600, 1).address for url in same + others)
    assert first == second and len({first, *rest}) == 4


async def test_redis_is_used_again_as_soon_as_it_returns(key):
    port = free_port()
    store = RedisStore(f"redis://127.0.0.1:{port}", 600, 30)
    for _ in range(2):
        with redis_process(port=port):
            assert await store.swap([Change(key, b"", FIRST)]) == [None]
    with pytest.raises(StoreError):
        await store.read([key])
    await store.close()


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2/x@127.0.0.1",
        "redis://127.0.0.1:1/hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1?nonsense=1",
    ],
)
def test_a_bad_redis_url_is_refused_without_its_password(url):
    with pytest.raises(SegbError, match="Redis URL") as caught:
        RedisStore(url, 600, 1)
    assert "hunter2" not in str(caught.value)


async def test_sqlite_refuses_a_write_while_locked_and_recovers(tmp_path, key):
    store = SqliteStore(tmp_path, 600, 0.01)
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as other:
        other.execute("BEGIN IMMEDIATE")
        [result] = await store.swap([Change(key, b"", FIRST)])
    assert isinstance(result, WriteRefusedError)
    assert await store.swap([Change(key, b"", FIRST)]) == [None]
    await store.close()


async def test_sqlite_removes_expired_rows_as_it_writes(tmp_path):
    store = SqliteStore(tmp_path, 0, 30)
    for number in range(10):
        await store.swap([Change(str(number), b"", FIRST)])
    await store.close()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        assert database.execute("SELECT count(*) FROM histories").fetchone() == (0,)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(SegbError, match=FILE_NAME):
        SqliteStore(tmp_path, 600, 1)
