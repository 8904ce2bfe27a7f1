"""CuPy has no CPU build. It compiles most kernels on first use, which needs the compiler's headers."""

import sys


def check(on_gpu):
    import cupy as cp
    import numpy as np

    if not cp.cuda.runtime.getDeviceCount():
        sys.exit("CuPy sees no GPU")
    a = np.random.default_rng(0).standard_normal((128, 128)).astype(np.float32)
    on_card = cp.asarray(a)
    for what, found, expected in (
        ("a matrix product", on_card @ on_card, a @ a),
        ("a compiled kernel", (on_card * 2 + 1).sum(axis=0), (a * 2 + 1).sum(axis=0)),
        ("a Fourier transform", cp.fft.rfft(on_card), np.fft.rfft(a)),
    ):
        if not np.allclose(found.get(), expected, atol=1e-2):
            sys.exit(f"{what} on the GPU is wrong")
    print(f"CuPy {cp.__version__}: a product, a compiled kernel and a Fourier transform are right on the GPU")
