import pytest

from tests.windows.wine import SOURCE

pytestmark = pytest.mark.wine

EVERY_MODULE = """
import importlib, pkgutil, rocmenv
for found in pkgutil.walk_packages(rocmenv.__path__, "rocmenv."):
    if not found.name.endswith(("__main__", ".posix")) and ".probes." not in found.name:
        try:
            importlib.import_module(found.name)
        except Exception as error:
            print(found.name, repr(error))
"""


def test_every_module_can_be_imported(wine):
    assert wine.code(EVERY_MODULE) == ""


def test_the_systems_tests_pass_on_windows(wine):
    run = "import pytest, sys; sys.exit(pytest.main(sys.argv[1:]))"
    options = ("-o", "addopts=", "--noconftest", "-p", "no:cacheprovider", "--import-mode=importlib", "--tb=short")
    assert " passed" in wine.code(run, *options, SOURCE / "tests/windows/test_system.py")


def test_hints_are_quoted_for_the_shell_in_use(wine):
    code = r"""
import os, pathlib
from rocmenv.base import shell
for _ in ("PowerShell", "cmd"):
    print(shell.join([r"C:\e", "a>=1", r"C:\Jo's $x", "C:\\a b\\"]), shell.activation(pathlib.Path(r"C:\a b")))
    os.environ["PROMPT"] = "$P$G"
"""
    assert wine.code(code).splitlines() == [
        r"""C:\e "a>=1" 'C:\Jo''s $x' "C:\a b\\" & "C:\a b\activate" """.strip(),
        r"""C:\e "a>=1" "C:\Jo's $x" "C:\a b\\" "C:\a b\activate" """.strip(),
    ]
