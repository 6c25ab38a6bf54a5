import os
from pathlib import Path
from typing import Annotated

import typer

from coinfer.core.declarations import check_model
from coinfer.core.labels import tidy_label
from coinfer.core.spec import ModelSpec, Scale
from coinfer.errors import InvalidInput
from coinfer.models.label_files import read_labels
from coinfer.models.manifest import Manifest
from coinfer.models.outputs import Output
from coinfer.models.wrapping import UNKNOWN_SCALE, Scaling, wrap


def command(
    classifier: Annotated[
        Path, typer.Argument(help="An ONNX file that gives logits, probabilities or sigmoids.")
    ],
    labels: Annotated[
        str,
        typer.Option(help="In output order: `cat,dog`, or a file of lines, JSON or a config.json."),
    ],
    out: Annotated[Path, typer.Option(help="The model folder to make.")],
    counts: Annotated[
        str, typer.Option(help="Training images of each label, or one number for all of them.")
    ] = "100",
    mean: Annotated[
        str, typer.Option(help="Subtracted from pixels in [0, 1]: one number, or R,G,B.")
    ] = "0",
    std: Annotated[str, typer.Option(help="What they are then divided by, likewise.")] = "1",
    input_size: Annotated[
        int | None, typer.Option(min=1, help="If the model takes any size.")
    ] = None,
    output: Annotated[
        Output | None, typer.Option(help="What the model gives. By default it is found out.")
    ] = None,
    weight: Annotated[
        float, typer.Option(help="What a training image counts as; 1 for the default recipe's.")
    ] = UNKNOWN_SCALE.weight,
    scale: Annotated[
        str, typer.Option(help="A name shared by models whose scores compare as they come.")
    ] = "",
) -> None:
    """Make a model folder from your own ONNX classifier, for `coinfer client --model`."""
    names = _read_labels(labels)
    numbers = _numbers("--counts", counts)
    if not all(number.is_integer() and 0 <= number < 2**32 for number in numbers):
        raise InvalidInput("--counts takes whole numbers of images")
    images = [int(number) for number in numbers] * (len(names) if len(numbers) == 1 else 1)
    declared = Scale(scale, weight)
    check_model(ModelSpec(tuple(names), tuple(images), model_id="new", scale=declared))
    scaling = parse_scaling(mean, std)
    manifest = wrap(classifier, out, names, images, scaling, input_size, output, declared)
    print(f"Read its output as {_reading(manifest)}. If that is wrong, give --output.")
    if not manifest.settings["batches"]:
        print("It takes one image at a time.")
    print(f"Its {len(names)} classes start with {', '.join(map(repr, names[:3]))}.")
    print(f"Each training image counts as {weight:g}; for a strong model, raise --weight.")
    print(f"Serve it with: coinfer client --model {out} --aggregator HOST:PORT")


def _read_labels(value: str) -> list[str]:
    if os.path.isfile(value):  # noqa: PTH113 (Path raises on a long list)
        return read_labels(Path(value))
    if "," in value:
        return [tidy_label(name) for name in value.split(",")]
    raise InvalidInput(
        f"there is no file {value}; give one, or labels with commas. A single output takes two "
        "labels, as in other,cat"
    )


def _reading(manifest: Manifest) -> str:
    output, width = manifest.settings["output"], manifest.settings["outputs"]
    if width == 1:
        kind = "logit, to which a sigmoid is applied" if output == "logits" else "probability"
        return f"one {kind}: that of {manifest.labels[1]!r}. The rest is {manifest.labels[0]!r}"
    if output == "logits":
        return f"{width} logits, to which a softmax is applied"
    return f"{width} {'sigmoids' if output == 'sigmoid' else output}, only scaled to sum to 1"


def parse_scaling(mean: str, std: str) -> Scaling:
    return Scaling(_numbers("--mean", mean), _numbers("--std", std))


def _numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InvalidInput(f"{flag} takes numbers with commas between, not {text!r}") from error
