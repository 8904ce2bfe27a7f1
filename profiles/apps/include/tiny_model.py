"""For checks that train or sample: a one-layer Llama, made on the spot, and a verdict on its losses."""

import json
import math
import os
import sys

ON_GPU = os.environ["ROCMENV_DEVICE"] != "cpu"
DEVICE = "cuda" if ON_GPU else "cpu"
SENTENCE = "the quick brown fox jumps over a lazy dog"
STEPS = 6


def _keep_one_gpu():
    """Narrows the masks that are in force to the first GPU. Masks that disagree are fatal from ROCm 7.14 to 10.1."""
    upper = [name for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if name in os.environ]
    first = os.environ[upper[0]].split(",")[0] if upper else "0"
    if "ROCR_VISIBLE_DEVICES" in os.environ:
        # The other masks count among the GPUs that this one leaves. No mask is added, since ray would notice.
        left = os.environ["ROCR_VISIBLE_DEVICES"].split(",")
        if first.isdecimal() and int(first) < len(left):
            os.environ["ROCR_VISIBLE_DEVICES"], first = left[int(first)], "0"
    elif not upper:
        upper = ["HIP_VISIBLE_DEVICES"]
    if "GPU_DEVICE_ORDINAL" in os.environ:
        upper.append("GPU_DEVICE_ORDINAL")
    os.environ.update(dict.fromkeys(upper, first))


os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=os.path.abspath("hub"), WANDB_MODE="disabled", DO_NOT_TRACK="1")
# One process on one GPU: shown several, a trainer would try to copy a 4-bit model between them.
_keep_one_gpu()
for _set_by_a_launcher in ("WORLD_SIZE", "RANK", "LOCAL_RANK"):
    os.environ.pop(_set_by_a_launcher, None)


def write_model_and_data():
    """./model, and ./data.jsonl, whose every `text` is SENTENCE."""
    import tokenizers
    import torch
    import transformers

    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    words = [*special.values(), *SENTENCE.split(), *(f"word{n}" for n in range(51))]
    vocabulary = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, **special).save_pretrained("model")
    torch.manual_seed(0)
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(words), pad_token_id=0, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    with open("data.jsonl", "w") as data:
        data.write((json.dumps({"text": SENTENCE}) + "\n") * 64)


def logged_losses(log_history):
    return [float(step["loss"]) for step in log_history if "loss" in step]


def judged(losses, weights):
    """Ends the check unless STEPS losses are finite, above zero and falling. Returns them in words."""
    shown = ", ".join(f"{loss:.2f}" for loss in losses)
    if len(losses) != STEPS:
        sys.exit(f"training stopped after {len(losses)} steps")
    # A trainer logs a NaN loss as the mean of the earlier ones, which can be 0, so the weights are looked at too.
    if not all(map(math.isfinite, losses)) or not all(weight.isfinite().all() for weight in weights):
        sys.exit(f"the loss or the trained weights are not finite: {shown}")
    if min(losses) <= 0:
        sys.exit(f"the loss is zero, or a NaN that the trainer logs as zero: {shown}")
    if losses[-1] > 0.95 * losses[0]:
        sys.exit(f"the loss does not fall: {shown}")
    return f"loss {losses[0]:.2f} to {losses[-1]:.2f} in {STEPS} steps"


def judged_qlora(model, losses):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if trained[0].device.type != DEVICE:
        sys.exit(f"it trained on {trained[0].device}, not on {DEVICE}")
    if not any(type(layer).__name__ == "Linear4bit" for layer in model.modules()):
        sys.exit("the model was not loaded in 4 bits")
    return judged(losses, trained)
