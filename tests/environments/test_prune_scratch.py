from rocmenv.base.files import cache_dir, scratch_folder
from rocmenv.indexes.wheel_cache import store_folder


def test_prune_spares_a_running_job_and_clears_a_dead_ones_folder(rocmenv):
    store_folder().mkdir(parents=True)
    (dead := cache_dir() / "scratch/dead").mkdir(parents=True)
    with scratch_folder() as folder:
        rocmenv("prune")
        assert folder.is_dir()
    rocmenv("prune")
    assert not dead.exists()
