"""A public image model, from the Hugging Face hub or a local folder, as an ONNX file."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from coinfer.errors import InvalidInput
from coinfer.models.wrapping import Scaling

_DINOV2_SIZE = 140
_USUAL_SIZE = 224


class _LastLayer(nn.Module):
    """Tokens or a feature map, which the encoder's runtime pools."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model).float().requires_grad_(False)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.options)
        # Only the pooler knows where a map has its channels, and ViT's checkpoints lack theirs.
        pooled: Tensor = output.last_hidden_state
        return pooled if pooled.ndim == 3 else output.pooler_output.flatten(1)


def export_pretrained(name: str, graph: Path, input_size: int | None = None) -> Scaling:
    """Only safetensors weights are read, and none of a repository's own code is run."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, attn_implementation="eager"
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        timm = getattr(processor, "data_config", None)
        scaling = Scaling(
            *((timm["mean"], timm["std"]) if timm else (processor.image_mean, processor.image_std))
        )
    except Exception as error:  # The hub's, transformers' and timm's errors share no base class.
        raise InvalidInput(
            f"cannot load the model {name!r} ({_first_line(error)}); give an image model on the "
            "Hugging Face hub, a folder with its config and safetensors files, or an ONNX file"
        ) from error
    size = input_size or (timm["input_size"][-1] if timm else _own_size(model.config))
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _LastLayer(model).eval(),
                (torch.zeros(2, 3, size, size),),
                graph,
                input_names=["images"],
                dynamic_axes={"images": {0: "images"}},
                opset_version=18,
                dynamo=False,
            )
    except Exception as error:
        raise InvalidInput(
            f"the model {name!r} gives no features for images of {size} pixels "
            f"({_first_line(error)}); set --input-size to the size that it was trained at"
        ) from error
    return scaling


def _own_size(config: Any) -> int:
    config = getattr(config, "vision_config", config)
    if config.model_type.startswith("dinov2"):
        # Its own 518 pixels take 20 times as long.
        return _DINOV2_SIZE if config.patch_size == 14 else _USUAL_SIZE
    size = getattr(config, "image_size", None)
    return size if isinstance(size, int) else _USUAL_SIZE


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
