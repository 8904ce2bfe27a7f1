"""JAX goes on with the CPU when its plugin does not load, and only logs why."""

import logging
import os
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other checks share the card


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.DEBUG)
        self.said = []

    def emit(self, record):
        if record.exc_info or record.levelno >= logging.WARNING or "AMD GPU" in record.getMessage():
            self.said.append(str(record.exc_info[1]) if record.exc_info else record.getMessage())


def check(on_gpu, platform="rocm"):
    complaints = Complaints()
    for name in ("jax._src.xla_bridge", "jax_plugins"):
        logging.getLogger(name).addHandler(complaints)
    import jax
    import jax.numpy as jnp
    import numpy as np

    try:
        device = jax.devices(platform if on_gpu else "cpu")[0]
    except RuntimeError as error:
        sys.exit(" ".join(f"JAX has no GPU: {(complaints.said or [error])[0]}".split()))
    if on_gpu and jax.devices()[0] != device:
        sys.exit(f"JAX would use {jax.devices()[0]} by default, with JAX_PLATFORMS={os.environ.get('JAX_PLATFORMS')}")

    a = np.random.default_rng(0).standard_normal((256, 256)).astype(np.float32)
    gradient = jax.jit(jax.grad(lambda x: jnp.tanh(jnp.matmul(x, x, precision="highest") / 16).sum()))
    outer = (1 - np.tanh(a @ a / 16) ** 2) / 16
    if not np.allclose(gradient(jax.device_put(a, device)), outer @ a.T + a.T @ outer, atol=1e-2):
        sys.exit(f"a gradient on {device} is wrong")
    square = a @ a.T + 256 * np.eye(256, dtype=np.float32)  # its solver is a library of its own
    if not np.allclose(jnp.linalg.cholesky(jax.device_put(square, device)), np.linalg.cholesky(square), atol=1e-2):
        sys.exit(f"a Cholesky factor on {device} is wrong")
    print(f"JAX {jax.__version__}: a gradient and a Cholesky factor are right on {device.device_kind}")
