"""Long lists, from the API server in memory and on a clock that skips ahead."""

import asyncio
import itertools

import orjson
import pytest

from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import CONFIG_MAP, NAMESPACE
from fleetqueue.kube import list_reader, listing
from fleetqueue.kube.client import Client, Settings, Unreachable
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.list_reader import ListReader
from fleetqueue.kube.store import Store
from fleetqueue.kube.transport import Reply
from tests.apiserver.server import ApiServer
from tests.apiserver.test_contract import Direct

OBJECTS, PAGE_SECONDS, HISTORY_SECONDS = 40, 4, 10


class Slow(Direct):
    """Its pages take longer than its history lasts. Its cache may answer, refuse or break off."""

    def __init__(self, cache):
        self.server = ApiServer("east", lambda: 1_800_000_000)
        super().__init__(self.server)
        self.cache, self.lists, self.pages, self.expired_pages = cache, 0, 0, 0
        self.server.create(NAMESPACE, NAMESPACE.new("ml"))
        for number in range(OBJECTS):
            self.add(f"old-{number:02}")

    def add(self, name):
        self.server.create(CONFIG_MAP, CONFIG_MAP.new(f"ml/{name}", data={"v": "0"}))

    def contents(self):
        return {key_of(obj): obj["data"]["v"] for obj in self.server.list(CONFIG_MAP)}

    async def be_busy(self):
        for second in itertools.count(1):
            await asyncio.sleep(1)
            first, *_, last = sorted(self.server.list(CONFIG_MAP), key=key_of)
            self.server.storage.put(CONFIG_MAP, first | {"data": {"v": str(second)}})
            if second % 5 == 0:
                self.server.storage.remove(CONFIG_MAP, key_of(first if second % 2 else last))
                self.add(f"new-{second}")
            if second % HISTORY_SECONDS == 0:
                self.server.storage.compact()

    async def send(self, request, timeout):
        if "limit" not in request.params:
            return await self._from_cache(request, timeout)
        self.lists += "continue" not in request.params
        self.pages += 1
        reply = await super().send(request, timeout)
        self.expired_pages += reply.status == 410
        await asyncio.sleep(PAGE_SECONDS)
        return reply

    async def _from_cache(self, request, timeout):
        assert request.params["resourceVersionMatch"] == "NotOlderThan"
        if self.cache == "refuses":
            return Reply(504, b"")
        body = (await super().send(request, timeout)).body

        async def chunks():
            yield body[: len(body) // 2]
            await asyncio.sleep(2 * PAGE_SECONDS)
            if self.cache == "breaks off":
                raise Unreachable("the connection failed")
            yield body[len(body) // 2 :]

        return Reply(200, await request.consume(chunks()))


@pytest.mark.looptime
@pytest.mark.parametrize("cache", ["answers", "refuses", "breaks off"])
async def test_a_list_that_outlasts_the_history_of_a_busy_cluster_is_made_once(cache, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 4)
    cluster, store = Slow(cache), Store(CONFIG_MAP, lambda obj: obj["data"]["v"])
    informer = Informer(store)
    async with asyncio.TaskGroup() as group, asyncio.timeout(600):
        busy = group.create_task(cluster.be_busy())
        running = group.create_task(informer.run(Client(Settings(), transport=cluster)))
        await informer.synced.wait()
        await asyncio.sleep(0.5)
        assert store.summaries == cluster.contents()
        await asyncio.sleep(3 * HISTORY_SECONDS + 1)
        assert store.summaries == cluster.contents()
        busy.cancel()
        running.cancel()
    assert cluster.lists == 1
    assert not informer.failing
    assert cluster.pages == 2 if cache == "answers" else cluster.expired_pages > 1


ITEMS = [{"metadata": {"name": 'é✓ "items":[ ]},{'}, "items": [1, 2.5, None]}, {"metadata": {}}]
ANSWERS = {
    "a built-in kind": orjson.dumps({"metadata": {"continue": "x"}, "items": ITEMS}),
    "a custom kind": orjson.dumps({"items": ITEMS, "metadata": {"continue": "x"}}),
    "with white space": orjson.dumps({"items": ITEMS}, option=orjson.OPT_INDENT_2),
    "empty": b'{"items":[],"metadata":{}}',
    "null": b'{"items":null,"metadata":{}}',
    "a float that Go writes without a point": b'{"items":[{"x":100000000000000000000}]}',
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_a_list_reads_the_same_wherever_its_chunks_end(answer, size):
    reader, whole = ListReader(), orjson.loads(answer)
    items = [i for at in range(0, len(answer), size) for i in reader.feed(answer[at : at + size])]
    rest = orjson.loads(reader.rest())
    assert orjson.dumps(items + (rest["items"] or [])) == orjson.dumps(whole["items"] or [])
    assert rest | {"items": None} == whole | {"items": None}


def test_few_items_of_a_long_list_are_left_for_the_end():
    reader, answer = ListReader(), orjson.dumps({"items": ITEMS * 50})
    items = [i for at in range(0, len(answer), 7) for i in reader.feed(answer[at : at + 7])]
    assert len(items) >= 97


@pytest.mark.parametrize("item", [b'{"env":[%s0]}', b"<html>%s"], ids=["large", "malformed"])
def test_an_item_is_not_parsed_anew_for_each_of_its_chunks(item, monkeypatch):
    parse, lengths = list_reader._next_value, []
    monkeypatch.setattr(
        list_reader, "_next_value", lambda text, at: lengths.append(len(text)) or parse(text, at)
    )
    reader, answer = ListReader(), b'{"items":[%s]}' % (item % (b'"x",' * 5000))
    for at in range(0, len(answer), 100):
        reader.feed(answer[at : at + 100])
    assert 0 < sum(lengths) < 3 * len(answer)


def test_a_list_that_is_cut_short_is_no_answer():
    answer = ANSWERS["a built-in kind"]
    for length in range(len(answer)):
        reader = ListReader()
        reader.feed(answer[:length])
        with pytest.raises(orjson.JSONDecodeError):
            orjson.loads(reader.rest())
