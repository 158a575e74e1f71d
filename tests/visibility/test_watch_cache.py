"""The watch cache, on an event loop whose clock jumps ahead whenever it is idle."""

import asyncio
import random

import orjson
import pytest

from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import POD
from fleetqueue.kube.store import Store
from fleetqueue.visibility.watch_cache.buckets import TimeBuckets
from fleetqueue.visibility.watch_cache.cache import Expired, WatchCache
from fleetqueue.visibility.watch_cache.watcher import DRAIN_SECONDS, Subscription

pytestmark = pytest.mark.looptime
END_MARK = {"k8s.io/initial-events-end": "true"}
STREAMED_LIST = {"bookmarks": True, "marks_initial_end": True}


def pod(name, node="host", uid=None, **spec):
    return POD.new(f"ns/{name}", metadata={"uid": uid or name}, spec={"nodeName": node, **spec})


def on_host(item):
    return item.fields["spec.nodeName"] == "host"


def now():
    return asyncio.get_running_loop().time()


async def settle():
    await asyncio.sleep(0.01)


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


class Reader:
    def __init__(self, cache, since=None, reading=True, seconds=3600, **options):
        self.events, self.times = [], []
        self.reading = asyncio.Event()
        if reading:
            self.reading.set()
        self.watcher = cache.watch(Subscription(now() + seconds, **options), since)
        self.task = asyncio.create_task(self.watcher.deliver(self._take))

    async def _take(self, batch):
        await self.reading.wait()
        for event in map(orjson.loads, batch.splitlines()):
            self.events.append((event["type"], event["object"]))
            self.times.append(now())

    @property
    def seen(self):
        return [f"{kind} {obj['metadata'].get('name', '')}".strip() for kind, obj in self.events]


@pytest.fixture
async def cache():
    cache = WatchCache(POD, ["spec.nodeName"], history=50)
    yield cache
    cache.stop()
    await asyncio.sleep(0)


def put(cache, *names):
    for name in names:
        cache.put(pod(name))


async def test_an_object_that_crosses_a_filter_is_added_modified_and_deleted(cache):
    reader, start = Reader(cache, selects=on_host), cache.version
    for step, node in enumerate(["", "host", "host", "other", "another"]):
        cache.put(pod("a", node, step=step))
    cache.remove("ns/a")
    await settle()
    assert [(kind, o["spec"]["step"], version_of(o) - start) for kind, o in reader.events] == [
        ("ADDED", 1, 2),
        ("MODIFIED", 2, 3),
        ("DELETED", 2, 4),
    ]


async def test_no_change_sends_nothing_and_a_new_object_of_an_old_name_is_no_modification(cache):
    reader = Reader(cache)
    put(cache, "a", "a")
    cache.put(pod("a", uid="second"))
    await settle()
    assert reader.seen == ["ADDED a", "DELETED a", "ADDED a"]


async def test_initial_events_are_followed_by_nothing_at_or_below_their_version(cache):
    put(cache, "a", "b", "c")
    reader, start = Reader(cache, buffer=1), cache.version
    cache.put(pod("a", "moved"))
    await settle()
    assert reader.seen == ["ADDED a", "ADDED b", "ADDED c", "MODIFIED a"]
    assert [version_of(obj) - start for _, obj in reader.events] == [-2, -1, 0, 1]


async def test_a_watch_resumes_from_any_version_in_the_history_and_no_other(cache):
    earlier_run = WatchCache(POD)
    start = cache.version
    put(cache, *map(str, range(51)))
    reader = Reader(cache, since=start + 1)
    await settle()
    assert reader.seen == [f"ADDED {n}" for n in range(1, 51)]
    for version in (start, cache.version + 1):
        with pytest.raises(Expired):
            Reader(cache, since=version)
    put(earlier_run, "a")
    with pytest.raises(Expired):
        Reader(WatchCache(POD), since=earlier_run.version)


async def test_the_past_can_be_listed(cache):
    put(cache, "a", "b")
    version, items = cache.version, dict(cache.items)
    cache.remove("ns/a")
    cache.put(pod("b", "moved"))
    put(cache, "c")
    assert cache.at(version) == items


