"""ONNX Runtime lists a provider whose library cannot load, and then runs the model on the CPU."""

import importlib.util
import sys

PROVIDERS = ("MIGraphXExecutionProvider", "ROCMExecutionProvider")


def gpu_session(ort, model, providers):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if importlib.util.find_spec("onnxruntime_ep_migraphx"):
        import onnxruntime_ep_migraphx as plugin

        for name, path in zip(plugin.get_ep_names(), plugin.get_library_paths()):  # noqa: B905
            ort.register_execution_provider_library(name, path)
        devices = [device for device in ort.get_ep_devices() if device.ep_name in providers]
        if not devices:
            sys.exit("ONNX Runtime's MIGraphX plugin sees no GPU")
        options.add_provider_for_devices(devices[:1], {})
        return ort.InferenceSession(model, options, enable_fallback=False)
    listed = [name for name in providers if name in ort.get_available_providers()]
    if not listed:
        sys.exit(f"ONNX Runtime has no GPU provider, only {', '.join(ort.get_available_providers())}")
    return ort.InferenceSession(model, options, providers=listed[:1], enable_fallback=False)


def check(on_gpu, providers=PROVIDERS):
    import numpy as np
    import onnxruntime as ort
    from onnxruntime.datasets import get_example

    model = get_example("sigmoid.onnx")
    session = (
        gpu_session(ort, model, providers)
        if on_gpu
        else ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    )
    provider = session.get_providers()[0]
    if on_gpu and provider not in providers:
        sys.exit(f"ONNX Runtime has fallen back to {provider}")
    x = np.random.default_rng(0).standard_normal((3, 4, 5)).astype(np.float32)
    if not np.allclose(session.run(None, {"x": x})[0], 1 / (1 + np.exp(-x)), atol=1e-3):
        sys.exit(f"a sigmoid with {provider} is wrong")
    print(f"ONNX Runtime {ort.__version__}: a sigmoid is right with {provider}")
