"""How to read `--data`. The options travel inside its value, as in `scans?label_column=dx`.

So one string opens the same data again, in a child process or from a model's manifest.
"""

from contextlib import suppress
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from coinfer.core.kinds import ANOMALY, SINGLE_LABEL, KindName
from coinfer.core.settings import Settings

NO_COLUMN = "none"


class DataOptions(Settings):
    kind: KindName = SINGLE_LABEL
    """Whether an image has one class, has any number of findings, or is a part that may be odd.
    A task that is asked or joined says this itself."""
    normal: str | None = None
    """The class that needs no attention, such as `good`."""
    file_column: str | None = None
    """The column of --data that names each image. By default it is found by its name."""
    label_column: str | None = None
    """The column that gives the class or lists the findings, or several findings' columns with
    commas between them. `none` goes by class folders alone."""
    split_column: str | None = None
    """The column that says train, val or test, or `none`."""
    site_column: str | None = None
    """The column that gives the site, or `none`."""
    group_column: str | None = None
    """The column of a group, such as the patient, that no hold-out divides. `none` also ignores
    DICOM's patient id."""
    image_folder: str | None = None
    """Where a sheet's images are, if not in or below the sheet's folder."""
    several_labels: Literal["skip", "keep"] | None = None
    """For a row with several labels: `skip` it, or `keep` them together as one class."""
    class_from_name: bool = False
    """Take each image's class from its file name, as in pitted_surface_12.jpg."""

    def given(self) -> dict[str, object]:
        """Only good parts are read by their class, so no other data depends on `normal`."""
        unused = set() if self.kind == ANOMALY else {"normal"}
        return self.model_dump(exclude_defaults=True, exclude=unused)


def split_spec(spec: str) -> tuple[str, DataOptions]:
    """The place and the options. Any other question mark belongs to the path."""
    place, mark, query = spec.rpartition("?")
    with suppress(ValueError):  # Pydantic's errors are among these.
        if mark and (pairs := parse_qsl(query, strict_parsing=True)):
            return place, DataOptions.model_validate(dict(pairs))
    return spec, DataOptions()


def join_spec(spec: str, options: DataOptions) -> str:
    """`spec` with these options. Those that it has already stay."""
    place, own = split_spec(spec)
    pairs = sorted((options.given() | own.given()).items())
    return f"{place}?{urlencode(pairs, safe='/')}" if pairs else place
