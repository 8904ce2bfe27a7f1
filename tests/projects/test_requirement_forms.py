"""One line at a time, as people write them for NVIDIA."""

import pytest

from rocmenv.base.errors import UsageError
from rocmenv.uv.runner import default_index

TORCH_INDEX = "https://download.pytorch.org/whl"
FLASH = "https://example.org/v2.7.4/flash_attn-2.7.4.post1+cu12torch2.5cxx11abiFALSE-cp310-cp310-linux_x86_64.whl"
DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("torch==2.5.1+cu121", "torch==2.5.1"),
        ("torch == 2.5.1+CU121", "torch==2.5.1"),
        ("torch===2.5.1+cu121", "torch==2.5.1"),
        ("torch>=2.0.0+cu118", "torch>=2.0.0"),
        ("numpy>=1.20.*", "numpy>=1.20"),
        ("torch==2.4.0+cpu", "torch==2.4.0"),
        ("torch==2.4.1+rocm6.1", "torch==2.4.1"),
        ("torch==2.5.0.dev20240801+cu124", "torch==2.5.0"),
        ("torch==2.1.0a0+32f93b1", "torch==2.1.0"),
        ("torch[device-gfx1151]", "torch"),
        ("torchvision==0.20.1+cu121 ; sys_platform == 'linux'", 'torchvision==0.20.1 ; sys_platform == "linux"'),
        ("xformers==0.0.28+cu118", "xformers==0.0.28"),
        ("torch-scatter==2.1.2+pt21cu121", "torch-scatter==2.1.2"),
        ("triton==3.1.0", "triton"),
        ("pytorch-triton==3.0.0+dedb7bdf33", "pytorch-triton"),
        ("triton-windows<3.3", "triton"),
        ("pytorch==2.1.0", "torch==2.1.0"),
        (f"{TORCH_INDEX}/cu121/torch-2.5.1%2Bcu121-cp311-cp311-linux_x86_64.whl", "torch==2.5.1"),
        (f"torch @ {TORCH_INDEX}/cu121/torch-2.5.1%2Bcu121-cp311-cp311-linux_x86_64.whl#sha256=ab", "torch==2.5.1"),
        ("torch @ file:///opt/pytorch/pytorch", "torch"),
        ("./wheels/torch-2.5.1+cu121-cp311-cp311-linux_x86_64.whl", "torch==2.5.1"),
        (FLASH, "flash-attn==2.7.4.post1"),
        (f'{FLASH}; python_version == "3.10"', 'flash-attn==2.7.4.post1 ; python_version == "3.10"'),
        ("https://example.org/flash_attn-2.7.4-cp310-cp310-linux_x86_64.whl", "flash-attn==2.7.4"),
        ("git+https://github.com/Dao-AILab/flash-attention.git@v2.6.3", "flash-attn"),
        ("git+https://github.com/facebookresearch/xformers@main#egg=xformers", "xformers"),
        ("git+https://github.com/pytorch/vision", "torchvision"),
        ("git+git://example.org/a/b.git", "git+https://example.org/a/b.git"),
        ("git+git@example.org:a/b.git", "git+ssh://git@example.org/a/b.git"),
        ("-e git+https://example.org/a/b.git@v1#egg=clip", "clip @ git+https://example.org/a/b.git@v1"),
        (
            "numpy @ file:///croot/numpy_and_numpy_base_1708638617955/work/dist/numpy-1.26.4-cp310-cp310-linux_x86_64.whl",
            "numpy==1.26.4",
        ),
        ("certifi @ file:///home/conda/feedstock_root/build_artifacts/certifi_1707022139797/work/certifi", "certifi"),
        ("idna @ file:///C:/b/abs_bdhbebrioa/croot/idna_1666125572046/work", "idna"),
        ("numpy=1.26.4=py310h5f9d8c6_0", "numpy==1.26.4"),
        ("pytorch=2.1.0=py3.10_cuda12.1_cudnn8.9.2_0", "torch==2.1.0"),
        ("tqdm=4.66.1=pypi_0", "tqdm==4.66.1"),
    ],
)
def test_a_translation_is_made_and_shown(read, line, expected):
    recipe = read(f"# first\n{line}\n").recipe
    assert recipe.requirements == (expected,)
    assert {(change.action, change.required_by) for change in recipe.changes} == {
        ("translate", ("requirements.txt:2",))
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Pillow", "pillow"),
        ("ruamel.yaml >= 0.17 , < 0.18  # why", "ruamel-yaml<0.18,>=0.17"),
        ("numpy (>=1.20)", "numpy>=1.20"),
        ("diffusers[Torch, training]==0.30.0", "diffusers[torch,training]==0.30.0"),
        ("torch==2.5.*", "torch==2.5.*"),
        ("torch>=2.1", "torch>=2.1"),
        ("nvidia-ml-py==12.535.133", "nvidia-ml-py==12.535.133"),
        ("xformers==0.0.28", "xformers==0.0.28"),
        ("rocm[devel]", "rocm[devel]"),
        ("mine==1.0+internal.3", "mine==1.0+internal.3"),
        ("tomli;python_version<'3.11'", 'tomli ; python_version < "3.11"'),
        ("git+https://example.org/a/b.git@0a1b2c", "git+https://example.org/a/b.git@0a1b2c"),
        ("git+ssh://git@example.org/a/b.git", "git+ssh://git@example.org/a/b.git"),
        ("b[x]@git+https://example.org/a/b", "b[x] @ git+https://example.org/a/b"),
        ("git+https://example.org/a/b#egg=b[x]&subdirectory=py", "b[x] @ git+https://example.org/a/b#subdirectory=py"),
        ("https://example.org/a/b/archive/main.zip", "https://example.org/a/b/archive/main.zip"),
        (
            "https://example.org/en_core-3.7.1-py3-none-any.whl",
            "en-core @ https://example.org/en_core-3.7.1-py3-none-any.whl",
        ),
    ],
)
def test_anything_else_is_kept(read, line, expected):
    recipe = read(line).recipe
    assert (recipe.requirements, recipe.changes) == ((expected,), ())


