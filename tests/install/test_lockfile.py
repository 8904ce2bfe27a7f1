"""uv's packages pass through packaging's types, and are written as they were read."""

import pytest
import tomli

from rocmenv.install.lockfile import from_table, lock_text, map_addresses, to_table

# In the shape that `uv pip compile -o pylock.toml` writes. The standard would refuse the last three.
PACKAGES = tomli.loads("""
[[packages]]
name = "plain"
version = "1.0+rocm7.2"
marker = "(python_full_version < '3.12' and sys_platform == 'linux') or os_name != 'nt'"
sdist = { url = "https://files.example/plain-1.0.tar.gz", upload-time = 2024-12-04T17:35:28Z, size = 3, hashes = { sha256 = "aa" } }
wheels = [{ name = "plain-1.0+rocm7.2-py3-none-any.whl", url = "https://files.example/1", size = 1, hashes = { sha256 = "bb" } }]

[[packages]]
name = "mine"
directory = { path = "mine", editable = false }

[[packages]]
name = "archived"
version = "2"
archive = { url = "https://files.example/a.zip", subdirectory = "src", hashes = { sha256 = "cc" } }

[[packages]]
name = "unhashed"
version = "1"
wheels = [{ path = "unhashed-1-py3-none-any.whl", hashes = {} }]

[[packages]]
name = "old"
version = "0.1"
sdist = { url = "https://files.example/old-0.1.tar.bz2", hashes = { md5 = "dd" } }

[[packages]]
name = "remote"
vcs = { type = "git", url = "https://git.example/remote" }
""")["packages"]  # noqa: E501


@pytest.mark.parametrize("table", PACKAGES, ids=lambda table: table["name"])
def test_a_package_is_written_as_it_was_read(table):
    assert lock_text([to_table(from_table(table))]) == lock_text([table])


def test_changing_addresses_reaches_every_kind_and_leaves_the_original():
    packages = list(map(from_table, PACKAGES))
    moved = [map_addresses(package, "url", lambda url: url.replace(".example", ".mirror")) for package in packages]
    assert lock_text(to_table(moved)) == lock_text(PACKAGES).replace(".example", ".mirror")
    assert to_table(packages) == PACKAGES
