"""For trainers of diffusion models, after tiny_model: a UNet made on the spot, trained with the 8-bit optimizer."""


def trained_unet():
    import bitsandbytes
    import diffusers
    import torch

    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        cross_attention_dim=32,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    ).to(DEVICE)  # noqa: F821
    optimizer = bitsandbytes.optim.AdamW8bit(unet.parameters(), lr=0.0003)
    noise, prompt = torch.randn(1, 4, 8, 8, device=unet.device), torch.randn(1, 4, 32, device=unet.device)
    losses = []
    for _ in range(STEPS):  # noqa: F821
        loss = torch.nn.functional.mse_loss(unet(noise, 500, prompt).sample, noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return f"a tiny UNet: {judged(losses, unet.parameters())}"  # noqa: F821
