import os

import pytest

from rocmenv.contents.distributions import distributions_in
from rocmenv.install.sharing import unshare


@pytest.mark.parametrize("staged", [False, True])
def test_a_file_of_two_packages_becomes_the_venvs_own_with_its_mode_and_time(tmp_path, staged):
    site = tmp_path / "venv/lib/python3.11/site-packages"
    for name in "ab":
        (info := site / f"{name}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "RECORD").write_text("tool,,\nempty,,\n")
    for name, text in {"tool": "text" * 500_000, "empty": ""}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
        os.link(tmp_path / name, site / name)
    assert unshare(distributions_in(tmp_path / "venv"), staged=staged) == set()
    for name in ("tool", "empty"):
        own, cached = (site / name).stat(), (tmp_path / name).stat()
        assert (own.st_nlink, own.st_mode, own.st_mtime_ns) == (1, cached.st_mode, cached.st_mtime_ns)
        assert (site / name).read_bytes() == (tmp_path / name).read_bytes()
