import html
import json
import random
import time
from urllib.parse import quote

import pytest

from rocmenv.indexes.pages import IndexFile, parse_page

PAGE = "https://index.test/whl/rocm7.2/torch/"
WHEEL = "torch-2.13.0+rocm7.2-cp312-cp312-manylinux_2_28_x86_64.whl"
DIGEST = "ab" * 32


def parse(text, name="torch", url=PAGE):
    return parse_page(text.encode(), url, name)


def test_a_link_as_pytorch_writes_it():
    link = f'<a href="/whl/rocm7.2/{quote(WHEEL)}#sha256={DIGEST}" data-dist-info-metadata="sha256=00">x</a><br/>'
    url = f"https://index.test/whl/rocm7.2/{quote(WHEEL)}"
    assert parse(link) == (
        IndexFile(filename=WHEEL, url=url, version="2.13.0+rocm7.2", sha256=DIGEST, has_metadata=True),
    )


def test_links_are_relative_to_a_base_tag():
    (file,) = parse(f'<base href="https://files.test/a/"><A HREF=" ../{WHEEL} ">')
    assert file.url == f"https://files.test/{WHEEL}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("page", [f'<a href="{WHEEL}">é</a>\r\n', f' {{"files": [{{"url": "{WHEEL}"}}]}}'])
def test_a_page_saved_in_another_encoding_reads_the_same(page, encoding):
    assert [file.filename for file in parse_page(page.encode(encoding), PAGE, "torch")] == [WHEEL]


@pytest.mark.parametrize(
    "href",
    [
        "../",
        "torchvision-0.28.0-py3-none-any.whl",
        "torch-latest-py3-none-any.whl",
        "torch-1.0.exe",
        "..%2F..%2Ftorch-1.0.tar.gz",
        "file:///tmp/torch-1.0.tar.gz",
        "ftp://index.test/torch-1.0.tar.gz",
        "https://[broken/torch-1.0.tar.gz",
        "https://index.test:port/torch-1.0.tar.gz",
        f"torch-1.{'0' * 300}.tar.gz",
    ],
)
def test_a_link_that_cannot_be_used_is_passed_over(href):
    assert [file.filename for file in parse(f'<a href="{href}"></a><a href="{WHEEL}"></a>')] == [WHEEL]


def test_a_local_page_may_link_to_local_files():
    (file,) = parse(f'<a href="{WHEEL}">', url="file:///srv/wheels/torch/")
    assert file.url == f"file:///srv/wheels/torch/{WHEEL}"


def test_credentials_in_a_link_are_not_kept():
    (file,) = parse(f'<a href="https://me:secret@files.test/{WHEEL}">')
    assert file.url == f"https://files.test/{WHEEL}"


@pytest.mark.parametrize("fragment", ["#md5=" + "a" * 32, "#sha256=short", "#sha256", ""])
def test_only_a_whole_sha256_counts_as_a_hash(fragment):
    assert parse(f'<a href="{WHEEL}{fragment}">')[0].sha256 == ""


@pytest.mark.parametrize("key", ["hashes", "filename", "size", "requires-python", "yanked", "core-metadata"])
def test_a_mirror_may_write_null_for_what_it_lacks(key):
    assert parse(json.dumps({"files": [{"url": WHEEL, key: None}]})) == parse(f'<a href="{WHEEL}">')


@pytest.mark.parametrize("page", ['{"error": "log in"}', '{"files": [', '{"files": 3}'])
def test_other_json_is_not_a_page(page):
    with pytest.raises(ValueError):
        parse(page)


@pytest.mark.parametrize(
    ("platform", "suits"),
    [
        ("any", True),
        ("linux_x86_64", True),
        ("manylinux_2_17_x86_64.manylinux2014_x86_64", True),
        ("musllinux_1_2_x86_64", False),
        ("manylinux_2_28_aarch64", False),
        ("macosx_11_0_x86_64", False),
        ("win_amd64", False),
    ],
)
def test_which_wheels_suit_linux(platform, suits):
    assert parse(f'<a href="torch-1.0-1-py3-none-{platform}.whl">')[0].suits_platform is suits


def random_files(rng):
    for number in range(rng.randrange(8)):
        version = (
            f"{number}.{rng.randrange(20)}{rng.choice(['', 'rc1', '.dev20270101', '+rocm10.1.0', '+git1a.rocm7'])}"
        )
        filename = rng.choice(["a_b-{}-py3-none-any.whl", "A.B-{}-2-cp312-abi3-linux_x86_64.whl", "a-b-{}.tar.gz"])
        filename = filename.format(version)
        yield IndexFile(
            filename=filename,
            url=f"https://files.test/{quote(filename)}{rng.choice(['', '?a=1&copy=2'])}",
            version=version,
            sha256=rng.choice(["", rng.randbytes(32).hex()]),
            requires_python=rng.choice(["", ">=3.10", "!=3.14.1,<4"]),
            yanked=rng.random() < 0.3,
            has_metadata=rng.random() < 0.5,
        )


def as_html(files):
    return "".join(
        f'<a href="{html.escape(f.url)}#sha256={f.sha256.upper()}"'
        f' data-requires-python="{html.escape(f.requires_python)}"'
        f'{" data-yanked" * f.yanked} data-core-metadata="{str(f.has_metadata).lower()}">{f.filename}</a>\n'
        for f in files
    )


def as_json(files):
    links = [
        {"url": f.url, "filename": f.filename, "hashes": {"sha256": f.sha256}, "requires-python": f.requires_python}
        | {"yanked": f.yanked and "a reason", "core-metadata": f.has_metadata and {"sha256": DIGEST}}
        for f in files
    ]
    return json.dumps({"meta": {"api-version": "1.1"}, "files": links})


@pytest.mark.parametrize("write", [as_html, as_json])
def test_any_listing_is_read_back_as_written(write):
    for seed in range(200):
        files = tuple(random_files(random.Random(seed)))
        assert parse(write(files), "a-b") == files, seed


@pytest.mark.parametrize("write", [as_html, as_json])
def test_a_damaged_page_is_refused_or_gives_only_safe_files(write):
    noise = [b"<![", b"\0", b"\xff", b'"', b"<", b"../", b"%2F", b"&#xD800;", b"\\ud800", b"[", b":", b"@", b"\n"]
    for seed in range(1000):
        rng = random.Random(seed)
        page = bytearray(write(random_files(rng)).encode())
        for _ in range(rng.randrange(1, 6)):
            at = rng.randrange(len(page) + 1)
            page[at : at + rng.randrange(4)] = rng.choice(noise)
        try:
            files = parse_page(bytes(page), PAGE, "a-b")
        except ValueError:
            continue
        for file in files:
            assert "/" not in file.filename and file.filename.isascii(), seed
            assert file.url.startswith(("https:", "http:")), seed


@pytest.mark.parametrize("piece", [f'<a href="{WHEEL}">x</a>', "<a ", "<!--", '<a href="'])
def test_time_is_linear_in_the_page(piece):
    def seconds(count):
        started = time.process_time()
        parse(piece * count)
        return time.process_time() - started

    assert seconds(8000) < 30 * seconds(800) + 0.05
