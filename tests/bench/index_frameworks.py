"""The ROCm builds of frameworks other than torch, where AMD's install pages and CTranslate2's releases put them."""

import io
import re
import zipfile
from functools import cache

from tests.bench.index_files import Generated
from tests.bench.index_upstream import forwarded
from tests.bench.wheels import Package

TENSORFLOW = "/rocm.frameworks.amd.com/whl-multi-arch"
ONNXRUNTIME = "/stable.repo.amd.com/rocm/onnxruntime/whl-next"
MIGRAPHX = "/stable.repo.amd.com/rocm/migraphx/whl-next"
CTRANSLATE2 = "/github.com/OpenNMT/CTranslate2/releases"
MIRRORED = (TENSORFLOW, CTRANSLATE2)  # the others are on a host of the stacks
_TENSORFLOWS = {"7.14.1": ("2.19.1",), "10.0.0": ("2.19.1",), "10.1.0": (), "10.2.0": ()}
_MIGRAPHXS = {"10.0.0": "2.17.0", "10.1.0": "2.18.0", "10.2.0": "2.19.0"}
_ZIP = re.compile(rf"{CTRANSLATE2}/download/v(4\.[7-9]\.\d)/rocm-python-wheels-(Linux|Windows)\.zip")
_PLATFORMS = {"Linux": "manylinux_2_27_x86_64.manylinux_2_28_x86_64", "Windows": "win_amd64"}


def files_at(root, real_pypi):
    """With `real_pypi`, AMD's TensorFlow needs what the real one of its version does."""
    packages = []
    if root == TENSORFLOW:
        for rocm, older in _TENSORFLOWS.items():
            for version in (*older, "2.20.0", "2.21.0"):
                requires, files = _needs_of(version) if real_pypi else ["numpy"], {"tensorflow/__init__.py": ""}
                tags = (f"cp3{minor}-cp3{minor}-manylinux_2_28_x86_64" for minor in (11, 12))
                packages += [Package("tensorflow-rocm", f"{version}+rocm{rocm}", requires, files, tag) for tag in tags]
    for rocm, migraphx in _MIGRAPHXS.items():
        if root == ONNXRUNTIME:
            tag = "cp312-cp312-manylinux_2_28_x86_64"
            packages.append(Package("onnxruntime-ep-migraphx", f"1.0.0+rocm{rocm}", ["onnxruntime==1.29.0"], tag=tag))
        if root == MIGRAPHX:
            packages.append(Package("migraphx-libs", f"{migraphx}+rocm{rocm}", tag="py3-none-manylinux_2_28_x86_64"))
    return list(map(Generated, packages))


@cache
def _needs_of(version):
    file = next(file for name, file in forwarded("tensorflow").items() if f"-{version}-cp312" in name)
    return re.findall(r"(?m)^Requires-Dist: (.*)", file.metadata().decode())


@cache
def release_zip(path):
    """The zip of wheels at this path, or None. Its wheels have the names of PyPI's, and say that they are ROCm's."""
    if not (match := _ZIP.fullmatch(path)):
        return None
    version, system, buffer = match[1], match[2], io.BytesIO()
    files = {"ctranslate2/__init__.py": f"__version__ = {version!r}\nbuilt_for = 'rocm'\n"}
    with zipfile.ZipFile(buffer, "w") as archive:
        for minor in range(9, 15):
            tag = f"cp3{minor}-cp3{minor}-{_PLATFORMS[system]}"
            wheel = Package("ctranslate2", version, ["numpy"], files, tag)
            archive.writestr(zipfile.ZipInfo(f"temp-{system.lower()}/{wheel.wheel_name}"), wheel.wheel())
    return buffer.getvalue()


def imitations():
    """PyPI's packages, with the versions and the needs that matter. Its JAX plugins are ahead of their runtimes."""
    packages = [Package("numpy", "2.5.5")]
    for version, python in (
        ("0.4.33", "3.10"),
        ("0.10.2", "3.11"),
        ("0.11.2", "3.12"),
        ("0.12.0", "3.12"),
        ("0.12.2", "3.12"),
    ):
        extras = [
            f'jax-cuda12-plugin=={version}; extra == "cuda12"',
            f'jax-rocm7-plugin=={version}; extra == "rocm7-local"',
        ]
        packages += [
            Package("jax", version, [f"jaxlib<={version}", *extras], requires_python=f">={python}"),
            Package("jaxlib", version, requires_python=f">={python}"),
            Package("jax-cuda12-plugin", version, ["nvidia-cublas-cu12"]),
        ]
        for rocm in {"0.4.33": (), "0.10.2": (7,)}.get(version, (7, 10)):
            packages.append(Package(f"jax-rocm{rocm}-plugin", version, [f"jax-rocm{rocm}-pjrt=={version}"]))
            packages += [Package(f"jax-rocm{rocm}-pjrt", version)] * (version != "0.12.2")
    cuda = ["numpy", 'nvidia-cublas-cu12; extra == "and-cuda"']
    packages += [Package("tensorflow", version, cuda) for version in ("2.15.0", "2.20.0", "2.21.0", "2.22.1")]
    packages += [Package("tf-keras", f"2.{minor}.0", [f"tensorflow==2.{minor}.*"]) for minor in (21, 22)]
    packages += [Package("onnxruntime", version) for version in ("1.29.0", "1.32.0")]
    packages += [Package("ctranslate2", version, ["numpy"]) for version in ("4.4.0", "4.9.1", "4.9.5", "4.9.6")]
    packages += [
        Package("tensorflow-rocm", "2.14.0.600"),
        Package("onnxruntime-rocm", "1.22.2"),
        Package("faster-whisper", "1.2.1", ["ctranslate2>=4.0,<5", "onnxruntime"]),
        Package("cupy-rocm-7-0", "14.2.0", ["numpy>=2"]),
    ]
    return list(map(Generated, packages))
