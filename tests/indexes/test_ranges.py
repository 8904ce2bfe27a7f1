"""A large file comes in several ranges at once."""

import hashlib
import random
import subprocess
import sys
import time
import zlib

import msgspec
import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.config.config import IndexConfig
from rocmenv.indexes import transfer
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.download import download
from rocmenv.indexes.spans import Span, Spans
from tests.bench.index_server import Answer

CONTENT = random.Random(0).randbytes(4 << 20)
DIGEST = hashlib.sha256(CONTENT).hexdigest()
with_and_without_a_hash = pytest.mark.parametrize("sha256", [DIGEST, ""], ids=["hashed", "unhashed"])


@pytest.fixture
def server(serve, monkeypatch):
    monkeypatch.setattr(transfer, "SMALLEST_RANGE", 256 << 10)
    monkeypatch.setattr(transfer, "TICK_SECONDS", 0.005)
    running = serve(lambda request: Answer.of(CONTENT))
    running.connection_bandwidth = 8e6
    return running


@pytest.fixture
def fetch(server, tmp_path):
    def run(sha256="", url=server.url):
        digest = download(IndexClient(IndexConfig()), f"{url}/a.whl", tmp_path / "a.whl", sha256=sha256)
        assert digest == hashlib.sha256((tmp_path / "a.whl").read_bytes()).hexdigest()
        return digest

    return run


def ranges(server):
    return [request for request in server.requests if "range" in request.headers]


def answer_ranges_with(server, answer):
    """The first reply crawls until each further connection has had its answer."""

    def respond(request):
        server.connection_bandwidth = 8e6 if len(ranges(server)) >= 7 else 5e5
        return answer() if "range" in request.headers else Answer.of(CONTENT)

    server.answer = respond


@with_and_without_a_hash
def test_ranges_join_to_the_file(server, fetch, sha256):
    assert fetch(sha256) == DIGEST
    assert sum(request.status == 206 for request in server.requests) > 1


def test_a_server_without_ranges_is_asked_once(server, fetch):
    server.ranges = False
    assert (fetch(), len(server.requests)) == (DIGEST, 1)


def test_with_no_hash_and_no_validator_there_is_one_request(server, fetch):
    server.answer = lambda request: Answer(200, Answer.of(CONTENT).body)
    assert (fetch(), len(server.requests)) == (DIGEST, 1)


@pytest.mark.parametrize("status", [403, 416, 429, 503])
def test_a_server_that_refuses_more_connections_still_gives_the_file(server, fetch, status):
    answer_ranges_with(server, lambda: Answer(status) if len(ranges(server)) <= 7 else Answer.of(CONTENT))
    assert fetch() == DIGEST and ranges(server)


def test_a_server_that_only_claims_ranges_gives_the_file(server, fetch):
    server.ranges = False
    server.answer = lambda request: Answer(200, Answer.of(CONTENT).body, {"Accept-Ranges": "bytes"})
    assert fetch(DIGEST) == DIGEST and ranges(server)


def test_ranges_of_a_file_that_has_changed_are_not_joined_to_it(server, fetch):
    answer_ranges_with(server, lambda: Answer.of(CONTENT[::-1]))
    assert fetch() in (DIGEST, hashlib.sha256(CONTENT[::-1]).hexdigest()) and ranges(server)


def test_a_wrong_byte_in_a_range_fails_the_hash(server, fetch, tmp_path):
    answer_ranges_with(server, lambda: Answer.of(CONTENT[:-1] + b"?"))
    with pytest.raises(RocmenvError, match=DIGEST):
        fetch(DIGEST)
    assert not (tmp_path / "a.whl").exists()


@with_and_without_a_hash
def test_ranges_that_keep_dropping_still_get_there(server, fetch, sha256):
    server.fail("", "drop", times=10, after=0.6)
    assert fetch(sha256) == DIGEST


def test_each_range_logs_in_and_follows_the_redirect_without_the_login(server, serve, fetch):
    front = serve(lambda request: Answer(302, headers={"Location": f"{server.url}/a.whl"}), auth=("me", "secret"))
    assert fetch(url=f"http://me:secret@{front.address}") == DIGEST
    assert ranges(server) and 401 not in {request.status for request in front.requests}
    assert not any("authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize("power_cut", [False, True])
def test_after_a_kill_only_the_gaps_are_fetched(server, fetch, tmp_path, power_cut):
    server.fail("", "stall", after=0.3)
    code = (
        "import sys, pathlib; from rocmenv.indexes import transfer; from rocmenv.indexes.download import *;"
        "from rocmenv.config.config import IndexConfig; transfer.SMALLEST_RANGE = 256 << 10;"
        "download(IndexClient(IndexConfig()), sys.argv[1], pathlib.Path(sys.argv[2]))"
    )

    def begun():
        notes = tmp_path / ".a.whl.started"
        spans = msgspec.msgpack.decode(notes.read_bytes())["spans"] if notes.exists() else []
        return [span["position"] - span["start"] for span in spans if span["position"] > span["start"]]

    with subprocess.Popen([sys.executable, "-c", code, f"{server.url}/a.whl", tmp_path / "a.whl"]) as run:
        deadline = time.monotonic() + 25
        while len(begun()) < 3 and time.monotonic() < deadline:
            time.sleep(0.01)
        run.kill()
    assert len(kept := begun()) >= 3
    if power_cut:
        (tmp_path / ".a.whl.part").write_bytes(bytes(len(CONTENT)))
    server.faults.clear()
    server.requests = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transfer, "SMALLEST_RANGE", len(CONTENT))  # a halved range is sent in part twice
        assert fetch() == DIGEST
    assert power_cut or sum(request.sent for request in server.requests) == len(CONTENT) - sum(kept)


@pytest.mark.parametrize("seed", range(50))
def test_whatever_the_connections_do_each_byte_arrives_once(seed):
    chance = random.Random(seed)
    content = chance.randbytes(chance.randint(1, 2000))
    spans, times = Spans([Span(0, 0, len(content))]), [0] * len(content)
    while not spans.is_whole:
        taken, roll = [span for span in spans.all if span in spans.taken], chance.random()
        if roll < 0.03:  # a kill
            spans = Spans(msgspec.msgpack.decode(msgspec.msgpack.encode(spans.all), type=list[Span]))
        elif roll < 0.3 or not taken:
            assert spans.take(chance.randint(1, 50)) not in taken
        elif roll < 0.45:
            spans.release(chance.choice(taken))
        else:
            span = chance.choice(taken)
            start, stop = span.position, span.position + min(span.left, chance.randint(1, 80))
            span.advance(content[start:stop])
            times[start:stop] = [count + 1 for count in times[start:stop]]
        assert [0, *(span.stop for span in spans.all)] == [*(span.start for span in spans.all), len(content)]
        assert (spans.arrived, spans.unbroken) == (sum(times), [*times, 0].index(0))
        assert all(span.crc == zlib.crc32(content[span.start : span.position]) for span in spans.all)
    assert set(times) == {1}