async def test_an_event_is_encoded_once_however_many_watch(cache):
    encoded = []

    def encode(raw):
        encoded.append(raw)
        return raw

    readers = [Reader(cache, encode=encode) for _ in range(20)]
    put(cache, "a")
    await settle()
    assert [reader.seen for reader in readers] == [["ADDED a"]] * 20
    assert len(encoded) == 1


async def test_a_quick_reader_keeps_up_with_bursts_that_are_larger_than_a_batch(cache):
    reader = Reader(cache, buffer=10)
    for number in range(100):
        if number % 5 == 0:
            await asyncio.sleep(0)
        cache.put(pod(str(number), padding="x" * 40_000))
    await settle()
    assert len(reader.events) == 100


async def test_a_stalled_reader_delays_nobody_and_its_task_ends_when_stopped(cache):
    stalled, other, start = Reader(cache, reading=False), Reader(cache), now()
    put(cache, "a")
    await settle()
    assert other.times == [start]
    stalled.watcher.stop()
    await settle()
    assert stalled.task.result() is False
    assert cache.watchers == {other.watcher}


@pytest.mark.parametrize("turns", range(4))
async def test_a_stop_may_race_the_timeout(cache, turns):
    put(cache, "a")
    reader = Reader(cache, reading=False, seconds=0)
    for _ in range(turns):
        await asyncio.sleep(0)
    reader.watcher.stop()
    await settle()
    reader.task.result()
    assert not cache.watchers


async def test_when_the_cache_stops_every_stream_ends_without_an_error(cache):
    put(cache, "a")
    readers = [Reader(cache), Reader(cache, selects=on_host)]
    await settle()
    cache.stop()
    late = Reader(cache)
    await settle()
    assert [reader.task.result() for reader in (*readers, late)] == [True] * 3
    assert [reader.seen for reader in readers] == [["ADDED a"]] * 2


async def test_a_full_buffer_ends_a_watcher_at_once_before_its_end_mark_has_arrived(cache):
    put(cache, "a")
    reader = Reader(cache, buffer=2, **STREAMED_LIST)
    put(cache, "b", "c", "d")
    await settle()
    assert reader.task.done()
    assert reader.seen == []


async def test_a_full_buffer_ends_a_watcher_at_once_after_its_end_mark_was_sent(cache):
    reader = Reader(cache, buffer=2, **STREAMED_LIST)
    await settle()
    put(cache, "b", "c", "d")
    await settle()
    assert reader.task.done()
    assert reader.seen == ["BOOKMARK"]


async def overflowed_with_its_end_mark_buffered(cache):
    for name in "ab":
        cache.put(pod(name, padding="x" * 40_000))  # each fills a batch
    reader = Reader(cache, reading=False, buffer=3, **STREAMED_LIST)
    put(cache, "c")
    await settle()
    put(cache, "d", "e", "f")
    await settle()
    assert not reader.task.done()
    assert not cache.watchers
    return reader


async def test_a_drain_delivers_the_initial_events_and_the_whole_buffer_then_closes(cache):
    reader = await overflowed_with_its_end_mark_buffered(cache)
    reader.reading.set()
    await settle()
    assert reader.task.result() is True
    assert reader.seen == ["ADDED a", "ADDED b", "ADDED c", "BOOKMARK", "ADDED d"]


async def test_stopping_a_drain_that_nobody_reads_ends_its_task(cache):
    reader = await overflowed_with_its_end_mark_buffered(cache)
    reader.watcher.stop()
    await settle()
    assert reader.task.result() is False


async def test_a_drain_that_nobody_reads_is_given_up(cache):
    reader = await overflowed_with_its_end_mark_buffered(cache)
    await asyncio.sleep(DRAIN_SECONDS)
    assert reader.task.result() is False


async def test_bookmarks_come_at_once_then_each_minute_and_just_before_the_deadline(cache):
    put(cache, "a")
    await asyncio.sleep(1 - now() % 1)
    start = now()
    reader, plain = Reader(cache, seconds=150, **STREAMED_LIST), Reader(cache, seconds=150)
    await reader.task
    marks = [obj["metadata"] for kind, obj in reader.events if kind == "BOOKMARK"]
    assert [round(time - start) for time in reader.times[1:]] == [0, 60, 120, 148]
    assert [mark.get("annotations") for mark in marks] == [END_MARK, None, None, None]
    assert {mark["resourceVersion"] for mark in marks} == {str(cache.version)}
    assert plain.seen == ["ADDED a"]


