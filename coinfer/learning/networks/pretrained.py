"""A frozen public network, from the Hugging Face hub or a local folder, as a source of features."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.core.arrays import Pixels
from coinfer.errors import InvalidInput
from coinfer.learning.classifier import to_images
from coinfer.learning.muon import fast_precision

_PIXELS_AT_ONCE = 32 * 98 * 98


class Pretrained(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, model: nn.Module, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.model = model.float().eval().requires_grad_(False)
        self.register_buffer("mean", torch.tensor(preprocessing["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(preprocessing["std"]).view(-1, 1, 1))
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        self.is_vit = type(model).__name__ in ("ViTModel", "DeiTModel")

    def forward(self, images: Tensor) -> Tensor:
        """`images: [images, 3, size, size]` in [0, 1] to [images, features] of length 1."""
        output = self.model(pixel_values=(images - self.mean) / self.deviation, **self.options)
        # ViT's checkpoints lack its pooler, which would be random, so take the class token.
        pooled = output.last_hidden_state[:, 0] if self.is_vit else output.pooler_output.flatten(1)
        pooled = pooled.float()
        # Features after a ReLU are all positive, so uncentred, any two images would look alike.
        return functional.normalize(pooled - pooled.mean(1, keepdim=True))

    @torch.no_grad()
    def features(
        self, pixels: Pixels, progress: Callable[[float], None] = lambda done: None
    ) -> Tensor:
        """`pixels: [images, size, size, 3]` to [images, features], in batches."""
        device = self.mean.device
        fast = fast_precision(device) == torch.bfloat16
        batches = torch.as_tensor(pixels).split(max(1, _PIXELS_AT_ONCE // pixels.shape[1] ** 2))
        parts = []
        with torch.autocast(device.type, torch.bfloat16, enabled=fast):
            for batch in batches:
                parts.append(self(to_images(batch.to(device))).cpu())
                progress(len(parts) / len(batches))
        return torch.cat(parts)


def load_pretrained(name: str, input_size: int) -> Pretrained:
    """Only safetensors weights are read, and none of a repository's own code is run."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, attn_implementation="eager"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        preprocessing = getattr(processor, "data_config", None)
        network = Pretrained(
            model, preprocessing or {"mean": processor.image_mean, "std": processor.image_std}
        )
    except Exception as error:  # The hub's, transformers' and timm's errors share no base class.
        raise InvalidInput(
            f"cannot load the backbone {name!r} ({_first_line(error)}); give --backbone an image "
            "model on the Hugging Face hub, or a folder with its config and safetensors files"
        ) from error
    try:
        network.features(np.zeros((1, input_size, input_size, 3), np.uint8))
    except Exception as error:
        raise InvalidInput(
            f"the backbone {name!r} gives no features for images of {input_size} pixels "
            f"({_first_line(error)}); set --input-size to the size that it was trained at"
        ) from error
    return network


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
