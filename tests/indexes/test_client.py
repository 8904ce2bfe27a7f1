import gzip

import pytest
from msgspec.structs import replace

from rocmenv.base.errors import NetworkError, RocmenvError, UsageError
from rocmenv.config.config import IndexConfig
from rocmenv.indexes import client as client_module
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.releases import torch_builds
from tests.bench.index import BenchIndex
from tests.bench.index_server import Answer

STACK = "2.13.0+rocm10.1.0"
PAGE = b'<a href="a-1.0.tar.gz">a</a>'


def listing(url, name="a", **sources):
    return IndexClient(IndexConfig(**sources)).files(url, name)


def test_a_rocm_indexs_403_means_missing(index, client):
    assert client.files(index.index_url(STACK), "amd-torch-device-gfx906") == ()
    assert client.files(index.index_url(STACK), "AMD_torch.device-gfx1100")
    assert [request.status for request in index.requests] == [403, 200]


@pytest.mark.parametrize("fault", [500, 503, 429, 400, 401, "drop"])
def test_a_failure_is_never_taken_for_a_missing_wheel(index, client, fault):
    index.fail("/torch/", fault)
    with pytest.raises(NetworkError, match="/torch/") as raised:
        client.files(index.index_url(STACK), "torch")
    assert raised.value.hint


def test_a_server_that_is_gone_is_a_network_error(index, client):
    index.__exit__()
    with pytest.raises(NetworkError, match="Connection refused"):
        client.files(index.index_url(STACK), "torch")


@pytest.mark.parametrize("fault", [503, "drop"])
def test_a_passing_failure_is_retried(index, client, fault):
    index.fail("/plain/", fault, times=1)
    assert [file.version for file in client.ordinary_files("plain")] == ["1.0", "2.0"]


def test_the_ordinary_indexs_403_is_about_credentials(index, client):
    assert client.ordinary_files("no-such-name") == ()
    index.fail("/plain/", 403)
    with pytest.raises(NetworkError) as raised:
        client.ordinary_files("plain")
    assert raised.value.id == "index-credentials"


@pytest.mark.parametrize(
    "body",
    [
        b"<html><form action=login></form>",
        b'<meta http-equiv="refresh" content="0; url=/login">',
        b"Access denied by the network's policy",
        b'{"detail": "log in"}',
    ],
)
def test_a_login_page_is_not_an_empty_index(serve, body):
    with pytest.raises(NetworkError) as raised:
        listing(serve(lambda request: Answer.of(body)).url)
    assert raised.value.id == "not-an-index"


@pytest.mark.parametrize("body", [b"", b"<html><body><h1>Links for a</h1></body></html>", b'{"files": []}'])
def test_a_page_without_links_is_an_empty_listing(serve, body):
    assert listing(serve(lambda request: Answer.of(body)).url) == ()


def test_a_compressed_page_is_read_and_its_size_is_limited(serve, monkeypatch):
    body = gzip.compress(PAGE + b" " * (2 << 20))
    server = serve(lambda request: Answer(200, Answer.of(body).body, {"Content-Encoding": "gzip"}))
    assert len(listing(server.url)) == 1
    monkeypatch.setattr(client_module, "MAX_PAGE_BYTES", 1 << 20)
    with pytest.raises(RocmenvError, match="over the limit of 1 MiB"):
        listing(server.url)


def test_links_are_relative_to_where_a_redirect_led(serve):
    moved = serve(lambda request: Answer.of(PAGE))
    old = serve(lambda request: Answer(301, headers={"Location": f"{moved.url}/new/a/"}))
    assert listing(old.url)[0].url == f"{moved.url}/new/a/a-1.0.tar.gz"


def test_a_circle_of_redirects_ends(serve):
    with pytest.raises(NetworkError, match="circle"):
        listing(serve(lambda request: Answer(302, headers={"Location": "/a/"})).url)


def test_a_page_is_asked_for_once_a_run_and_revalidated_in_the_next(index, client):
    first = client.ordinary_files("plain")
    assert client.ordinary_files("plain") == first == IndexClient(index.sources()).ordinary_files("plain")
    assert [request.status for request in index.requests] == [200, 304]
    index.add("plain", "3.0")
    assert [file.version for file in IndexClient(index.sources()).ordinary_files("plain")] == ["3.0"]


