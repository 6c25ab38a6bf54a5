"""A frozen public network, and a head that is fitted in closed form on the client's images.

The head compares an image with each class's mean by their cosine, after shrinking the directions
in which images of one class differ among themselves. No part of it depends on which other classes
the client holds, so the evidence of different clients is on one scale.
"""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.core.answers import EVIDENCE_FLOOR
from coinfer.core.arrays import Integers
from coinfer.core.spec import Scale, undeclared_scale
from coinfer.data.source import digest_files
from coinfer.learning.job import Job, Trained
from coinfer.learning.networks.pretrained import load_pretrained
from coinfer.learning.recipes.settings import BackboneSettings
from coinfer.learning.recipes.turns import AllLabels

_RIDGE = 2.0
# These put an image of the client's own class near 0 and any other near -4, as `turns` does.
_SHARPNESS = 12.0
_TYPICAL_COSINE = 0.55


class Head(nn.Module):
    whitening: Tensor
    means: Tensor

    def __init__(self, features: Tensor, targets: Integers, labels: int) -> None:
        """Fit on `features: [images, features]` of length 1 and `targets: [images]`."""
        super().__init__()
        held, places = np.unique(targets, return_inverse=True)
        classes, features = torch.as_tensor(places), features.double()
        width = features.shape[1]
        sums = features.new_zeros(len(held), width).index_add_(0, classes, features)
        means = sums / classes.bincount()[:, None]
        residuals = features - means[classes]
        # A covariance from few images is mostly noise, so it then counts for less.
        covariance = residuals.T @ residuals / (len(features) + 50)
        covariance.diagonal().add_(_RIDGE / width)
        whitening = torch.linalg.cholesky(covariance).inverse().T
        self.register_buffer("whitening", whitening.float())
        self.register_buffer("means", functional.normalize(means @ whitening).float())
        self.all_labels = AllLabels(np.bincount(targets, minlength=labels), -math.inf)

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        cosines = functional.normalize(features @ self.whitening) @ self.means.T
        logits = _SHARPNESS * (cosines - _TYPICAL_COSINE)
        evidence = self.all_labels(logits.sigmoid().log())
        return {
            "probabilities": self.all_labels(logits).softmax(1),
            "confidence": evidence.amax(1).exp(),
            "evidence": evidence.clamp_min(EVIDENCE_FLOOR),
        }


def train(job: Job[BackboneSettings]) -> Trained:
    network = load_pretrained(job.settings.backbone, job.settings.size).to(job.device)
    features = network.features(job.train.pixels, job.progress)
    head = Head(features, job.train.targets, len(job.train.labels))
    declares = {"network": job.settings.backbone, "scale": scale_of(job.settings)}
    return Trained([nn.Sequential(network, head)], declares=declares)


def scale_of(settings: BackboneSettings) -> Scale:
    """Evidence compares between clients that run one network at one size."""
    network, usual = settings.backbone, undeclared_scale("backbone")
    if Path(network).is_dir():
        # Sites keep one network under different paths, and different ones under the same.
        weights = sorted(Path(network).glob("*.safetensors"))
        network = digest_files(("", path) for path in weights)[:16]
    elif (network, settings.size) == ("facebook/dinov2-small", 140):
        # What clients that declare no scale most likely run.
        return usual
    return Scale(f"{network[-80:]}@{settings.size}", usual.weight)
