"""Making an encoder folder from a name on the Hugging Face hub, a local folder or an ONNX file."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from coinfer.core.spec import MAX_INPUT_SIZE
from coinfer.datasets.source import Source
from coinfer.errors import InvalidInput
from coinfer.models.encoder_folder import EncoderFolder, read_encoder
from coinfer.models.encoder_making import encoder_from_onnx, reproduces
from coinfer.models.wrapping import Scaling


def make_encoder(
    model: str,
    folder: Path,
    input_size: int | None = None,
    scaling: Scaling | None = None,
    reference: Source | None = None,
    int8: bool = True,
    progress: Callable[[float, str], None] = lambda done, note: None,
    patches: bool = False,
) -> EncoderFolder:
    """An ONNX file needs no torch. `scaling` is for such a file; other models state their own.

    For an encoder of `patches`, `input_size` is the resolution.
    """
    if patches and reference:
        raise InvalidInput("an encoder for --kind anomaly has no use for --reference; drop it")
    if not patches and (input_size or 0) > MAX_INPUT_SIZE:
        raise InvalidInput(f"--input-size is at most {MAX_INPUT_SIZE}, except for --kind anomaly")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} exists already; choose another folder, or remove it")
    path = Path(model).expanduser()
    # The name goes to every site, so it holds no path of this machine.
    name = path.resolve().name if path.exists() else model
    if path.is_file() or path.suffix.lower() == ".onnx":
        return encoder_from_onnx(
            path,
            folder,
            name,
            scaling or Scaling(),
            input_size,
            reference,
            int8,
            progress,
            patches=patches,
        )
    if scaling:
        raise InvalidInput(f"{model} states its own scaling; leave out --mean and --std")
    from coinfer.learning.networks.hub import export_pretrained

    with tempfile.TemporaryDirectory() as scratch:
        graph = Path(scratch, "exported.onnx")
        progress(0, "exporting")
        source = str(path) if path.exists() else model
        scaling, example = export_pretrained(source, graph, input_size, patches)
        return encoder_from_onnx(
            graph, folder, name, scaling, input_size, reference, int8, progress, example, patches
        )


def gives_last_layer(folder: Path, model: str) -> bool:
    """Whether a stored encoder is sound, and gives the features of its model's last layer."""
    try:
        encoder = read_encoder(folder)
        encoder.verify(encoder.manifest.files)
    except InvalidInput:
        return False
    if Path(model).expanduser().is_file():
        return True
    from coinfer.learning.networks.hub import last_layer

    return reproduces(encoder, last_layer(model, encoder.manifest.input_size))
