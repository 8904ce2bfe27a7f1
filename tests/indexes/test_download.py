import hashlib
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from rocmenv.base.errors import NetworkError, RocmenvError
from rocmenv.base.results import Reporter
from rocmenv.config.config import IndexConfig
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.download import download
from tests.bench.index_server import Answer

CONTENT = random.Random(0).randbytes(3 << 20)
DIGEST = hashlib.sha256(CONTENT).hexdigest()
LOST_PER_BREAK = 200 << 10
with_and_without_a_hash = pytest.mark.parametrize("sha256", [DIGEST, ""], ids=["hashed", "unhashed"])


@pytest.fixture
def server(serve):
    running = serve(lambda request: Answer.of(running.content))
    running.content = CONTENT
    return running


@pytest.fixture
def target(tmp_path):
    return tmp_path / "wheels" / "a.whl"


@pytest.fixture
def fetch(server, target):
    """Each call is a run of its own."""
    return lambda **options: download(IndexClient(IndexConfig()), f"{server.url}/a.whl", target, **options)


@pytest.fixture
def break_off(server, fetch, target, monkeypatch):
    def at_two_thirds(sha256):
        server.fail("", "drop", times=1, after=2 / 3)
        with monkeypatch.context() as patch, pytest.raises(NetworkError, match="connection broke"):
            patch.setenv("UV_HTTP_RETRIES", "0")
            fetch(sha256=sha256)
        assert not target.exists()

    return at_two_thirds


def sent(server):
    return sum(request.sent for request in server.requests)


def noted(notes):
    return msgspec.msgpack.decode(notes.read_bytes())["spans"][0]["position"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@with_and_without_a_hash
def test_a_file_is_fetched_once(server, fetch, target, sha256):
    assert fetch(sha256=sha256.upper()) == fetch(sha256=sha256) == DIGEST
    assert (target.read_bytes() == CONTENT, len(server.requests)) == (True, 1)


@with_and_without_a_hash
def test_a_link_that_keeps_dropping_still_gets_there(server, fetch, sha256):
    server.fail("", "drop", times=4, after=0.4)
    assert fetch(sha256=sha256) == DIGEST
    assert sent(server) < len(CONTENT) + 4 * LOST_PER_BREAK


def test_a_link_that_brings_nothing_is_given_up(server, fetch):
    server.fail("", "drop", after=0)
    with pytest.raises(NetworkError):
        fetch()
    assert len(server.requests) == 2


def test_a_stall_is_resumed(server, fetch, monkeypatch):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    server.fail("", "stall", times=1, after=0.9)
    assert fetch() == DIGEST
    assert sent(server) < len(CONTENT) + LOST_PER_BREAK


@with_and_without_a_hash
def test_the_next_run_goes_on_where_one_failed(server, fetch, break_off, sha256):
    break_off(sha256)
    assert fetch(sha256=sha256) == DIGEST
    assert sent(server) < len(CONTENT) + LOST_PER_BREAK


def test_the_next_run_goes_on_where_one_was_killed(server, fetch, target):
    server.fail("", "stall", times=1, after=0.9)
    code = (
        "import sys, pathlib; from rocmenv.indexes.download import *;"
        "from rocmenv.config.config import IndexConfig as Sources;"
        "download(IndexClient(Sources()), sys.argv[1], pathlib.Path(sys.argv[2]))"
    )
    with subprocess.Popen([sys.executable, "-c", code, f"{server.url}/a.whl", target]) as run:
        try:
            wait_until(lambda: any(noted(notes) > 2 << 20 for notes in target.parent.glob(".*.started")))
        finally:
            run.kill()
    assert fetch() == DIGEST
    assert server.requests[-1].sent < 1 << 20


def test_a_server_without_ranges_starts_over(server, fetch, break_off):
    break_off(DIGEST)
    server.ranges = False
    assert fetch(sha256=DIGEST) == DIGEST


@pytest.mark.parametrize("changed", [CONTENT[::-1], CONTENT[:1000]], ids=["same size", "shorter"])
@pytest.mark.parametrize("hashed", [True, False])
def test_parts_of_two_files_are_never_joined(server, fetch, break_off, target, changed, hashed):
    break_off(DIGEST if hashed else "")
    server.content, digest = changed, hashlib.sha256(changed).hexdigest()
    assert fetch(sha256=digest if hashed else "") == digest
    assert target.stat().st_size == len(changed)


def test_with_no_hash_and_no_validator_nothing_is_resumed(server, fetch, break_off):
    server.answer = lambda request: Answer(200, Answer.of(CONTENT).body)
    break_off("")
    assert fetch() == DIGEST
    assert "range" not in server.requests[-1].headers


def test_a_wrong_hash_leaves_no_file_and_no_part(server, fetch, target):
    server.fail("", "corrupt", times=1)
    with pytest.raises(RocmenvError, match=DIGEST) as raised:
        fetch(sha256=DIGEST)
    assert raised.value.id == "hash-mismatch"
    assert sum(path.stat().st_size for path in target.parent.iterdir()) < 1000
    assert fetch(sha256=DIGEST) == DIGEST


def test_a_part_that_was_damaged_between_runs_is_not_blamed_on_the_index(fetch, break_off, target):
    break_off(DIGEST)
    (part,) = target.parent.glob(".*.part")
    part.write_bytes(bytes(part.stat().st_size))  # as a power cut leaves it
    assert fetch(sha256=DIGEST) == DIGEST


def test_a_kept_file_that_has_changed_is_fetched_again(fetch, target):
    fetch(sha256=DIGEST)
    target.write_bytes(b"cut")
    assert fetch(sha256=DIGEST) == DIGEST
    assert target.stat().st_size == len(CONTENT)


def test_without_a_hash_too_a_kept_file_that_was_cut_is_fetched_again(fetch, target):
    fetch()
    target.write_bytes(b"cut")
    assert fetch() == DIGEST


def test_two_runs_at_once_share_one_download(server, fetch):
    server.bandwidth = 15e6
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: fetch(), range(3))) == [DIGEST] * 3
    assert len(server.requests) == 1


def test_progress_reaches_the_total_and_a_cancelled_download_resumes(server, fetch):
    seen, cancel = [], threading.Event()

    class Impatient(Reporter):
        def transfer(self, name, done, total):
            seen.append((name, done, total))
            if done:
                cancel.set()

    with pytest.raises(RocmenvError, match="cancelled"):
        fetch(reporter=Impatient(), cancel=cancel)
    assert fetch(reporter=Impatient()) == DIGEST
    assert seen == sorted(seen) and seen[-1] == ("a.whl", len(CONTENT), len(CONTENT))
    assert server.requests[-1].status == 206


def test_a_local_file_is_copied_and_checked(tmp_path, target):
    source = tmp_path / "a b.whl"
    source.write_bytes(CONTENT)
    assert download(IndexClient(IndexConfig()), source.as_uri(), target, sha256=DIGEST) == DIGEST
    assert target.stat().st_size == len(CONTENT)
