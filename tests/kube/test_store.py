"""The cache shows our own writes at once, and never steps back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api.objects import Resource
from fleetqueue.kube.store import Store

THING = Resource("v1", "Thing", "things")


def thing(version, uid="u1", name="a", colour="red", **metadata):
    metadata |= {"uid": uid, "resourceVersion": str(version)}
    return THING.new(name, metadata=metadata, colour=colour)


def a_store():
    return Store(THING, lambda obj: obj["colour"].lower(), index=lambda colour: colour)


def version_in(store, name="a"):
    obj = store.get(name)
    return obj and int(obj["metadata"]["resourceVersion"])


def relist(store, *objects):
    with store.listing() as take:
        for obj in objects:
            take(obj)


@pytest.fixture
def store():
    store = a_store()
    store.observe("ADDED", thing(5))
    return store


@pytest.fixture
def changes(store):
    changes = []
    store.listeners.append(lambda *change: changes.append(change))
    return changes


def test_listeners_and_the_index_follow_every_change(store, changes):
    store.observe("MODIFIED", thing(6, colour="blue"))
    assert (list(store.indexed("red")), list(store.indexed("blue"))) == ([], ["a"])
    store.observe("DELETED", thing(7, colour="blue"))
    assert not store.indexed("blue")
    assert changes == [("a", "red", "blue"), ("a", "blue", None)]


def test_a_reader_cannot_change_the_cache(store):
    store.get("a")["colour"] = "blue"
    assert store.get("a")["colour"] == "red"


def test_our_write_is_announced_once_and_survives_older_events(store, changes):
    store.remember_updated(thing(10, colour="blue"))
    store.observe("MODIFIED", thing(9))
    store.observe("MODIFIED", thing(10, colour="blue"))
    assert changes == [("a", "red", "blue")]


def test_what_we_deleted_does_not_come_back(store):
    store.remember_deleted("a", "u1")
    store.observe("MODIFIED", thing(6))
    assert store.get("a") is None


def test_removing_the_last_finalizer_is_a_deletion(store):
    store.remember_updated(thing(6, deletionTimestamp="now", finalizers=["other"]))
    assert version_in(store) == 6
    store.remember_updated(thing(7, deletionTimestamp="now"))
    assert store.get("a") is None


def test_a_late_deletion_spares_a_newer_object_of_that_name(store):
    store.remember_created(thing(8, uid="u2"))
    store.observe("DELETED", thing(6))
    store.remember_deleted("a", "u1")
    assert version_in(store) == 8


def test_a_late_reply_does_not_revive_what_has_come_and_gone(store):
    store.observe("DELETED", thing(7))
    store.remember_created(thing(5))
    store.remember_updated(thing(6))
    assert store.get("a") is None


def test_a_list_reports_only_differences(store, changes):
    store.observe("ADDED", thing(6, "u2", "gone"))
    changes.clear()
    relist(store, thing(5), thing(7, "u3", "new"))
    assert changes == [("new", None, "red"), ("gone", "red", None)]


def test_a_list_from_a_restored_server_wins(store):
    relist(store, thing(2))
    store.observe("MODIFIED", thing(3))
    assert version_in(store) == 3


def test_a_list_does_not_undo_writes_made_while_it_was_read(store):
    with store.listing() as take:
        store.remember_created(thing(9, "u2", "new"))
        store.remember_deleted("a", "u1")
        take(thing(5))
    store.observe("MODIFIED", thing(6))
    assert list(store.summaries) == ["new"]


def test_our_deletion_holds_if_the_list_does_not_show_the_object_afterwards(store):
    """It was on an earlier page, or the server's cache was ahead of the list's version."""
    with store.listing():
        store.remember_deleted("a", "u1")
    store.observe("MODIFIED", thing(6))
    assert not store.summaries


def test_a_list_that_breaks_off_removes_nothing(store):
    with pytest.raises(TimeoutError), store.listing():
        raise TimeoutError
    assert version_in(store) == 5


def test_a_malformed_object_is_named_and_harms_no_other(store, caplog):
    store.observe("ADDED", thing(6, "u2", "odd", colour=None))
    assert list(store.summaries) == ["a"]
    assert '"odd" is malformed' in caplog.text


@given(st.lists(st.one_of(st.none(), st.integers(2, 9))))
def test_replies_and_events_in_any_order_never_move_an_object_back(schedule):
    """None delivers the watch's next event, and a number the reply to that write."""
    store, events, newest = a_store(), iter(range(2, 10)), 1
    store.observe("ADDED", thing(1))
    for reply in schedule:
        version = reply or next(events, 9)
        if reply:
            store.remember_updated(thing(version))
        else:
            store.observe("MODIFIED", thing(version))
        newest = max(newest, version)
        assert version_in(store) == newest


def test_a_listener_that_raises_costs_no_other_listener_and_no_other_object(caplog):
    store, heard = a_store(), []
    store.listeners += [lambda *_: 1 / 0, lambda key, *_: heard.append(key)]
    relist(store, thing(1), thing(2, "u2", "b"))
    assert heard == list(store.summaries) == ["a", "b"]
    assert 'Thing "a" could not be handled' in caplog.text
