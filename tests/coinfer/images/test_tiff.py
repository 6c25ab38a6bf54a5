import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import decode, frame_count, frames, open_image, to_pixels, upright_rgb
from tests.scans import assert_decodes_or_is_refused, behind_one_page, metamorph, saved, stack, tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RAMP = np.arange(256).reshape(16, 16)
COLOURS = np.stack([RAMP, RAMP.T, 255 - RAMP], -1)
PLANES = COLOURS.transpose(2, 0, 1)


def written(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def deep(values, bits=16):
    return (values / 255 * (2**bits - 1)).round().astype("u2")


def behind_a_thumbnail():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(np.zeros((2, 2, 3), "u1"), subfiletype=1, subifds=1, metadata=None)
        file.write(COLOURS.astype("u1"), metadata=None)
    return buffer.getvalue()


GREY = {"photometric": "minisblack"}
CASES = {
    "planar, 16 bits": (written(deep(PLANES), photometric="rgb", planarconfig=2), COLOURS),
    "planar, 8 bits": (written(PLANES.astype("u1"), photometric="rgb", planarconfig=2), COLOURS),
    "tiles, deflate": (written(deep(COLOURS), tile=(16, 16), compression="zlib"), COLOURS),
    "float colour": (written((COLOURS / 255).astype("f4"), photometric="rgb"), COLOURS),
    "three grey samples": (written(deep(COLOURS), planarconfig=1, **GREY), COLOURS),
    "OME channels": (written(deep(PLANES), ome=True, metadata={"axes": "CYX"}, **GREY), COLOURS),
    "ImageJ channels": (written(deep(PLANES), imagej=True, metadata={"axes": "CYX"}), COLOURS),
    "shaped channels": (written(PLANES.astype("u1"), metadata={"axes": "CYX"}, **GREY), COLOURS),
    "behind a thumbnail": (behind_a_thumbnail(), COLOURS),
    "LZW": (saved(deep(RAMP), "TIFF", compression="tiff_lzw", tiffinfo={317: 2}), RAMP),
    "PackBits": (saved(deep(RAMP), "TIFF", compression="packbits"), RAMP),
    "float predictor": (
        saved((RAMP / 255).astype("f4"), "TIFF", compression="tiff_lzw", tiffinfo={317: 3}),
        RAMP,
    ),
}
CASES |= {f"packed {n}": (tiff(deep(RAMP, n), bits=n), RAMP) for n in (10, 12, 14)}
CASES |= {f"colour, {n} in 16": (written(deep(COLOURS, n)), COLOURS) for n in (10, 12, 14, 16)}


@pytest.mark.parametrize("case", CASES)
def test_a_file_shows_the_picture_that_it_holds(case):
    data, expected = CASES[case]
    assert np.abs(decode(data, 16) - np.atleast_3d(expected)).max() <= 1
    assert frame_count(open_image(data)) == 1


FILM = np.random.default_rng(0).integers(0, 256, (6, 16, 16, 3), "u1")
SLICES = FILM[..., 0]


def shown(data, indices=None):
    return np.stack([to_pixels(frame, 16) for frame in frames(open_image(data), indices)])


def by_pillow(film, **options):
    others = [*map(Image.fromarray, film[1:])]
    return saved(film[0], "TIFF", save_all=True, append_images=others, **options)


def with_extras(film, **marks):
    """Each page with a mask and two levels, which only `marks` tell as such."""
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        for page in film:
            file.write(page, metadata=None)
            file.write(np.ones((16, 16), bool), subfiletype=4, photometric="mask", metadata=None)
            for step in (2, 3):
                file.write(page[::step, ::step], metadata=None, **marks)
    return buffer.getvalue()


def in_order(axes, **options):
    """The film as two times of three slices, with a page for each channel."""
    values = deep(FILM).reshape(2, 3, 16, 16, 3).transpose([*map("TZYXC".index, axes)])
    return written(values, metadata={"axes": axes}, **options)


STACKS = {
    "colour": (stack(FILM), FILM),
    "deep": (stack(deep(SLICES)), SLICES),
    "mixed depths": (stack([FILM[0], deep(FILM[1]), FILM[2]]), FILM[:3]),
    "LZW": (by_pillow(FILM, compression="tiff_lzw"), FILM),
    "fax": (by_pillow(SLICES > 99, compression="group4"), 255 * (SLICES > 99)),
    "BigTIFF": (written(FILM, bigtiff=True, byteorder=">", photometric="rgb"), FILM),
    "turned": (by_pillow(FILM, tiffinfo={274: 8}), np.rot90(FILM, 1, (1, 2))),
    "deep, turned": (by_pillow(deep(SLICES), tiffinfo={274: 8}), np.rot90(SLICES, 1, (1, 2))),
    "marked levels": (with_extras(FILM, subfiletype=1), FILM),
    "unmarked levels": (with_extras(FILM), FILM),
    "a volume in one page": (written(SLICES, volumetric=True, tile=(2, 16, 16), **GREY), SLICES),
    "ImageJ channels": (in_order("TZCYX", imagej=True), FILM),
    "ImageJ channels, one page": (in_order("TZCYX", imagej=True, truncate=True), FILM),
    "OME in colour": (written(FILM, ome=True, photometric="rgb"), FILM),
}
STACKS |= {f"{name}, one page": (data, SLICES) for name, data in behind_one_page(SLICES).items()}
for axes in ("TZCYX", "TCZYX", "CTZYX"):
    STACKS[f"OME {axes}"] = in_order(axes, ome=True, **GREY), FILM
    STACKS[f"shaped {axes}"] = in_order(axes, **GREY), FILM


@pytest.mark.parametrize("case", STACKS)
def test_every_frame_of_a_stack_counts(case):
    data, expected = STACKS[case]
    expected = expected.reshape(len(expected), 16, 16, -1)
    assert frame_count(open_image(data)) == len(expected)
    assert (shown(data) == expected).all()
    assert (shown(data, [2, 1]) == expected[[2, 1]]).all()
    assert (decode(data, 16) == expected[0]).all()


def test_a_stack_of_jpeg_pages_looks_as_its_pages_do_alone():
    alone = [decode(saved(page, "TIFF", compression="jpeg"), 16) for page in FILM]
    assert (shown(by_pillow(FILM, compression="jpeg")) == alone).all()


@pytest.mark.parametrize("film", [FILM[:, :8], deep(SLICES[:, :8])])
def test_a_turned_stack_states_its_upright_size(film):
    image = open_image(by_pillow(film, tiffinfo={274: 6}))
    assert {image.size, *(upright_rgb(frame).size for frame in frames(image))} == {(8, 16)}


@pytest.mark.parametrize("page", [FILM[0], deep(FILM[0])])
def test_a_pyramid_and_a_slice_that_keeps_its_stacks_description_are_one_frame(page):
    described = "ImageJ=1.54\nimages=9\nslices=9\n", '{"shape": [9, 16, 16, 3]}'
    for data in with_extras([page]), *(stack([page], description=text) for text in described):
        assert (shown(data) == FILM[:1]).all()


@pytest.mark.parametrize("depth", ["u1", "u2"])
@pytest.mark.parametrize(
    ("layout", "extra"), [({}, (120, 160, 3)), ({"tile": (64, 64)}, (300, 280, 3))]
)
def test_a_cameras_thumbnail_and_a_slides_label_are_no_frames(depth, layout, extra):
    picture = FILM[0].repeat(24, 0).repeat(36, 1).astype(depth)
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(picture, metadata=None, **layout)
        file.write(np.zeros(extra, "u1"), metadata=None)
    assert np.array_equal(shown(buffer.getvalue()), shown(stack([picture])))


def test_slices_behind_one_page_that_cannot_be_had_are_not_left_out():
    for data in behind_one_page(SLICES).values():
        with pytest.raises(BadImage, match="cut short"):
            shown(data[:-300])
    with pytest.raises(BadImage, match="a page for each"):
        open_image(metamorph(SLICES, compression="zlib"))


def test_pages_of_other_sizes_are_refused_and_not_left_out():
    for other in FILM[1, :12, :12], FILM[1, :4, :8], np.tile(FILM[1], (2, 2, 1)):
        with pytest.raises(BadImage, match="pages differ in size"):
            open_image(data := stack([FILM[0], other]))
        assert (np.asarray(upright_rgb(Image.open(io.BytesIO(data)))) == FILM[0]).all()


@pytest.mark.parametrize("case", ["colour", "LZW", "BigTIFF", "OME CTZYX", "ImageJ channels"])
@pytest.mark.parametrize("share", [0.3, 0.5, 0.7])
def test_a_stack_that_is_cut_short_is_not_answered_by_what_is_left(case, share):
    data = STACKS[case][0]
    with pytest.raises(BadImage, match="damaged"):
        shown(data[: int(share * len(data))])


@pytest.mark.parametrize(("count", "error"), [(2001, TooLarge), (9000, BadImage)])
def test_too_many_pages_are_refused_by_the_header(count, error):
    with pytest.raises(error, match=rf"{count:,} \w+ is over the limit of 2,000"):
        frame_count(open_image(written(np.zeros((count, 2, 2), "u1"), **GREY)))


@pytest.mark.parametrize(("channels", "axes"), [(2, "YXC"), (3, "YXC"), (5, "YXC"), (5, "YXS")])
def test_rows_that_are_stored_as_pages_are_not_taken_for_channels(channels, axes):
    data = written(np.zeros((32, 48, channels), "u1"), metadata={"axes": axes}, **GREY)
    with pytest.raises(BadImage, match="axes CYX"):
        open_image(data)


def test_a_raw_file_is_refused_and_not_answered_from_its_thumbnail():
    version = [(50706, "B", 4, (1, 4, 0, 0), True)]
    with pytest.raises(BadImage, match="RAW"):
        open_image(written(np.zeros((2, 2, 3), "u1"), subfiletype=1, extratags=version))


@pytest.mark.parametrize("case", ["planar, 16 bits", "OME channels", "tiles, deflate"])
def test_a_file_that_is_cut_short_is_refused(case):
    data = CASES[case][0]
    with pytest.raises(BadImage):
        decode(data[: len(data) // 3], 16)


@given(st.sampled_from(sorted(CASES)), st.integers(4, 400), st.binary(min_size=1, max_size=4))
def test_a_corrupt_file_decodes_or_is_refused(case, place, noise):
    assert_decodes_or_is_refused(CASES[case][0], place, noise)


@given(st.sampled_from(sorted(STACKS)), st.integers(4, 2000), st.binary(min_size=1, max_size=4))
def test_a_corrupt_stack_decodes_or_is_refused(case, place, noise):
    assert_decodes_or_is_refused(STACKS[case][0], place, noise)
