"""TensorFlow puts an operation on the CPU when the device that it names is missing, unless that is turned off."""

import os
import sys

os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # other checks share the card


def check(on_gpu):
    import numpy as np
    import tensorflow as tf

    if on_gpu and not tf.config.list_physical_devices("GPU"):
        build = "" if tf.test.is_built_with_rocm() else ", and is not built with ROCm"
        sys.exit(f"TensorFlow {tf.__version__} sees no GPU{build}")
    tf.config.set_soft_device_placement(False)
    device, random = "/GPU:0" if on_gpu else "/CPU:0", np.random.default_rng(0)
    images, filters = (random.standard_normal(shape).astype(np.float32) for shape in [(2, 16, 16, 3), (3, 3, 3, 8)])

    def gradient(on):
        with tf.device(on), tf.GradientTape() as tape:
            weights = tf.Variable(filters)
            loss = tf.reduce_mean(tf.nn.conv2d(images, weights, 1, "SAME") ** 2)
            return tape.gradient(loss, weights).numpy(), float(loss)

    found, loss = gradient(device)
    # The loss is quadratic in the weights, so their product with its gradient is twice the loss.
    if not (
        np.isclose((found * filters).sum(), 2 * loss, rtol=1e-2)
        and np.allclose(found, gradient("/CPU:0")[0], atol=1e-2)
    ):
        sys.exit(f"a convolution's gradient on {device} is wrong")
    print(f"TensorFlow {tf.__version__}: a convolution's gradient is right on {device}")
