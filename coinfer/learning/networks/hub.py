"""A public image model, from the Hugging Face hub or a local folder, as an ONNX file."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from sklearn.datasets import load_sample_image
from torch import Tensor, nn

from coinfer.core.arrays import Pixels
from coinfer.core.spec import MAX_INPUT_SIZE
from coinfer.errors import InvalidInput
from coinfer.images.decoding import resize
from coinfer.learning.networks import preprocessing
from coinfer.learning.networks.depths import deepened
from coinfer.learning.networks.patch_tokens import patch_tokens
from coinfer.models.encoder_making import Example
from coinfer.models.tuning import sample_images
from coinfer.models.wrapping import Scaling

_DINOV2_SIZE = 140
_USUAL_SIZE = 224
_USUAL_PATCH = 16
_TILE_GRID = 16
_SAMPLES = 32


class _LastLayer(nn.Module):
    """Tokens or a feature map, which the encoder's runtime pools."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model).float().requires_grad_(False)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        if model.config.model_type == "vit_mae":
            # As in pretraining, it would hide three patches in four, and shuffle the rest.
            self.model.embeddings.random_masking = lambda patches, noise: (patches, None, None)

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.options)
        # Only the pooler knows where a map has its channels, and ViT's checkpoints lack theirs.
        pooled: Tensor = output.last_hidden_state
        return pooled if pooled.ndim == 3 else output.pooler_output.flatten(1)


def export_pretrained(
    name: str, graph: Path, input_size: int | None, patches: bool = False
) -> tuple[Scaling, Example]:
    """Write the graph. Gives its scaling, and its output after the model's own processor.

    With `patches` the graph gives the tokens of a tile, for the resolution `input_size`.
    """
    model, processor, missing = load_pretrained(name)
    if patches:
        input_size = _tile_side(model.config, input_size)
    size = input_size or _USUAL_SIZE
    try:
        size = input_size or _own_size(model.config, processor)
        processor = preprocessing.without_geometry(processor)
        scaling = preprocessing.measure_scaling(processor, size)
        photograph = _photograph(size)
        pictures = [*photograph, *sample_images(_SAMPLES, size)]
        inputs = torch.cat([preprocessing.process(processor, picture) for picture in pictures])
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            shaped = patch_tokens if patches else deepened
            images, network = inputs[:1], shaped(_LastLayer(model).eval(), inputs[1:]).eval()
            output = network(images)
            torch.onnx.export(
                network,
                (images.repeat(2, 1, 1, 1),),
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
    if missing and output.isnan().any():
        raise InvalidInput(
            f"the model {name!r} lacks weights that its features need, such as {min(missing)}; "
            "give a whole checkpoint that matches its config.json"
        )
    return scaling, Example(photograph, output.numpy())


def last_layer(name: str, size: int) -> Example:
    """What the model's last layer gives after its own processor."""
    model, processor, _ = load_pretrained(name)
    photograph = _photograph(size)
    images = preprocessing.process(preprocessing.without_geometry(processor), photograph[0])
    with torch.no_grad():
        return Example(photograph, _LastLayer(model).eval()(images).numpy())


def _photograph(size: int) -> Pixels:
    return resize(load_sample_image("china.jpg")[None], size)


def load_pretrained(name: str) -> tuple[Any, Any, set[str]]:
    """The model, its processor, and the weights that its checkpoint lacks, which are left as NaN.

    Only safetensors weights are read, and none of a repository's own code is run.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading = transformers.AutoModel.from_pretrained(
            name,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="eager",
            output_loading_info=True,
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The hub's, transformers' and timm's errors share no base class.
        raise InvalidInput(
            f"cannot load the model {name!r} ({_first_line(error)}); give an image model on the "
            "Hugging Face hub, a folder with its config and safetensors files, or an ONNX file"
        ) from error
    missing = {key for key, _ in model.named_parameters() if key in loading["missing_keys"]}
    # transformers fills them at random, which would pass for a trained model.
    for key in missing:
        model.get_parameter(key).data.fill_(torch.nan)
    return model, processor, missing


def _tile_side(config: Any, resolution: int | None) -> int:
    """Whole patches, and no more than the resolution has."""
    patch = getattr(getattr(config, "vision_config", config), "patch_size", None)
    patch = patch if isinstance(patch, int) else _USUAL_PATCH
    most = min(_TILE_GRID * patch, resolution or MAX_INPUT_SIZE, MAX_INPUT_SIZE)
    return patch * max(2, most // patch)


def _own_size(config: Any, processor: Any) -> int:
    config = getattr(config, "vision_config", config)
    if config.model_type.startswith("dinov2"):
        # Its own 518 pixels take 20 times as long.
        return _DINOV2_SIZE if config.patch_size == 14 else _USUAL_SIZE
    sizes = preprocessing.output_side(processor), getattr(config, "image_size", None)
    return next((s for s in sizes if isinstance(s, int) and s <= MAX_INPUT_SIZE), _USUAL_SIZE)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
