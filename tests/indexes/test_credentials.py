"""Credentials go to their own server, and nowhere else."""

import shutil
import ssl
import subprocess
import traceback

import pytest

from rocmenv.base.errors import NetworkError, RocmenvError, UsageError
from rocmenv.config.config import IndexConfig
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.download import download
from rocmenv.indexes.releases import releases
from tests.bench.index import BenchIndex
from tests.bench.index_server import Answer

SECRET = "hunter2"
PAGE = b'<a href="a-1.0.tar.gz">a</a>'


@pytest.fixture
def index():
    with BenchIndex(auth=("me@corp", f"{SECRET}/é:@")) as running:
        yield running


def all_that_could_be_shown(error):
    return "".join([error.summary, error.hint, *traceback.format_exception(type(error), error, None)])


def test_a_login_serves_pages_metadata_and_files_and_is_never_stored(index, client, tmp_path):
    files = [*client.ordinary_files("plain"), *client.files(index.index_url("2.13.0+rocm10.1.0"), "rocm-sdk-core")]
    for file in files:
        assert client.metadata(file)["version"] == file.version
        download(client, file.url, tmp_path / file.filename, sha256=file.sha256)
    assert SECRET not in repr(files)
    assert {request.status for request in index.requests} == {200, 206}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("fault", [401, 403, 404, 418, 503, "drop", "corrupt", "gone"])
def test_no_failure_shows_the_password(index, client, tmp_path, fault):
    index.__exit__() if fault == "gone" else index.fail("", fault, after=0)
    url = f"{index.pypi_url}/plain-1.0-py3-none-any.whl?token={SECRET}"
    for attempt in (lambda: releases(client, "plain"), lambda: download(client, url, tmp_path / "w", sha256="0" * 64)):
        with pytest.raises(RocmenvError) as raised:
            attempt()
        assert SECRET not in all_that_could_be_shown(raised.value)


@pytest.mark.parametrize("url", [f"http://me:{SECRET}/x@127.0.0.1/", f"http://me:[{SECRET}@127.0.0.1/"])
def test_a_password_that_breaks_the_url_is_not_quoted(url):
    with pytest.raises(UsageError, match="not valid") as raised:
        IndexClient(IndexConfig(index_url=url))
    assert SECRET not in all_that_could_be_shown(raised.value)


def test_a_wrong_password_is_called_one(index):
    client, url = IndexClient(index.sources()), index.index_url("2.13.0+rocm7.2")
    index.auth = ("me@corp", "changed")
    with pytest.raises(NetworkError) as raised:
        client.files(url, "torch")
    assert raised.value.id == "index-credentials"


def test_a_redirect_does_not_carry_the_login_to_another_server(serve):
    other = serve(lambda request: Answer.of(PAGE))
    own = serve(lambda request: Answer(302, headers={"Location": other.url}), auth=("me", SECRET))
    assert IndexClient(IndexConfig(index_url=f"http://me:{SECRET}@{own.address}")).ordinary_files("a")
    assert "authorization" not in other.requests[0].headers


def test_netrc_gives_the_login(serve, tmp_path, monkeypatch):
    server = serve(lambda request: Answer.of(PAGE), auth=("me", SECRET))
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {SECRET}\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert IndexClient(IndexConfig(index_url=server.url)).ordinary_files("a")


def test_a_private_authority_is_trusted_only_once_it_is_named(serve, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    sources = IndexConfig(index_url=f"https://{serve(lambda request: Answer.of(PAGE), tls=tls).address}")
    with pytest.raises(NetworkError) as raised:
        IndexClient(sources).ordinary_files("a")
    assert (raised.value.id, "SSL_CERT_FILE" in raised.value.hint) == ("untrusted-certificate", True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert IndexClient(sources).ordinary_files("a")
