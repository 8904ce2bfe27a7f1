import pytest
from uv import find_uv_bin

from tests.environments.support import output, publish_app, set_up


@pytest.fixture(autouse=True)
def with_bytecode(monkeypatch):
    """Without it, pip is compiled anew at each of its many runs."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def venv(rocmenv, index):
    """./.venv, with `app` 1.0 in it."""
    publish_app(index)
    set_up(rocmenv)
    return rocmenv.cwd / ".venv"


@pytest.fixture
def small_venv(rocmenv, index):
    """The same with an empty pip, whose files would be nearly all that there is to copy or read."""
    index.add("pip", "99.0")
    publish_app(index)
    set_up(rocmenv)
    return rocmenv.cwd / ".venv"


@pytest.fixture
def outside(index):
    """`outside(venv, "install", "x")` is a uv that knows nothing of the guard."""

    def uv_pip(venv, *args):
        env = {"UV_DEFAULT_INDEX": index.pypi_url, "UV_NO_CONFIG": "1"}
        return output(find_uv_bin(), "pip", *args, "--python", venv.resolve() / "bin" / "python", env=env)

    return uv_pip
