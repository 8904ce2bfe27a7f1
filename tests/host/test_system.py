import pytest

from rocmenv.host.system import file_system_of, is_network_file_system


@pytest.mark.parametrize(
    ("path", "shared"),
    [("srv", False), ("home/me", True), ("home/me/usb disk/venv", False), ("homework", False), ("link/venv", True)],
)
def test_the_nearest_mount_says_whether_a_path_is_on_the_network(tmp_path, path, shared):
    (tmp_path / "proc").mkdir()
    (tmp_path / "link").symlink_to("home")
    mounts = ["a / ext4 rw", "b /home autofs rw", "c /home panfs rw", r"d /home/me/usb\040disk fuseblk rw"]
    (tmp_path / "proc/mounts").write_text("\n".join(mounts))
    assert is_network_file_system(file_system_of(tmp_path / path, tmp_path)) == shared
