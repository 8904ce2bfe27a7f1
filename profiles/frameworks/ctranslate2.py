"""CTranslate2 computes only with a model, so a small one is made of random weights. Its GPU is called "cuda"."""

import os
import sys

WIDTH, WORDS = 32, ["<unk>", "<s>", "</s>", *"abcdefghijklm"]


def write_model(folder):
    import numpy as np
    from ctranslate2 import specs

    random = np.random.default_rng(0)

    def fill(linear, rows):
        linear.weight = (random.standard_normal((rows, WIDTH)) / WIDTH**0.5).astype(np.float32)

    def normalize(norm):
        norm.gamma, norm.beta = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)

    spec = specs.TransformerDecoderModelSpec.from_config(1, 2)
    decoder, layer = spec.decoder, spec.decoder.layer[0]
    fill(decoder.embeddings, len(WORDS))
    fill(decoder.projection, len(WORDS))
    fill(layer.self_attention.linear[0], 3 * WIDTH)
    for linear in (layer.self_attention.linear[1], layer.ffn.linear_0, layer.ffn.linear_1):
        fill(linear, WIDTH)
    for norm in (decoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        normalize(norm)
    spec.register_vocabulary(WORDS)
    spec.validate()
    spec.optimize()
    os.mkdir(folder)
    spec.save(folder)


def check(on_gpu):
    import ctranslate2
    import numpy as np

    if on_gpu and not ctranslate2.get_cuda_device_count():
        sys.exit(f"CTranslate2 {ctranslate2.__version__} sees no GPU")
    write_model("model")
    device = "cuda" if on_gpu else "cpu"

    def scores(on):
        model = ctranslate2.Generator("model", device=on, compute_type="float32")
        return [model.score_batch([WORDS[1:]])[0].log_probs for _ in range(3)]  # some faults differ from run to run

    found = np.array(scores(device))
    if not ((found < 0).all() and np.allclose(found, scores("cpu"), atol=1e-2)):
        sys.exit(f"a transformer's scores on {device} are wrong")
    print(f"CTranslate2 {ctranslate2.__version__}: a transformer's scores are right on {device}")
