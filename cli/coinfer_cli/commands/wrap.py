import json
import os
from pathlib import Path
from typing import Annotated

import typer

from coinfer.core.declarations import check_model
from coinfer.core.labels import tidy_label
from coinfer.core.spec import ModelSpec
from coinfer.errors import InvalidInput
from coinfer.models.wrapping import Scaling, wrap


def command(
    classifier: Annotated[
        Path, typer.Argument(help="An ONNX file that gives logits or probabilities.")
    ],
    labels: Annotated[
        str,
        typer.Option(help="In output order: `cat,dog`, or a file of one a line or of a JSON list."),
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
) -> None:
    """Make a model folder from your own ONNX classifier, for `coinfer client --model`."""
    names = _read_labels(labels)
    numbers = _numbers("--counts", counts)
    if not all(number.is_integer() and 0 <= number < 2**32 for number in numbers):
        raise InvalidInput("--counts takes whole numbers of images")
    images = [int(number) for number in numbers] * (len(names) if len(numbers) == 1 else 1)
    check_model(ModelSpec(tuple(names), tuple(images), model_id="new"))
    scaling = Scaling(_numbers("--mean", mean), _numbers("--std", std))
    wrap(classifier, out, names, images, scaling, input_size)
    print(f"Its {len(names)} classes start with {', '.join(map(repr, names[:3]))}.")
    print(f"Serve it with: coinfer client --model {out} --aggregator HOST:PORT")


def _read_labels(value: str) -> list[str]:
    if "," in value and not os.path.isfile(value):  # noqa: PTH113 (Path raises on a long list)
        return [tidy_label(name) for name in value.split(",")]
    try:
        text = Path(value).read_text(encoding="utf-8-sig")
        names = json.loads(text) if text.lstrip().startswith("[") else text.strip().splitlines()
    except FileNotFoundError as error:
        raise InvalidInput(f"there is no file {value}; give one, or labels with commas") from error
    except ValueError as error:
        raise InvalidInput(f"{value} is not UTF-8 text or a JSON list; save it as one") from error
    if any(isinstance(name, list | dict) for name in names):
        raise InvalidInput(f"{value} is a nested list; give one name for each output")
    return [tidy_label(str(name)) for name in names]


def _numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InvalidInput(f"{flag} takes numbers with commas between, not {text!r}") from error
