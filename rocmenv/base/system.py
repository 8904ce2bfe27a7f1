"""The operating system that this process runs on, under the name that the catalog gives it."""

import sys
from typing import Literal

System = Literal["linux", "windows"]
SYSTEM: System = "windows" if sys.platform == "win32" else "linux"
