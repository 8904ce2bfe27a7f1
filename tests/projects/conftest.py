import json
from pathlib import Path
from textwrap import dedent

import pytest

from rocmenv.base.results import Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.cli.main import main
from rocmenv.config.config import IndexConfig
from rocmenv.installables.project import read_folder
from rocmenv.projects.reader import read_requirement_lines
from rocmenv.session import Session


@pytest.fixture(scope="session")
def catalog():
    return Catalog((SHIPPED,))


@pytest.fixture
def context(catalog, tmp_path):
    """Its index is a folder that does not exist: reading needs none."""
    return Session(catalog, IndexConfig(index_url=(tmp_path / "no-index").as_uri()), Reporter())


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under the current folder, which starts out empty."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def write(name, content=""):
        path = Path(name).absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def read(write, context):
    return lambda content: read_requirement_lines((), context, files=[write("requirements.txt", content)])


@pytest.fixture
def read_project(write, context):
    def read_project(pyproject=None, extras=(), folder="app"):
        if pyproject is not None:
            write(f"{folder}/pyproject.toml", pyproject)
        return read_folder(Path(folder), extras, context)

    return read_project


@pytest.fixture
def contents():
    return lambda folder: {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def run(index, write, tmp_path, monkeypatch, capsys):
    """The command in this process, on the bench's indexes. Gives the JSON result, with all its `output`."""
    for name, value in {"ROCMENV_HOME": str(tmp_path / "rocmenv"), **index.environ()}.items():
        monkeypatch.setenv(name, value)

    def run(command, *arguments, exits=0):
        code = main([command, "--json", *arguments])
        out, err = capsys.readouterr()
        assert code == exits, out + err
        return json.loads(out) | {"output": out + err}

    return run
