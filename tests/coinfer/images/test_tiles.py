import io

import numpy as np
import pytest
from PIL import Image

from coinfer.core.spec import EncoderSpec, Tiling
from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import encode_png, open_image, upright_rgb
from coinfer.images.lazy import ORIENTATION
from coinfer.images.tiles import MOST_TILES, stitched, tile_count, to_tiles, upright_size


def encoder(resolution=32):
    return EncoderSpec("a" * 64, "made up", 32, 64, Tiling(resolution, 8))


def brightness(tiles):
    return tiles.reshape(-1, 8, 4, 8, 4, 3).mean((2, 4, 5))


@pytest.mark.parametrize("seed", range(20))
def test_a_spot_anywhere_is_round_in_the_tiles_and_at_its_place_in_the_map(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(100, 400, 2).tolist()
    spec, side = encoder(int(random.choice([32, 48, 80]))), min(width, height) // 5
    top, left = random.integers(height - side), random.integers(width - side)
    pixels = np.zeros((height, width), np.uint8)
    pixels[top : top + side, left : left + side] = 255

    tiles = to_tiles(Image.fromarray(pixels), spec)
    whole = stitched(brightness(tiles), width, height, spec)

    assert len(tiles) == tile_count(width, height, spec) == tile_count(height, width, spec)
    assert whole.shape[1] == pytest.approx(
        whole.shape[0] * width / height, abs=0.5 + width / height
    )
    expected = Image.fromarray(pixels).resize(whole.shape[::-1], Image.Resampling.BOX)
    assert np.abs(whole - np.asarray(expected)).max() < 25


def test_a_small_image_is_not_blown_up_into_more_tiles():
    assert [tile_count(side, side, encoder(128)) for side in (1, 32, 64, 999)] == [1, 1, 4, 16]


def test_an_image_past_the_limit_is_refused_before_it_is_decoded():
    assert tile_count(32 * MOST_TILES, 32, encoder()) == MOST_TILES
    header = encode_png(np.zeros((1, 50_000), np.uint8))[:60]
    with pytest.raises(TooLarge, match="50,000 tiles, over the limit"):
        to_tiles(open_image(header), encoder())


def test_a_damaged_image_is_a_bad_image():
    noise = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
    with pytest.raises(BadImage, match="damaged"):
        to_tiles(open_image(encode_png(noise)[:200]), encoder())


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_the_upright_size_is_that_of_the_picture_as_shown(form, orientation):
    file, exif = io.BytesIO(), Image.Exif()
    exif[ORIENTATION] = orientation
    Image.new("RGB", (64, 32)).save(file, form, exif=exif)
    image = open_image(file.getvalue())
    shown = (32, 64) if orientation == 6 else (64, 32)

    assert upright_size(image) == shown
    assert upright_rgb(image).size == shown
    assert upright_size(image) == shown
