from rocmenv.folders import cache_dir
from rocmenv.install.uv import scratch_folder
from rocmenv.install.wheel_store import store_folder


def test_prune_spares_a_running_job_and_clears_a_dead_ones_folder(rocmenv):
    store_folder().mkdir(parents=True)
    (dead := cache_dir() / "scratch/dead").mkdir(parents=True)
    with scratch_folder() as folder:
        rocmenv("prune")
        assert folder.is_dir()
    rocmenv("prune")
    assert not dead.exists()
