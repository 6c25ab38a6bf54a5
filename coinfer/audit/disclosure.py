"""What leaves a site that serves a model, in words for its data-protection officer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from coinfer.audit.targets import has_bank, has_gram_matrix
from coinfer.learning.history import History
from coinfer.models.manifest import Manifest
from coinfer.privacy.defences import Defence
from coinfer.privacy.ledger import Spend
from coinfer.strategies.findings.head import FindingsHead

_OPERATOR = "The operator"
_WHITENINGS = (
    "Another site, if it shares findings with different sets of sites. It is sent each query under "
    "several whitenings, so after as many queries as there are features, and with no key of its "
    "own, it can work out how the sums of those sets relate. If it alone labels some finding, that "
    "gives it the others' sum, which among two sites is this one's matrix."
)


class Flow(NamedTuple):
    what: str
    seen_by: str
    is_covered: bool
    """By differential privacy."""


_BANK = (
    Flow(
        "For each patch of each query, the distance to the nearest patch in its bank, or its floor "
        "if that is more. Whoever holds an image can test it for being in the bank.",
        "The operator. Every user sees the least over all sites, which is often this site's own. "
        "Users who may see votes also get its largest distance.",
        False,
    ),
    Flow(
        "The features of the patches in its bank. It never sends them, but the distances of chosen "
        "queries give them away, whatever the floor.",
        "The operator. A user who sends features can do the same with all sites' banks as one.",
        False,
    ),
)


@dataclass(frozen=True)
class Disclosure:
    manifest: Manifest
    defence: Defence
    share_with: str
    allow_audits: bool
    state: Path

    @property
    def options(self) -> str:
        """Those of the client that this holds for, as they are typed."""
        privacy = self.manifest.privacy
        options = [
            f"--recipe {self.manifest.recipe}",
            f"--epsilon {privacy.epsilon:g}" if privacy else "--epsilon inf",
            self.defence.flags(),
            f"--share-with {self.share_with}",
            "--allow-audits" * self.allow_audits,
        ]
        return " ".join(filter(None, options))

    @property
    def has_findings(self) -> bool:
        return self.manifest.head == FindingsHead.kind

    @property
    def shares(self) -> bool:
        return has_gram_matrix(self.manifest) and self.share_with != "nobody"

    def flows(self) -> Iterator[Flow]:
        is_noisy, everyone = bool(self.manifest.privacy), "The operator and every user"
        has_findings, is_bank = self.has_findings, has_bank(self.manifest)
        names = "which findings it labels" if has_findings else "its classes' names"
        each = "finding" if has_findings else "class"
        yield Flow(f"The site's name, {names}, and when it trains", everyone, False)
        yield Flow("Its network address", _OPERATOR, False)
        counted = ", in all and with each finding" if has_findings else " of each class"
        images = (
            "good images that its bank was made from" if is_bank else f"training images{counted}"
        )
        yield Flow(f"The number of {images}", everyone, is_noisy)
        if not (is_noisy or has_findings or is_bank):
            yield Flow("Its accuracy on its held-out images", everyone, False)
        if is_bank:
            yield from _BANK
        else:
            yield Flow(
                "Its answer to each query, from enough of which its model can be imitated",
                "The operator, and users who may see votes. Every user sees the combined answer."
                + " For a finding that this site alone labels, that is its own." * has_findings,
                is_noisy,
            )
        if has_gram_matrix(self.manifest):
            yield Flow(
                "The Gram matrix of its training images' features",
                "The operator. A site that can also query can work out the sum of all sites'.",
                is_noisy,
            )
            if has_findings:
                yield Flow("Sums of Gram matrices that its own is a part of", _WHITENINGS, is_noisy)
            yield Flow(
                "The pooled head that it is a part of",
                "Any user, who can work it out from as many queries as there are features",
                is_noisy,
            )
            how = "which it hands over" if self.shares else "which its answers give away"
            yield Flow(f"The sum of those features for each {each}, {how}", _OPERATOR, is_noisy)
        if self.shares:
            analysts = ", and users with the role analyst" * (self.share_with == "users")
            directions = (
                "up to 16 leading directions. It has no mean, but the first direction is nearly "
                "that of all sites' mean."
                if has_findings
                else "all sites' mean and up to 16 leading directions"
            )
            yield Flow(
                f"A snapshot's pooled head, with {directions}",
                f"The operator and the snapshot's other sites{analysts}",
                is_noisy,
            )
            yield Flow(
                "Counts of how a snapshot scores its held-out images"
                + " and cases, by which an image can be tested for being among them"
                * (not is_noisy),
                _OPERATOR,
                is_noisy,
            )
            yield Flow(
                "The cuts and the report that come of all sites' counts",
                "Whoever gets the head. Every user sees the promoted snapshot's report.",
                is_noisy,
            )
        if self.allow_audits:
            yield Flow("The reports of audits like this one", "The operator and analysts", False)

    def spending(self) -> tuple[float, list[Spend]] | None:
        """The ε of all fits on a private model's images, and the ledger's entries for those."""
        if not (known := self.manifest.privacy and History.of_model(self.manifest, self.state)):
            return None
        history, images = known
        ledger = history.ledger(images)
        spends = [*ledger.spends(), *replace(ledger, purpose="validation").spends()]
        return history.spent(self.manifest, images), spends
