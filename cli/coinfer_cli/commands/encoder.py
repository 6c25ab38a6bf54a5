from pathlib import Path
from typing import Annotated

import typer

from coinfer.core.kinds import ANOMALY, SINGLE_LABEL, KindName
from coinfer.core.spec import MAX_RESOLUTION
from coinfer.core.text import printable
from coinfer.learning.encoders import make_encoder
from coinfer.learning.unseen import open_unseen
from coinfer.models.encoder_folder import DEFAULT_ENCODER, INT8_GRAPH
from coinfer_cli.commands.wrap import parse_scaling
from coinfer_cli.terminal import print_json, progress


def command(
    out: Annotated[Path, typer.Option(help="The encoder folder to make.")],
    model: Annotated[
        str, typer.Argument(help="A name on the Hugging Face hub, a local folder or an ONNX file.")
    ] = DEFAULT_ENCODER,
    kind: Annotated[
        KindName, typer.Option(help="Of the task. For `anomaly`, it encodes the patches of tiles.")
    ] = SINGLE_LABEL,
    input_size: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_RESOLUTION,
            help="Side of the square that it sees, in pixels. For `anomaly`, what an image's short "
            "side is scaled to.",
        ),
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(help="Public images of the network's kind, on which features are centred."),
    ] = None,
    mean: Annotated[
        str | None,
        typer.Option(help="For an ONNX file: subtracted from pixels in [0, 1]; one, or R,G,B."),
    ] = None,
    std: Annotated[
        str | None, typer.Option(help="What they are then divided by, likewise.")
    ] = None,
    int8: Annotated[bool, typer.Option(help="Run a transformer in eight bits on a CPU.")] = True,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Make the encoder folder that `coinfer aggregator --encoder` offers to its network."""
    scaling = parse_scaling(mean or "0", std or "1") if mean or std else None
    images = open_unseen(reference, "--reference") if reference else None
    with progress("Making the encoder") as update:
        encoder = make_encoder(
            model, out, input_size, scaling, images, int8, update, patches=kind == ANOMALY
        )
    manifest = encoder.manifest
    if json:
        print_json(
            {"digest": encoder.digest, **manifest.model_dump(mode="json", exclude_none=True)}
        )
        return
    bits = "in eight bits" if INT8_GRAPH in manifest.files else "in floats"
    does, option = f"{manifest.input_size} pixels to {manifest.width} features", ""
    if manifest.tiling:
        does = (
            f"a short side of {manifest.tiling.resolution} pixels, "
            f"in tiles of {manifest.input_size} pixels and {manifest.width:,} bytes"
        )
        option = " --kind anomaly"
    print(f"{manifest.name}: {does}, {bits}.")
    print(f"Digest: {encoder.digest}")
    print(f"Offer it with: coinfer aggregator{option} --encoder {printable(str(out))}")
