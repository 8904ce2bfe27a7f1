"""The user's settings: their mirror and credentials work, and nothing of theirs brings CUDA in."""

import os
import shutil
import ssl
from urllib.parse import quote

import pytest

from rocmenv.base.errors import UsageError
from rocmenv.config.config import load_config
from tests.bench.cli import PYTHON, Rocmenv
from tests.bench.index import BenchIndex, make_wheel
from tests.environments.support import TORCH, output, publish_app, says, set_up

PASSWORD = "s3cr@t/w0rd$"
A, B, CUDA = "https://a.test/simple", "https://b.test/simple", "https://c.test/whl/cu128"


@pytest.fixture(autouse=True)
def unconfigured(monkeypatch, home):
    own = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_", "SSL_"))}
    (home / "uv.toml").touch()
    own |= {"PIP_CONFIG_FILE": str(home / "pip.conf"), "UV_CONFIG_FILE": str(home / "uv.toml")}
    monkeypatch.setattr(os, "environ", own | {"UV_PYTHON_DOWNLOADS": "never"})


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding=encoding)


def sources(index_url="", mirrors=()):
    return load_config(index_url, mirrors, lambda url: "/cu1" in url)


@pytest.mark.long
def test_settings_made_for_cuda_bring_none_in(rocmenv, index, home, tmp_path):
    publish_app(index, "1.0", ["wants-cuda-indirectly", "builds-with-torch"])
    wheels, pins = make_wheel(tmp_path / "wheels", "torch", "2.16.0").parent, tmp_path / "pins.txt"
    write(pins, "torch==2.16.0\ntriton==3.10.0\n")
    cuda = f"{index.url}/whl/cu128"
    table = f'find-links = ["{wheels}"]\noverride-dependencies = ["torch==2.16.0"]\nextra-index-url = ["{cuda}"]\n'
    write(home / "uv.toml", f'index-url = "{index.pypi_url}"\ntorch-backend = "cu128"\n{table}')
    write(home / "pip.conf", f"[global]\nextra-index-url = {cuda}\nfind-links = {wheels}\nconstraint = {pins}\n")
    write(rocmenv.cwd / "uv.toml", table)
    write(tmp_path / "pyproject.toml", f'[project]\nname = "near"\nversion = "1"\n[tool.uv]\n{table}')
    names = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT", "PIP_CONSTRAINT")
    rocmenv.env |= dict.fromkeys(names, str(pins)) | dict.fromkeys(("UV_FIND_LINKS", "PIP_FIND_LINKS"), str(wheels))
    rocmenv.env |= {"UV_INDEX": cuda, "UV_TORCH_BACKEND": "cu128", "UV_NO_DEPS": "1", "ROCMENV_INDEX_URL": ""}
    set_up(rocmenv)
    assert rocmenv.python(".venv", "import builds_with_torch as it; print(it.built_with)") == TORCH
    assert index.cuda_downloads() == [] and not any("cu128" in request.path for request in index.requests)


@pytest.mark.parametrize("place", ["options", "pip.conf", "uv.toml"])
def test_credentials_work_and_are_written_nowhere(tmp_path, home, place):
    with BenchIndex(auth=("me", PASSWORD)) as index:
        publish_app(index)
        rocmenv, options = Rocmenv(tmp_path), [f"--mirror={prefix}={url}" for prefix, url in index.mirrors]
        if place == "options":
            options += ["--index-url", index.pypi_url]
        elif place == "pip.conf":
            write(home / place, f"[global]\nindex-url = {index.pypi_url}\n")
        else:
            write(home / place, f'[[index]]\nname = "my"\nurl = "http://{index.address}/pypi/simple"\ndefault = true')
            rocmenv.env = {"UV_INDEX_MY_USERNAME": "me", "UV_INDEX_MY_PASSWORD": PASSWORD}
        setup = ("setup", "app", "--venv", ".venv", "--gpu", "gfx1100", "--python", PYTHON, "--torch", TORCH)
        runs = [
            rocmenv(*setup, *options, "--no-verify", "--json"),
            rocmenv("add", "wants-triton", *options, "--no-verify"),
            rocmenv("add", "absent", *options, status=1),
        ]
        index.auth = ("me", "changed")
        runs.append(rocmenv("add", "wants-torch", *options, "--json", status=1))
    assert "credentials" in runs[-1].stdout and says(tmp_path / ".venv") == f"1.0 {TORCH}"
    assert not any("s3cr" in run.stdout + run.stderr for run in runs)
    folders = (tmp_path, home / ".cache", home / ".local")
    assert output("grep", "-rlF", "-e", PASSWORD, "-e", quote(PASSWORD, safe=""), *folders, status=None) == ""


