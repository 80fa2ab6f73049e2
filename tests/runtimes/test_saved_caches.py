import shutil

import pytest

from koda.backends.http import HttpClient
from koda.runtimes import saved_caches
from koda.runtimes.saved_caches import SavedCaches, make_cache_directory
from tests.support.replies import make_error
from tests.support.waiting import wait_until


@pytest.fixture
def create_caches(server, monkeypatch, cleanup):
    """Each call simulates a restart. `server.slot` stands for the server's cache."""

    def save_slot(body):
        return {"n_written": (make_cache_directory() / body["filename"]).write_bytes(server.slot)}

    def restore_slot(body):
        server.slot = (make_cache_directory() / body["filename"]).read_bytes()
        return {}

    def restart_server(identity="model"):
        server.slot = b""
        caches = SavedCaches(HttpClient(server.url))
        caches.attach_server(identity)
        cleanup.callback(caches.save_slot)
        return caches

    monkeypatch.setattr(saved_caches, "MIN_FREE_BYTES", 0)
    server.routes |= {"/slots/0?action=save": save_slot, "/slots/0?action=restore": restore_slot}
    return restart_server


def save_conversations(caches, server, *names):
    for name in names:
        with caches.use_conversation(name, is_prefill=False):
            server.slot = name.encode() * 100
    caches.save_slot()


def restore_conversation(caches, name):
    with caches.use_conversation(name, is_prefill=True) as was_restored:
        return was_restored


def test_restores_each_conversation_from_one_private_file(create_caches, server):
    save_conversations(create_caches(), server, "a", "b", "a")
    assert [path.stat().st_mode & 0o777 for path in make_cache_directory().iterdir()] == [0o600] * 2
    caches = create_caches()
    for name in "ab":
        assert restore_conversation(caches, name)
        assert server.slot == name.encode() * 100
    assert not restore_conversation(caches, "b")


def test_ignores_the_cache_of_other_settings(create_caches, server):
    save_conversations(create_caches(), server, "a")
    assert not restore_conversation(create_caches("another model"), "a")
    assert not server.slot


@pytest.mark.parametrize("damage", ["content", "refused", "deleted"])
def test_a_damaged_cache_is_dropped_and_saved_again(create_caches, server, damage):
    save_conversations(create_caches(), server, "a")
    if damage == "content":
        next(make_cache_directory().iterdir()).write_bytes(b"a" * 99 + b"!")
    elif damage == "refused":
        server.routes["/slots/0?action=restore"] = make_error(400, "invalid slot save file")
    else:
        shutil.rmtree(make_cache_directory())
    caches = create_caches()
    assert not restore_conversation(caches, "a")
    assert not server.slot
    assert not list(make_cache_directory().iterdir())
    save_conversations(caches, server, "a")
    assert len(list(make_cache_directory().iterdir())) == 1


def test_evicts_the_oldest_files_beyond_the_limit(create_caches, server, monkeypatch):
    monkeypatch.setattr(saved_caches, "MAX_TOTAL_BYTES", 250)
    save_conversations(create_caches(), server, "a", "b", "c", "too large")
    assert sum(path.stat().st_size for path in make_cache_directory().iterdir()) == 200
    assert restore_conversation(create_caches(), "c")


def test_a_failed_save_keeps_the_older_file(create_caches, server):
    save_conversations(caches := create_caches(), server, "a")
    server.routes["/slots/0?action=save"] = make_error(500, "Unable to save slot")
    save_conversations(caches, server, "a")
    assert len(list(make_cache_directory().iterdir())) == 1
    assert restore_conversation(create_caches(), "a")


def test_saves_nothing_on_a_full_disk(create_caches, server, monkeypatch):
    monkeypatch.setattr(saved_caches, "MIN_FREE_BYTES", 2**60)
    save_conversations(create_caches(), server, "a")
    assert not server.received


def test_saves_while_idle(create_caches, server, monkeypatch):
    monkeypatch.setattr(saved_caches, "IDLE_SECONDS", 0.01)
    with create_caches().use_conversation("a", is_prefill=False):
        server.slot = b"a"
    wait_until(lambda: list(make_cache_directory().glob("*.*")))
    assert restore_conversation(create_caches(), "a")