@pytest.mark.parametrize(
    "line",
    [
        f"--extra-index-url {TORCH_INDEX}/cu121",
        f"--extra-index-url={TORCH_INDEX}/nightly/cu124/",
        f"--index-url '{TORCH_INDEX}/cu118'",
        f"-i{TORCH_INDEX}/cpu",
        f"--extra-index {TORCH_INDEX}/rocm6.1",
        f"-f {TORCH_INDEX}/torch_stable.html",
        "--find-links https://data.pyg.org/whl/torch-2.1.0+cu121.html",
        "-f https://storage.googleapis.com/jax-releases/jax_cuda_releases.html",
        "-f https://mirrors.example.org/pytorch-wheels/cpu",
        "--extra-index-url https://pypi.nvidia.com",
        "--extra-index-url https://example.org/_packaging/onnxruntime-cuda-12/pypi/simple/",
        "--extra-index-url https://repo.amd.com/rocm/whl/gfx1151/",
        "--extra-index-url https://${UNSET_TOKEN}@example.org/whl/cu121",
        "nvidia-cublas-cu12==12.1.3.1",
        "nvidia_cudnn_cu12 @ https://example.org/nvidia_cudnn_cu12-9.1-py3-none-any.whl",
        "cuda-python",
        "rocm-sdk-libraries-gfx1151==7.9.0",
        "pywin32==306",
        "mkl-service==2.4.0",
        "pkg_resources==0.0.0",
        "_libgcc_mutex=0.1=main",
        "--pre",
        "--no-index",
        "--trusted-host example.org",
        "--no-binary :all:",
    ],
)
def test_what_is_left_out_is_shown(read, line):
    recipe = read(line).recipe
    assert recipe.requirements + recipe.index_urls + recipe.find_links == ()
    assert [(change.action, change.required_by) for change in recipe.changes] == [("drop", ("requirements.txt:1",))]


