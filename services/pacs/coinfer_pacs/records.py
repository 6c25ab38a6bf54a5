"""What is remembered of a study, so that it gets one report however often it is sent."""

from collections.abc import Set
from uuid import UUID, uuid4, uuid5

from pydantic import BaseModel, Field

FORMAT_VERSION = 1


class Record(BaseModel):
    """Images are named by their keys, so once the report is sent it holds no tag and no result."""

    format_version: int = FORMAT_VERSION
    seed: UUID = Field(default_factory=uuid4)
    images: set[str] = set()
    """All that a report has counted, assessed or not."""
    reports: int = 0
    standing: dict[int, set[str]] = {}
    """The images that each report assessed, by its number, while no later one replaces it."""
    unsent: str | None = None
    """The newest report, in Base64, until the archive has it. A second try sends these bytes."""

    def uid(self, study_uid: str, number: int = 0) -> str:
        """Of a report, or of the reports' series for 0."""
        return f"2.25.{uuid5(self.seed, f'{study_uid} {number}').int}"

    def has_assessed(self, images: Set[str]) -> bool:
        """Whether one report covers all of these."""
        return any(images <= assessed for assessed in self.standing.values())

    def replaced_by(self, assessed: Set[str]) -> list[int]:
        """A report that saw less must not hide one that may have found something."""
        return [number for number, earlier in self.standing.items() if earlier <= assessed]

    def with_report(self, images: Set[str], assessed: Set[str]) -> "Record":
        replaced, number = self.replaced_by(assessed), self.reports + 1
        standing = {n: keys for n, keys in self.standing.items() if n not in replaced}
        return Record(
            seed=self.seed,
            images=self.images | images,
            reports=number,
            standing=standing | {number: set(assessed)},
        )
