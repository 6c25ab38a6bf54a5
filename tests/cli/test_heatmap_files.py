import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from coinfer.errors import InvalidInput
from coinfer.images.heatmaps import with_heatmap
from coinfer.sdk.results import Prediction
from coinfer_cli.heatmap_files import HeatmapFolder

ANSWER = Prediction("good", 1, {}, 1, "nearest", 1, 1, [], heatmap=[[0.0, 0], [0, 0], [0, 1]])


def jpeg(tone=128, **tags):
    Image.new("RGB", (90, 60), (tone,) * 3).save(file := io.BytesIO(), "JPEG", **tags)
    return file.getvalue()


@pytest.mark.parametrize("ground", ["black", "white", "gray", "orange", "yellow"])
def test_a_calm_map_hardly_shows_and_a_hot_one_shows_without_colour(ground):
    picture, heat = Image.new("RGB", (80, 80), ground), np.full((8, 8), 0.25)

    def lightened(heat):
        drawn = with_heatmap(picture, heat).convert("L")
        return abs(np.asarray(drawn).astype(int) - picture.convert("L").getpixel((0, 0))).max()

    assert lightened(0 * heat) == 0
    assert lightened(heat) <= 10
    heat[3:5, 3:5] = 0.7
    assert lightened(heat) > 120


@pytest.mark.parametrize("side", [8, 28, 32, 200])
def test_the_outline_hides_little_of_a_small_picture(side):
    heat = np.zeros((6, 6))
    heat[2:4, 2:4] = 1
    drawn = np.asarray(with_heatmap(Image.new("RGB", (side, side), "gray"), heat))
    assert len(drawn) % side == 0
    assert 0 < np.isin(drawn, (0, 255)).all(2).mean() < 0.02


def test_the_file_is_upright_and_has_no_tag_of_the_original(tmp_path):
    tags = Image.Exif()
    tags[0x0112], tags[0x013B] = 6, "Ada Ng"
    content = jpeg(exif=tags, comment="Ada Ng")
    path = HeatmapFolder(tmp_path, [], ["a.jpg"]).write("a.jpg", content, ANSWER)
    with Image.open(path) as drawn:
        assert (drawn.size, drawn.info) == ((180, 270), {})
        assert drawn.getpixel((0, 0)) == (128, 128, 128) != drawn.getpixel((179, 269))
    assert b"Ada" not in path.read_bytes()


def test_names_stay_in_the_folder_and_replace_nothing(tmp_path):
    names = ["a/x.jpg", "a/x.png", "a_x.jpg", "b/../b/x.jpg", "é" * 300, "..\\\n.png", "y.png"]
    (folder := tmp_path / "maps").mkdir()
    (folder / "b_x.heatmap.png").write_bytes(b"an input")
    (folder / "y.heatmap.png").symlink_to(tmp_path / "outside")
    maps = HeatmapFolder(folder, [], names)
    paths = [maps.write(name, jpeg(30 * n), ANSWER) for n, name in enumerate(names)]
    stems = [path.name.removesuffix(".heatmap.png") for path in paths]
    assert stems == ["a_x", "a_x-2", "a_x-3", "b_x-2", "é" * 100, "_", "y-2"]
    assert [*tmp_path.iterdir()] == [folder]
    assert (folder / "b_x.heatmap.png").read_bytes() == b"an input"
    assert maps.write(names[1], jpeg(30), ANSWER) == paths[1]
    assert maps.write("y.png", jpeg(), replace(ANSWER, frame=0)).name == "y_frame_1.heatmap.png"


def test_a_folder_among_the_images_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="outside"):
        HeatmapFolder(tmp_path / "maps", [tmp_path], ["a.png"])