def test_pips_certificate_is_trusted_by_uv_and_by_rocmenv(tmp_path, home):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    output(*command.split(), *extensions, "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with BenchIndex(tls=tls) as index:
        publish_app(index)
        write(home / "pip.conf", f"[global]\ncert = {certificate}\n")
        set_up(Rocmenv(tmp_path, {name: url.replace("http:", "https:") for name, url in index.environ().items()}))
    assert says(tmp_path / ".venv") == f"1.0 {TORCH}"


def test_the_order_in_which_an_index_is_chosen(home):
    write(home / "pip.conf", "[global]\nindex-url = https://1.test\n")
    assert sources().index_url == "https://1.test"
    write(home / "uv.toml", 'index-url = "https://2.test"\n')
    assert sources().index_url == "https://2.test"
    for number, name in ((3, "PIP_INDEX_URL"), (4, "UV_DEFAULT_INDEX")):
        os.environ[name] = f"https://{number}.test"
        assert sources().index_url == f"https://{number}.test"
    write(home / ".config/rocmenv/config.toml", 'index-url = "https://5.test"\n')
    assert sources().index_url == "https://5.test"
    os.environ["ROCMENV_INDEX_URL"] = "https://6.test"
    assert (sources().index_url, sources("https://7.test").index_url) == ("https://6.test", "https://7.test")


def test_an_index_of_torch_builds_is_passed_over(home):
    write(home / "pip.conf", f"[global]\nindex-url = {A}\nextra-index-url =\n  {CUDA}\n  {B}\n")
    os.environ["UV_DEFAULT_INDEX"] = CUDA
    assert (sources().index_url, sources().extra_index_urls) == (A, (B,))


def test_proxies_become_variables_unless_those_are_set(home):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    write(home / "pip.conf", "[global]\nproxy = http://pip.test:3128\ntrusted-host = a.test b.test\n")
    write(home / "uv.toml", 'no-proxy = ["a.test", "b.test"]\n')
    os.environ["http_proxy"] = "http://own.test"
    found = sources()
    assert found.uv_options["allow-insecure-host"] == ["a.test", "b.test"]
    assert "HTTPS_PROXY" not in os.environ
    proxies = {name: value for name, value in found.variables.items() if name.endswith("_PROXY")}
    assert proxies == {"HTTPS_PROXY": "http://pip.test:3128", "NO_PROXY": "a.test,b.test"}


@pytest.mark.parametrize(("own", "sent"), [("", "me:p%2Fw@"), ("url:own@", "url:own@"), ("url@", "url@")])
def test_a_named_index_takes_its_login_from_variables_unless_its_url_has_one(own, sent):
    os.environ.update(UV_INDEX_MY_OWN_USERNAME="me", UV_INDEX_MY_OWN_PASSWORD="p/w")
    os.environ["UV_DEFAULT_INDEX"] = f"my-own=https://{own}a.test/feed@local"
    assert sources().index_url == f"https://{sent}a.test/feed@local"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("mirror", [f'["{A}/={B}"]', f'"{A}={B}/"', f'[" {A} = {B} "]'])
def test_the_config_file_as_people_save_it(home, encoding, mirror):
    write(home / ".config/rocmenv/config.toml", f'index_url = " {A}"\r\nmirror = {mirror}\r\n', encoding)
    found = sources()
    assert (found.index_url, found.mirrored(f"{A}/x"), found.mirrored(f"{A}r/x")) == (A, f"{B}/x", f"{A}r/x")


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ('mirrors = ["a=b"]', "mirrors"),
        ("index-url = https://me:s3cret@a.test", "line 1"),
        ('index-url = "me:s3cret@a.test"', "not a URL"),
        ('mirror = "me:s3cret@a.test"', "no `=`"),
        ("mirror = 3", "mirror"),
    ],
)
def test_a_mistake_in_the_config_file_is_named_without_its_password(home, text, word):
    write(home / ".config/rocmenv/config.toml", text)
    with pytest.raises(UsageError) as raised:
        sources()
    assert word in raised.value.summary and "s3cret" not in raised.value.summary


def test_rocmenv_home_takes_everything_off_the_home_folder(rocmenv, index, home, tmp_path):
    publish_app(index)
    before = sorted(home.rglob("*"))
    rocmenv.setup("app", "--torch", TORCH, env={"ROCMENV_HOME": str(tmp_path / "big")})
    assert says(tmp_path / "big/envs/app") == f"1.0 {TORCH}" and sorted(home.rglob("*")) == before
