import subprocess
import sys

AT_ONCE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from rocmenv.uv.runner import Uv
from rocmenv.base.results import Reporter
from rocmenv.config.config import IndexConfig

sys.setswitchinterval(1e-6)
uv, ready = Uv(IndexConfig(index_url="file:///none"), Reporter()), Barrier(8)


def version(_):
    ready.wait()
    return uv.run(["--version"])


print(*ThreadPoolExecutor(8).map(version, range(8)))
"""


def test_the_first_calls_of_uv_may_come_from_several_threads():
    for _ in range(5):
        done = subprocess.run([sys.executable, "-c", AT_ONCE], capture_output=True, text=True)
        assert done.stdout.count("uv 0.") == 8, done.stderr
