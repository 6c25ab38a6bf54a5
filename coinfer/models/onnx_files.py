"""Reading an ONNX file that was exported elsewhere, with the weights that lie beside it."""

from pathlib import Path

import onnx
import onnxruntime
from onnx import external_data_helper, parser, version_converter

from coinfer.errors import BadFormat, InvalidInput
from coinfer.models.graphs import open_graph

_MOST_BYTES = 2_000_000_000
"""A model folder holds its graph as one Protocol Buffer."""
_IR_VERSIONS = 7, 10
"""Later versions add only types of numbers, but an older ONNX Runtime refuses their files."""
_LEAST_OPSET = 13


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model with its weights in memory, in an opset that ONNX Runtime reads."""
    if not path.is_file():
        raise InvalidInput(f"there is no file {path}; check the path")
    _check_size(path, [path])
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        opset = next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
    except OSError:
        raise
    except Exception as error:  # Protobuf's and ONNX's errors share no base class.
        raise BadFormat(f"{path} is not a readable ONNX model; export it again") from error
    if opset > _LEAST_OPSET and not _is_supported(opset):
        known = range(min(opset, onnx.defs.onnx_opset_version()), 0, -1)
        newest = next(filter(_is_supported, known))
        raise InvalidInput(
            f"{path} uses opset {opset}, and ONNX Runtime {onnxruntime.__version__} reads up to "
            f"{newest}; export it with opset_version={newest} or less, or upgrade onnxruntime"
        )
    _load_weights(model, path)
    if opset < _LEAST_OPSET:
        try:
            model = version_converter.convert_version(model, _LEAST_OPSET)
        except Exception as error:
            raise InvalidInput(
                f"{path} uses opset {opset}, which is too old; export it with opset_version=17"
            ) from error
    model.ir_version = min(max(model.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[1])
    return model


def _is_supported(opset: int) -> bool:
    graph = "probe (float[1] x) => (float[1] y) { y = Identity(x) }"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {graph}')
    try:
        open_graph(model.SerializeToString())
    except Exception:  # ONNX Runtime's errors share no base class.
        return False
    return True


def _check_size(model: Path, files: list[Path]) -> None:
    if (size := sum(file.stat().st_size for file in files)) > _MOST_BYTES:
        raise InvalidInput(
            f"{model} has {size / 1e9:.2f} GB, over the limit of {_MOST_BYTES / 1e9:g} GB; "
            "export it in float16 or eight bits, or take a smaller model"
        )


def _load_weights(model: onnx.ModelProto, path: Path) -> None:
    """ONNX's own loader refuses links, and a Hugging Face cache holds nothing else."""
    tensors = list(filter(external_data_helper.uses_external_data, model.graph.initializer))
    try:
        places = list(map(external_data_helper.ExternalDataInfo, tensors))
        files = {place.location: _weights_file(path, place.location) for place in places}
        _check_size(path, [path, *files.values()])
        for tensor, place in zip(tensors, places, strict=True):
            with files[place.location].open("rb") as file:
                file.seek(place.offset or 0)
                tensor.raw_data = file.read(place.length)
            if len(tensor.raw_data) < (place.length or 0):
                raise BadFormat(
                    f"the weights {files[place.location]} are cut short; copy them again"
                )
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
        onnx.load_external_data_for_model(model, str(path.parent))
    except (ValueError, onnx.checker.ValidationError) as error:
        raise BadFormat(
            f"the weights of {path} cannot be read ({error}); export it again"
        ) from error


def _weights_file(model: Path, location: str) -> Path:
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise BadFormat(f"{model} names weights outside its folder, {location!r}; export it again")
    for folder in (model.parent, model.resolve().parent):
        if (folder / location).is_file():
            return folder / location
    raise InvalidInput(
        f"the weights of {model} are in {location!r}, which is missing; put it beside it"
    )
