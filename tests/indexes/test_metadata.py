import random

import pytest

from rocmenv.base.errors import NetworkError, RocmenvError, UsageError
from rocmenv.indexes import metadata
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.metadata import MetadataUnavailableError
from rocmenv.indexes.releases import releases
from tests.bench.index import make_sdist, make_wheel
from tests.bench.index_server import Answer

REQUIRES = ["torch>=2.4", 'deepspeed; extra == "Deep_Speed"']


@pytest.fixture
def big(index, client):
    index.add("big", "1.0", REQUIRES, padding=5 << 20)
    return client.ordinary_files("big")[0]


def versions(client, specifier=""):
    return [release.version for release in releases(client, "app", specifier)]


def test_a_metadata_file_saves_touching_the_wheel(index, client, big):
    assert client.metadata(big)["requires_dist"] == REQUIRES
    assert index.downloads() == []


@pytest.mark.parametrize("status", [403, 404])
def test_without_the_promised_file_a_few_ranges_are_read(index, client, big, status):
    index.fail(r"\.metadata$", status)
    assert client.metadata(big)["requires_dist"] == REQUIRES
    assert 0 < index.bytes_sent() < 200_000


def test_a_web_page_in_place_of_the_metadata_file_is_not_believed(index, client, big):
    answer = index.answer
    index.answer = lambda request: Answer.of(b"<html>Home") if request.path.endswith(".metadata") else answer(request)
    assert client.metadata(big)["requires_dist"] == REQUIRES


def test_without_ranges_a_small_wheel_is_fetched_and_a_large_one_refused(index, client, big, monkeypatch):
    index.pep658 = index.ranges = False
    with monkeypatch.context() as patch, pytest.raises(MetadataUnavailableError):
        patch.setattr(metadata, "MAX_ARCHIVE_BYTES", 1 << 20)
        client.metadata(big)
    assert client.metadata(big)["requires_dist"] == REQUIRES


def test_a_network_failure_while_reading_ranges_is_not_a_damaged_wheel(index, client, big):
    index.pep658 = False
    index.fail(r"\.whl$", "drop")
    with pytest.raises(NetworkError):
        client.metadata(big)


def test_metadata_is_fetched_once_across_runs(index, client, big):
    expected = client.metadata(big)
    index.requests.clear()
    assert (IndexClient(index.sources()).metadata(big), index.requests) == (expected, [])


def test_a_vendored_packages_metadata_is_not_the_wheels(index, client):
    index.pep658 = False
    index.add("app", "1.0", files={"app/_vendor/six-9.dist-info/METADATA": "Name: six\nVersion: 9\n"})
    assert client.metadata(client.ordinary_files("app")[0])["name"] == "app"


def test_an_sdists_requirements_come_from_pkg_info_or_else_its_egg_info(index, client):
    index.add_sdist("app", "2.0", REQUIRES)
    index.add_sdist("app", "1.0", files={"app.egg-info/requires.txt": "numpy\n\n[fast]\ntriton\n"})
    new, old = releases(client, "app")
    assert (new.requires_dist, new.provides_extra) == (tuple(REQUIRES), ("deep-speed",))
    assert old.requires_dist == ("numpy", 'triton; extra == "fast"')


@pytest.mark.parametrize("make", [make_wheel, make_sdist])
def test_a_damaged_archive_is_read_or_called_damaged(client, tmp_path, make):
    path = make(tmp_path / "app", "app", "1.0", REQUIRES)
    (path.parent / "index.html").write_text(f'<a href="{path.name}">')
    (file,), whole, refused = client.files(tmp_path.as_uri(), "app"), path.read_bytes(), set()
    for seed in range(600):
        rng, damaged = random.Random(seed), bytearray(whole)
        at = rng.randrange(len(whole))
        damaged[at : at + rng.choice([1, 1, 1, len(whole)])] = rng.randbytes(1)
        path.write_bytes(damaged)
        try:
            client.metadata(file)
        except RocmenvError as error:
            refused.add(error.id)
    assert refused == {"damaged-package"}


def test_releases_come_newest_first_and_are_described_only_when_reached(index, client):
    for version in ("0.9", "0.10", "0.2"):
        index.add("app", version, requires_python=">=3.11")
    newest = next(releases(client, "App"))
    assert (newest.name, newest.version, newest.requires_python) == ("app", "0.10", ">=3.11")
    assert len(index.requests) == 2


def test_yanked_releases_need_a_pin_and_pre_releases_a_lack_of_others(index, client):
    index.add("app", "1.0")
    index.add("app", "1.1", yanked=True)
    index.add("app", "2.0rc1")
    index.add("app", "3.0", tag="py3-none-win_amd64")
    assert versions(client) == versions(client, "==1.*") == ["1.0"]
    assert (versions(client, "==1.1"), versions(client, ">1.5")) == (["1.1"], ["2.0rc1"])


def test_a_wheel_speaks_for_a_release_before_its_sdist(index, client):
    index.add("app", "1.0", ["from-wheel"])
    index.add_sdist("app", "1.0", ["from-sdist"])
    assert [release.requires_dist for release in releases(client, "app")] == [("from-wheel",)]


@pytest.mark.parametrize(
    ("name", "specifier", "error", "hint"),
    [
        ("plian", "", "unknown-application", "spelling"),
        ("plain", "==7", "unknown-version", "2.0, 1.0"),
        ("plain", "=2", "invalid-version", "=="),
    ],
)
def test_a_mistaken_request_is_a_usage_error(client, name, specifier, error, hint):
    with pytest.raises(UsageError) as raised:
        releases(client, name, specifier)
    assert (raised.value.id, hint in raised.value.hint) == (error, True)
