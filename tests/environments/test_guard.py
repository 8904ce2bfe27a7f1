"""Real pip and uv, in every way that the guard covers. The two environments are shared, since none may harm them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from rocmenv.environment.guard import guarded_settings
from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex, make_wheel
from tests.bench.index_pypi import is_cuda
from tests.environments.support import AMD_TORCH, TORCH, installed, output, publish_app, says, site

UV = find_uv_bin()
WAYS = {
    "pip": "{venv}/bin/pip install",
    "python -m pip": "{venv}/bin/python -m pip install",
    "isolated pip": "{venv}/bin/python -I -m pip --isolated install -i {index}",
    "activated pip": ". {venv}/bin/activate && pip install",
    "activated uv": ". {venv}/bin/activate && {uv} pip install",
    "uv from its Python": "{venv}/bin/python -c 'import os, sys; os.execv(sys.argv[1], sys.argv[1:])' "
    "{uv} pip install --python {venv}",
    "uv under run": "{python} -m rocmenv run {venv} -- {uv} pip install",
}
ONE_OF_EACH = ["pip", "activated uv"]


@dataclass
class Guarded:
    venv: Path
    index: BenchIndex
    torch: str

    def __post_init__(self):
        self.before = self.stack()

    def stack(self):
        files = (path for name in ("torch", "triton") for path in (site(self.venv) / name).rglob("*.py"))
        names = {name: version for name, version in installed(self.venv).items() if is_cuda(name) or "rocm" in name}
        names.pop("torchaudio", None)
        return names, {path: path.read_bytes() for path in files}

    def install(self, way, *args, env=None):
        """Whatever comes of it, the stack must be as it was."""
        words = {"venv": self.venv, "uv": UV, "python": sys.executable, "index": self.index.pypi_url}
        command = WAYS[way].format(**{key: shlex.quote(str(word)) for key, word in words.items()})
        indexes = {"PIP_INDEX_URL": self.index.pypi_url, "UV_DEFAULT_INDEX": self.index.pypi_url, "UV_NO_CONFIG": "1"}
        environ = {name: value for name, value in os.environ.items() if name != "PIP_CONFIG_FILE"}
        self.index.requests.clear()
        done = subprocess.run(
            ["bash", "-c", f'{command} "$@"', "bash", *args],
            env=environ | indexes | (env or {}),
            capture_output=True,
            text=True,
        )
        assert (self.stack(), self.index.cuda_downloads()) == (self.before, []), done.stdout + done.stderr
        assert says(self.venv) == f"1.0 {self.torch}"
        return done

    def refuses(self, way, *args, **options):
        done = self.install(way, *args, **options)
        said = done.stdout + done.stderr
        assert done.returncode and ("constraint" in said or "No solution" in said), said

    def accepts(self, way, *args, **options):
        done = self.install(way, *args, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    def forget(self, *names):
        output(UV, "pip", "uninstall", "--no-config", "--python", self.venv, *names)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard") / "it's$HOME-é"
    folder.mkdir()
    with BenchIndex() as index:
        publish_app(index)
        rocmenv = Rocmenv(folder, index.environ() | {"ROCMENV_HOME": str(folder.parent / "home")})
        for name, torch in (("pytorch", TORCH), ("amd", AMD_TORCH)):
            rocmenv.setup("app", "--venv", name, "--torch", torch)
        yield Guarded(folder / "pytorch", index, TORCH), Guarded(folder / "amd", index, AMD_TORCH)


@pytest.fixture
def guarded(both):
    return both[0]


@pytest.fixture(params=[0, 1], ids=["pytorch.org", "amd"])
def either(both, request):
    return both[request.param]


@pytest.mark.long
@pytest.mark.parametrize("way", WAYS)
def test_a_package_that_pins_another_torch_is_refused(guarded, way):
    guarded.refuses(way, "pins-torch")


@pytest.mark.long
@pytest.mark.parametrize("way", ONE_OF_EACH)
@pytest.mark.parametrize(
    "args", ["wants-nvidia", "wants-xformers", "triton==3.10.0", "--force-reinstall torch", "--no-deps torch==2.16.0"]
)
def test_other_ways_in_for_cuda_are_refused(guarded, way, args):
    guarded.refuses(way, *args.split())


@pytest.mark.parametrize("way", ONE_OF_EACH)
def test_a_cuda_wheel_on_disk_is_refused(guarded, way, tmp_path):
    guarded.refuses(way, make_wheel(tmp_path, "torch", "2.16.0"))


@pytest.mark.long
@pytest.mark.parametrize("way", ONE_OF_EACH)
def test_harmless_installs_and_upgrades_work_and_leave_the_stack(either, way):
    either.accepts(way, "-U", "torch", "triton", "wants-torch", "wants-triton", "torchaudio")
    now = installed(either.venv)
    assert {"wants-torch", "wants-triton"} < now.keys()
    assert now["torchaudio"].partition("+")[2] == either.torch.partition("+")[2]
    either.forget("wants-torch", "wants-triton", "torchaudio")


@pytest.mark.long
@pytest.mark.parametrize(("stack", "way"), [(0, "pip"), (0, "activated uv"), (1, "activated uv")])
def test_an_sdist_is_built_against_the_rocm_torch(both, stack, way):
    guarded = both[stack]
    guarded.accepts(way, "builds-with-torch")
    code = "import builds_with_torch as it; print(it.built_with)"
    assert output(guarded.venv / "bin/python", "-c", code) == guarded.torch
    guarded.forget("builds-with-torch")


@pytest.mark.parametrize(("way", "variable"), [("pip", "PIP_CONSTRAINT"), ("activated uv", "UV_CONSTRAINT")])
def test_the_users_own_constraints_hold_beside_the_guard(guarded, way, variable, tmp_path):
    (tmp_path / "mine.txt").write_text("plain==1.0\n")
    guarded.accepts(way, "-U", "plain", "torch", env={variable: str(tmp_path / "mine.txt")})
    assert installed(guarded.venv)["plain"] == "1.0"
    guarded.accepts("activated uv", "plain==2.0")


@pytest.mark.parametrize("own", ["", "/mine.txt"])
@pytest.mark.parametrize("shell", ["sh", "bash", "fish"])
def test_activation_adds_one_guard_and_deactivate_takes_it_away(both, shell, own):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    source = "source {}/bin/activate.fish" if shell == "fish" else ". {}/bin/activate"
    first, second = (source.format(each.venv.name) for each in both)
    show = "printenv UV_CONSTRAINT || echo unset"
    nested = f"{shell} -c '{second}; {show}'"
    script = "; ".join([first, show, first, show, nested, second, show, "deactivate", show])
    lines = output(shell, "-c", script, cwd=both[0].venv.parent, env={"UV_CONSTRAINT": own} if own else {})
    one, two = (f"{own} {(each.venv / 'rocmenv-guard/installs.txt').resolve().as_uri()}".strip() for each in both)
    assert lines.splitlines() == [one, one, two, two, own or "unset"]


def test_one_environments_python_does_not_pass_its_guard_to_anothers(both):
    inner = [str(both[1].venv / "bin/python"), "-c", "import os; print(os.environ['PIP_CONSTRAINT'])"]
    seen = output(both[0].venv / "bin/python", "-c", f"import subprocess; subprocess.run({inner!r})")
    assert seen == (both[1].venv / "rocmenv-guard/installs.txt").resolve().as_uri()


@pytest.mark.parametrize("own", ["", "0"])
@pytest.mark.parametrize("shell", ["sh", "fish"])
def test_activation_stops_uv_syncing_unless_the_user_has_chosen(both, shell, own):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    source = "source {}/bin/activate.fish" if shell == "fish" else ". {}/bin/activate"
    steps = [*(source.format(each.venv.name) for each in (both[0], *both)), "deactivate"]
    script = "; ".join(f"{step}; printenv UV_NO_SYNC || echo unset" for step in steps)
    lines = output(shell, "-c", script, cwd=both[0].venv.parent, env={"UV_NO_SYNC": own} if own else {})
    assert lines.split() == [own or "1"] * 3 + [own or "unset"]


def test_an_older_activation_script_gains_only_the_lines_that_it_lacks(guarded):
    def current(name):
        text = (guarded.venv / name).read_text()
        text = re.sub(r'(?s)    if \[ -n "\$\{_ROCMENV_OLD_UV_NO_SYNC.*?\n    fi\n', "", text)
        return (re.sub(r".*UV_NO_SYNC.*\n", "", text) if name == "bin/activate" else text).encode()

    changed, now = guarded_settings(guarded.venv, current), (guarded.venv / "bin/activate").read_bytes()
    assert list(changed) == ["bin/activate"] and b"UV_NO_SYNC" not in current("bin/activate")
    assert set(changed["bin/activate"].splitlines()) == set(now.splitlines())
    assert changed["bin/activate"].count(b"UV_CONSTRAINT") == now.count(b"UV_CONSTRAINT")


@pytest.mark.parametrize("way", ["activated uv", "uv under run"])
def test_uv_run_and_uv_add_leave_the_stack_alone(guarded, way, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "p"\nversion = "1"\ndependencies = ["torch"]\n')
    monkeypatch.setitem(WAYS, way, WAYS[way].removesuffix(" pip install"))
    env = {"UV_PROJECT_ENVIRONMENT": str(guarded.venv), "UV_PROJECT": str(tmp_path)}
    assert guarded.install(way, "run", "app", env=env).stdout.strip() == f"1.0 {TORCH}"
    guarded.refuses(way, "add", "wants-torch", env=env)  # it takes the guard's pins, which its index cannot meet
    monkeypatch.setitem(WAYS, way, WAYS[way].replace("{uv}", "env -u UV_CONSTRAINT {uv}"))
    guarded.accepts(way, "add", "wants-torch", env=env)
    assert "wants-torch" in (tmp_path / "uv.lock").read_text() and "wants-torch" not in installed(guarded.venv)


@pytest.mark.parametrize(
    ("level", "section"), [("user", "global"), ("user", "install"), ("system", "global"), ("venv", "install")]
)
def test_a_constraint_in_the_users_pip_conf_holds_beside_the_guard(guarded, level, section, tmp_path, home):
    file = {"user": home / ".config/pip", "system": tmp_path / "pip", "venv": guarded.venv}[level] / "pip.conf"
    file.parent.mkdir(parents=True, exist_ok=True)
    before = file.read_text() if file.exists() else ""
    (tmp_path / "mine.txt").write_text("plain==1.0\n")
    file.write_text(f"{before}\n[{section}]\nconstraint = {tmp_path / 'mine.txt'}\n")
    try:
        args, env = ["--dry-run", "-U", "plain", "torch"], {"XDG_CONFIG_DIRS": str(tmp_path)}
        assert guarded.install("pip", *args, env=env).stdout.endswith("Would install plain-1.0\n")
    finally:
        file.write_text(before)


def test_only_pip_pays_for_reading_pips_files(guarded):
    assert output(guarded.venv / "bin/python", "-c", "import sys; print('configparser' in sys.modules)") == "False"
