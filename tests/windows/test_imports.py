import pytest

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