@pytest.mark.parametrize(("rules", "requests"), [("max-age=600", 1), ("max-age=600, no-cache", 2), ("max-age=0", 2)])
def test_a_page_is_reused_for_as_long_as_the_server_allows(serve, rules, requests):
    server = serve(lambda request: Answer(200, Answer.of(PAGE).body, {"Cache-Control": rules}))
    assert listing(server.url) == listing(server.url) != ()
    assert len(server.requests) == requests


def test_a_damaged_or_unwritable_cache_costs_only_time(index, client, tmp_path, monkeypatch):
    expected = client.ordinary_files("plain")
    (entry,) = (tmp_path / "rocmenv/cache/indexes/pages").iterdir()
    entry.write_bytes(entry.read_bytes()[:40])
    assert IndexClient(index.sources()).ordinary_files("plain") == expected
    monkeypatch.setenv("ROCMENV_HOME", str(entry))
    assert IndexClient(index.sources()).ordinary_files("plain") == expected


def test_the_first_of_the_users_indexes_that_has_a_name_serves_it(index):
    with BenchIndex() as private:
        private.add("plain", "0.5")
        private.remove("numpy")
        client = IndexClient(replace(index.sources(), extra_index_urls=(private.pypi_url,)))
        assert [file.version for file in client.ordinary_files("plain")] == ["0.5"]
        assert client.ordinary_files("numpy")[0].url.startswith(index.url)


@pytest.mark.parametrize("host", ["files.test", "127.0.0.1.files.test", "127.0.0.1:1"])
def test_a_link_to_another_host_is_mirrored_too(serve, host):
    server = serve(lambda request: Answer.of(f'<a href="http://{host}/a-1.0.tar.gz">'.encode()))
    (file,) = listing(server.url, mirrors=((f"http://{host}", "http://mirror.test/m"),))
    assert file.url == "http://mirror.test/m/a-1.0.tar.gz"


def test_a_link_that_is_already_on_the_mirror_is_left_alone(serve):
    server = serve(lambda request: Answer.of(PAGE))
    (file,) = listing(f"{server.url}/m", mirrors=((server.url, f"{server.url}/m"),))
    assert file.url == f"{server.url}/m/a/a-1.0.tar.gz"


def test_a_folder_serves_as_an_index(tmp_path):
    root = tmp_path / "my wheels é"
    (root / "a").mkdir(parents=True)
    (root / "a/index.html").write_bytes(PAGE)
    (root / "a/a-1.0.tar.gz").write_bytes(b"12345")
    client = IndexClient(IndexConfig())
    (file,) = client.files(root.as_uri(), "a")
    assert (client.size(file), client.files(root.as_uri(), "b")) == (5, ())
    with pytest.raises(NetworkError, match="not a folder"):
        client.files((tmp_path / "unmounted").as_uri(), "a")


@pytest.mark.parametrize("name", ["../admin", "", "a b", "-a"])
def test_what_is_not_a_name_is_not_asked_for(index, client, name):
    with pytest.raises(UsageError, match="not a package's name"):
        client.ordinary_files(name)
    assert index.requests == []


def test_a_size_costs_no_download(index, client):
    listed = index.add("big", stack=STACK, padding=1 << 20)
    (file,) = client.files(index.index_url(STACK), "big")
    assert (file.size, client.size(file), index.downloads()) == (0, listed.size, [])


def test_a_size_is_found_where_head_is_refused(serve):
    server = serve(lambda request: Answer(403) if request.method == "HEAD" else Answer.of(PAGE))
    assert IndexClient(IndexConfig()).size(listing(server.url)[0]) == len(PAGE)
    assert (server.requests[-1].headers["range"], server.requests[-1].status) == ("bytes=0-0", 206)


def test_torch_builds_are_newest_first_by_rocm_number(index, client):
    older = replace(index.stack(STACK), rocm="7.14.1", local="rocm7.14.1", pythons=("3.9", "3.10"))
    index.add_stack(older)
    index.add("torch", "3.0+rocm11", stack=STACK, tag="cp312-cp312-win_amd64")
    index.add("torch", "3.1+rocm11", stack=STACK, tag="cp312-cp312-linux_x86_64", yanked=True)
    builds = dict(torch_builds(client, index.index_url(STACK)))
    assert [name for name in builds if name.startswith(("2.13", "3."))] == [STACK, "2.13.0+rocm10.0.0", older.name]
    assert builds[older.name] == ("3.9", "3.10")


@pytest.mark.parametrize("value", ["soon", "-1", "1.5"])
def test_a_bad_timeout_is_named(client, monkeypatch, value):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", value)
    with pytest.raises(UsageError, match="UV_HTTP_TIMEOUT"):
        client.ordinary_files("plain")
