"""From the value of `--data` to a source."""

from pathlib import Path

from coinfer.data.cifar10 import Cifar10
from coinfer.data.digits import Digits
from coinfer.data.folders import ClassFolders, visible_files
from coinfer.data.parquet import ParquetFiles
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
    parquet = [path for path in visible_files(folder) if path.suffix.lower() == ".parquet"]
    source = ParquetFiles(folder, parquet) if parquet else ClassFolders(folder)
    if not parquet and not source.labels:
        raise InvalidInput(
            f"the data folder {spec!r} has no images in class folders; "
            "put them in one folder for each class, such as cat/1.jpg"
        )
    return source