async def test_an_end_mark_that_did_not_fit_stays_due(cache):
    cache.put(pod("a", padding="x" * 40_000))
    reader = Reader(cache, reading=False, buffer=1, **STREAMED_LIST)
    put(cache, "b")
    await asyncio.sleep(5)
    reader.reading.set()
    await asyncio.sleep(1.5)
    assert reader.seen == ["ADDED a", "ADDED b", "BOOKMARK"]
    assert reader.events[-1][1]["metadata"]["annotations"] == END_MARK


async def test_due_things_are_found_by_the_second_and_each_is_popped_once():
    buckets = TimeBuckets()
    for thing, due in {"a": 10.1, "b": 10.9, "gone": 10.5, "c": 11.0, "d": 500}.items():
        buckets.add(thing, due)
    buckets.discard("gone")
    popped = [sorted(buckets.pop_due(time)) for time in (9.9, 10.0, 10.9, 60, 60)]
    assert popped == [[], ["a", "b"], [], ["c"], []]
    assert buckets.next_second == 500


class Replica:
    """A client that resumes when it is ended, and lists again when it cannot."""

    def __init__(self, cache, node, buffer):
        self.cache, self.node, self.buffer = cache, node, buffer
        self.objects, self.version, self.restarts = {}, None, 0
        self._start()

    def catch_up(self):
        for kind, obj in self.reader.events:
            if kind != "BOOKMARK":
                assert (key_of(obj) in self.objects) == (kind != "ADDED")
                assert version_of(obj) > (self.version or 0)
                self.objects[key_of(obj)] = obj
            if kind == "DELETED":
                del self.objects[key_of(obj)]
            if kind == "BOOKMARK" or self.version:
                self.version = version_of(obj)
        self.reader.events.clear()
        if self.reader.task.done():
            self.restarts += 1
            self._start()

    def _start(self):
        options = {
            "buffer": self.buffer,
            "selects": lambda i: i.fields["spec.nodeName"] == self.node,
        }
        try:
            self.reader = Reader(self.cache, self.version or 0, **options)
        except Expired:
            self.objects, self.version = {}, None
            self.reader = Reader(self.cache, **options, **STREAMED_LIST)


def disturb(store, chance, version):
    name, node = chance.choice("abcdefgh"), chance.choice("xyz")
    stored = store.get(f"ns/{name}")
    obj = pod(name, node, stored["metadata"]["uid"] if stored else str(version), step=version)
    obj["metadata"]["resourceVersion"] = str(version)
    match chance.choices(["watched", "written", "deleted", "relisted"], [8, 3, 3, 1])[0]:
        case "watched":
            store.observe("MODIFIED", obj)
        case "written":
            store.remember_updated(obj)
        case "deleted":
            store.observe("DELETED", obj)
        case "relisted":
            with store.listing() as take:
                take(obj)


@pytest.mark.parametrize("seed", range(25))
async def test_any_watchers_events_replayed_equal_the_filtered_store(cache, seed):
    chance = random.Random(seed)
    store = Store(POD, lambda obj: obj["spec"])
    store.listeners.append(lambda k, _, new: cache.put(store.get(k)) if new else cache.remove(k))
    replicas = []
    for version in range(1, 400):
        disturb(store, chance, version)
        if version % 40 == 1:
            replicas.append(Replica(cache, chance.choice("xyz"), chance.choice([1, 4, 100])))
        replica = chance.choice(replicas)
        chance.choice([replica.reader.reading.clear, replica.reader.reading.set])()
        if chance.random() < 0.3:
            await asyncio.sleep(chance.choice([0, 0.5, 70]))
            replica.catch_up()
    for _ in range(3):
        for replica in replicas:
            replica.reader.reading.set()
        await asyncio.sleep(2)
        for replica in replicas:
            replica.catch_up()
    for replica in replicas:
        want = {key: s for key, s in store.summaries.items() if s["nodeName"] == replica.node}
        assert {key: obj["spec"] for key, obj in replica.objects.items()} == want
    assert any(replica.restarts for replica in replicas)