def test_ordinary_indexes_are_kept_but_pypi_does_not_displace_a_mirror(read, write):
    wheels = write("my wheels/a-1-py3-none-any.whl").parent
    recipe = read(f"-i {default_index()}/\n--extra-index-url https://example.org/simple\n-f my wheels").recipe
    assert (recipe.index_urls, recipe.find_links) == (("https://example.org/simple",), (wheels.as_uri(),))


def test_pip_options_after_a_requirement_do_not_lose_it(read):
    recipe = read(f"torch==2.5.1 --index-url {TORCH_INDEX}/cu121\nflash-attn --no-build-isolation").recipe
    assert recipe.requirements == ("torch==2.5.1", "flash-attn")


def test_lines_for_another_system_are_passed_over(read):
    project = read("""
        torch==2.2.0 ; sys_platform == "darwin"
        torch==2.5.1+cu121 ; sys_platform != "darwin"
        ./windows-only ; os_name == "nt"
        enum34 ; python_version < "3.4"
    """)
    assert project.release.requires_dist == ('torch==2.5.1 ; sys_platform != "darwin"',)


def test_hashes_are_kept_except_those_of_another_build(read):
    recipe = read(f"""
        idna==3.7 \\
            --hash={DIGEST} \\
            --hash sha256:{"CD" * 32}
            # via requests
        torch==2.5.1 \\
            --hash={DIGEST}
    """).recipe
    assert recipe.requirements == ("idna==3.7", "torch==2.5.1")
    assert recipe.hashes == {"idna": (DIGEST, "sha256:" + "cd" * 32)}
    assert [change.package for change in recipe.changes] == ["torch"]


@pytest.mark.parametrize("line", ["python=3.10.13=h955ad1f_0", "https://example.org/a-1-cp310-cp310-linux_x86_64.whl"])
def test_a_line_can_decide_the_python(read, line):
    assert read(line).release.requires_python == "==3.10.*"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_make_no_difference(read, encoding, newline):
    text = f"torch==2.5.1+cu121\n# café\nidna==3.7 \\\n --hash={DIGEST}\nnumpy"
    project = read(text.replace("\n", newline).encode(encoding))
    assert project.recipe.requirements == ("torch==2.5.1", "idna==3.7", "numpy")
    assert project == read(text)


def test_lines_that_powershell_appended_to_a_plain_file_are_refused_with_the_cause(read):
    with pytest.raises(UsageError) as raised:
        read(b"numpy\n" + "torch\r\n".encode("utf-16-le"))
    assert "UTF-16" in raised.value.hint


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("numpy=1.26", "with ==, not ="),
        ("numpy 1.26", "one requirement a line"),
        ("pip install numpy", "one requirement a line"),
        ("[project]", "not a requirements file"),
        ("channels:", "not a requirements file"),
        ("numpy==", "not a valid requirement"),
        ("numpy ; nonsense", "not a valid requirement"),
        ("numpy --hash=md5:ab", "not a hash"),
        ("hg+https://example.org/a", "only git"),
        ("./absent", "does not exist"),
        ("-e #egg=a", "needs a value"),
        ("-e#egg=a", "not a valid requirement"),
        ("git+git@[a", "not a valid requirement"),
        ("-f ~\0", "not plain text"),
        ("-r", "needs a value"),
        ("-r absent.txt", "no file 'absent.txt'"),
        ("-r https://example.org/r.txt", "Download it"),
        ("-f absent", "neither a URL nor a folder"),
        ("a @ https://${UNSET_TOKEN}@example.org/a.zip", "UNSET_TOKEN is not set"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(read, line, words):
    with pytest.raises(UsageError) as raised:
        read(f"idna\n{line}")
    assert raised.value.summary.startswith("requirements.txt:2: ")
    assert words in raised.value.summary + raised.value.hint
