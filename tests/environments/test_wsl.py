"""Under WSL: the mask, and the name by which the runtime opens its library."""

import os
from dataclasses import replace

from rocmenv.environment.variables import link_dxg_library
from tests.bench.machines import FIRST_RUN, SimulatedMachine
from tests.bench.rocminfo_text import rocminfo_text
from tests.environments.support import AMD_TORCH, TORCH, needs_namespaces, site

LIBRARY = "_rocm_sdk_core/lib/librocdxg.so"
MASK = "import os; print(os.environ.get('ROCR_VISIBLE_DEVICES'))"


@needs_namespaces
def test_an_igpu_that_the_runtime_leaves_out_is_not_counted(rocmenv):
    wsl = replace(rocmenv, machine=FIRST_RUN["wsl-beside-igpu"])
    wsl.setup("pytorch", "--torch", TORCH, gpu=None)
    assert wsl.python("pytorch", MASK) == "None"


@needs_namespaces
def test_the_mask_follows_the_order_of_the_environments_own_runtime(rocmenv, index):
    said = rocminfo_text(["gfx1102", "gfx1150"], wsl=True)
    files = {"runtime.py": f"def main():\n    print({said!r})\n"}
    index.add("runtime", "1.0", files=files, scripts={"rocminfo": "runtime:main"})
    (rocmenv.cwd / "requirements.txt").write_text("torch\nruntime\n")
    wsl = replace(rocmenv, machine=SimulatedMachine(["gfx1150", "gfx1102"], wsl=True))
    wsl.setup("-r", "requirements.txt", "--torch", TORCH, gpu=None)
    assert wsl.python(".venv", MASK) == "0"


def test_the_link_changes_no_file_that_uvs_cache_shares(tmp_path):
    cached, record = tmp_path / "cached", tmp_path / "site/rocm_sdk_core-10.0.0.dist-info/RECORD"
    library = tmp_path / "site" / f"{LIBRARY}.1"
    for path in (record, library):
        path.parent.mkdir(parents=True)
    library.write_text("thunk")
    cached.write_text(row := f"{LIBRARY}.1,sha256=x,5\n")
    os.link(cached, record)
    for _ in range(2):
        link_dxg_library(tmp_path / "site")
    assert (tmp_path / "site" / LIBRARY).read_text() == "thunk"
    assert (cached.read_text(), record.read_text()) == (row, f"{row}{LIBRARY},,\n")


def test_an_environment_built_elsewhere_has_the_link_and_remove_leaves_nothing(rocmenv):
    rocmenv.setup("pytorch", "--venv", "env", "--torch", AMD_TORCH)
    assert os.readlink(site(rocmenv.cwd / "env") / LIBRARY) == "librocdxg.so.1"
    rocmenv("remove", "./env", "--yes")
    assert list(rocmenv.cwd.iterdir()) == []
