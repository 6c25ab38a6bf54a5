"""Making an encoder folder from an ONNX file that gives features, tokens or a feature map."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from coinfer.core.arrays import Floats, Pixels
from coinfer.core.spec import USUAL_TILE, Tiling
from coinfer.core.storage import publish_folder
from coinfer.datasets.source import Source
from coinfer.errors import InvalidInput
from coinfer.models import tuning
from coinfer.models.encoder import Encoder, pool
from coinfer.models.encoder_folder import (
    FLOAT_GRAPH,
    INT8_GRAPH,
    MAX_WIDTH,
    REFERENCE,
    EncoderFolder,
    EncoderManifest,
    read_encoder,
    seal_encoder,
)
from coinfer.models.graphs import open_graph
from coinfer.models.patch_codes import add_codes
from coinfer.models.wrapping import Scaling, add_pixel_input, input_layout, load_onnx

log = logging.getLogger(__name__)

REFERENCE_IMAGES = 10, 500
"""The least that make a mean, and the most that are kept."""
_SAMPLES = 8
_LEAST_COSINE_EXACT = 0.9999
_LEAST_COSINE_INT8 = 0.98


@dataclass(frozen=True)
class Example:
    """Pictures, and what the model that a graph was exported from gives for them."""

    pixels: Pixels
    output: Floats


def encoder_from_onnx(
    graph: Path,
    folder: Path,
    name: str,
    scaling: Scaling,
    input_size: int | None = None,
    reference: Source | None = None,
    int8: bool = True,
    progress: Callable[[float, str], None] = lambda done, note: None,
    example: Example | None = None,
    patches: bool = False,
) -> EncoderFolder:
    """Each step of tuning is kept only if the features stay as they were.

    For an encoder of `patches`, `input_size` is the resolution.
    """
    model = load_onnx(graph)
    images = model.graph.input[0]
    layout = input_layout(images, _tile_side(images, input_size) if patches else input_size)
    add_pixel_input(model.graph, layout, scaling)
    samples = tuning.sample_images(_SAMPLES, layout.size)
    plain = _checked_features(name, model, samples)
    if example and not _agree(_features(model, example.pixels), pool(example.output)):
        raise InvalidInput(
            f"the export of {name} gives other features for a photograph than the model after its "
            "own processor; choose another model, or give an ONNX file with its preprocessing in it"
        )
    tiling = None
    if patches:
        tiling = Tiling(max(input_size or 0, layout.size), add_codes(name, model, samples[0]))
        plain = _features(model, samples)
    manifest = EncoderManifest(
        name=name,
        input_size=layout.size,
        width=plain.shape[1],
        tiling=tiling,
        batches=_takes_batches(model, samples[:2], plain[:2]),
    )
    with publish_folder(folder) as staged:
        progress(0.3, "tuning")
        probes = samples[: 2 if manifest.batches else 1]
        for step in (tuning.fold_constants, tuning.fuse_attention, tuning.fold_scales):
            model = _tried(step, model, probes, samples, plain, _LEAST_COSINE_EXACT) or model
        onnx.save(model, staged / FLOAT_GRAPH)
        progress(0.6, "eight bits")
        if int8 and (
            small := _tried(tuning.quantise, model, samples, samples, plain, _LEAST_COSINE_INT8)
        ):
            onnx.save(small, staged / INT8_GRAPH)
        seal_encoder(staged, manifest)
        if reference:
            features = Encoder(staged).encode(
                _reference_pixels(reference, layout.size),
                lambda done: progress(0.7 + 0.3 * done, "reference images"),
            )
            np.save(staged / REFERENCE, features)
            seal_encoder(staged, manifest)
    return read_encoder(folder)


def _tile_side(images: onnx.ValueInfoProto, resolution: int | None) -> int | None:
    """None for a graph that states its own."""
    if any(side.dim_value for side in images.type.tensor_type.shape.dim[2:3]):
        return None
    return min(resolution or USUAL_TILE, USUAL_TILE)


def reproduces(encoder: EncoderFolder, example: Example) -> bool:
    """Whether its graph in floats does."""
    features = _features(onnx.load(encoder.file(FLOAT_GRAPH)), example.pixels)
    return _agree(features, pool(example.output))


def _agree(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and bool((one * other).sum(1).min() >= _LEAST_COSINE_EXACT)


def _features(model: onnx.ModelProto, images: Pixels) -> Floats:
    session = open_graph(model.SerializeToString())
    return np.vstack([pool(session.run(None, {"pixels": image[None]})[0]) for image in images])


def _checked_features(name: str, model: onnx.ModelProto, samples: Pixels) -> Floats:
    try:
        # In one session, as each new one may start from the same seed.
        features, again = np.array_split(_features(model, np.vstack([samples, samples])), 2)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InvalidInput(
            f"{name} does not run on one image of {samples.shape[1]} pixels "
            f"({str(error)[:200]}); export it with a batch of 1, or a dynamic one"
        ) from error
    if len(features) != len(samples) or not 2 <= features.shape[1] <= MAX_WIDTH:
        raise InvalidInput(
            f"{name} gives {features.size // len(samples)} features for an image; export it with "
            f"a first output of 2 to {MAX_WIDTH} features, tokens, or a feature map"
        )
    if not np.allclose(features, again, rtol=0, atol=1e-6):
        raise InvalidInput(
            f"{name} gives an image other features at each call; export it with no dropout or "
            "random masking, or choose another model"
        )
    if np.allclose(features, features[0], atol=1e-6):
        raise InvalidInput(f"{name} gives all images the same features; check --mean and --std")
    return features


def _takes_batches(model: onnx.ModelProto, images: Pixels, singly: Floats) -> bool:
    try:
        (output,) = open_graph(model.SerializeToString()).run(None, {"pixels": images})
    except Exception:  # Exporters fix the batch at their example's unless told otherwise.
        return False
    return len(output) == len(images) and np.allclose(pool(output), singly, atol=1e-4)


def _tried(
    step: Callable[[onnx.ModelProto, Pixels], onnx.ModelProto | None],
    model: onnx.ModelProto,
    probes: Pixels,
    samples: Pixels,
    plain: Floats,
    least_cosine: float,
) -> onnx.ModelProto | None:
    """What a step makes of a copy of the model, unless that changes the features."""
    try:
        tuned = step(onnx.ModelProto.FromString(model.SerializeToString()), probes)
        if tuned is None or (_features(tuned, samples) * plain).sum(1).mean() >= least_cosine:
            return tuned
    except Exception as error:  # A foreign graph may only look like the pattern of a step.
        log.debug("%s: %s", step.__name__, error)
    log.info("left out the tuning step %s, which does not suit this model", step.__name__)
    return None


def _reference_pixels(source: Source, size: int) -> Pixels:
    least, most = REFERENCE_IMAGES
    chosen = np.random.default_rng(0).permutation(len(source.targets("train")))[:most]
    pixels = source.load("train", size, chosen).pixels
    if len(pixels) < least:
        raise InvalidInput(
            f"--reference has {len(pixels)} readable images; give at least {least}, and better 50"
        )
    return pixels
