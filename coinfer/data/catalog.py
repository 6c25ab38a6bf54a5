"""From the value of `--data` to a source."""

from pathlib import Path

from coinfer.data.cifar10 import Cifar10
from coinfer.data.digits import Digits
from coinfer.data.files import is_image, visible_files
from coinfer.data.folders import ClassFolders
from coinfer.data.parquet import ParquetFiles, holds_images
from coinfer.data.source import Source
from coinfer.errors import InvalidInput

DEFAULT_STATE = Path(".coinfer")
_EXPECTED = "give `digits`, `cifar10`, a folder of class folders, or a folder of Parquet files"


def open_source(spec: str, state: Path = DEFAULT_STATE) -> Source:
    """Open `digits`, `cifar10` or a folder. A download is kept in the state folder."""
    if spec == "digits":
        return Digits()
    if spec == "cifar10":
        return Cifar10(state / "data")
    folder = Path(spec).expanduser().resolve()
    if not spec or not folder.is_dir():
        raise InvalidInput(f"there is no data folder {spec!r}; {_EXPECTED}")
    files = visible_files(folder)
    parquet = [path for path in files if path.suffix.lower() == ".parquet"]
    # A table of metadata may lie beside class folders, and a cover picture beside Parquet files.
    if parquet and (not any(map(is_image, files)) or any(map(holds_images, parquet))):
        return ParquetFiles(folder, parquet)
    source = ClassFolders(folder)
    if not source.labels:
        raise InvalidInput(
            f"the data folder {spec!r} has no images in class folders; "
            "put them in one folder for each class, such as cat/1.jpg"
        )
    return source
