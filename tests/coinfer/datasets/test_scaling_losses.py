import pytest

from coinfer.core.spec import EncoderSpec, Tiling
from coinfer.datasets.scaling_losses import Sized, scaling_losses

WHOLE = EncoderSpec("", "", 140, 768)
TILED = EncoderSpec("", "", 224, 256, Tiling(resolution=256, grid=16))


@pytest.mark.parametrize(
    ("size", "sight", "expected"),
    [
        ((500, 1250), 140, ["squeezed to the 140×140"]),
        ((1250, 500), WHOLE, ["squeezed to the 140×140"]),
        ((1250, 500), 32, ["squeezed", "shrink over 10 times to the 32×32"]),
        ((4032, 3024), 140, ["raise --input-size"]),
        ((4032, 3024), WHOLE, ["an encoder of a larger input size"]),
        ((1600, 1200), 140, []),
        ((1280, 720), 140, []),
        ((224, 226), 32, []),
        ((20, 100), 140, []),
        ((500, 1250), TILED, []),
        ((1024, 1024), TILED, ["256 pixels on the short side"]),
        ((256, 20_000), TILED, ["over 64 tiles"]),
    ],
)
def test_only_a_large_loss_is_named(size, sight, expected):
    warnings = scaling_losses([Sized("a.png", *size)], sight)
    assert len(warnings) == len(expected)
    for warning, part in zip(warnings, expected, strict=True):
        assert part in warning
        assert warning.startswith(f"1 of 1 images, such as 'a.png' ({size[0]}×{size[1]})")


def test_a_rare_panorama_counts_only_if_it_is_refused():
    images = [Sized("a", 400, 300)] * 99 + [Sized("b", 6000, 60)]
    assert not scaling_losses(images, 140)
    [warning] = scaling_losses(images, TILED)
    assert warning.startswith("1 of 100 images, such as 'b'")
