"""Differentially private SGD (Abadi and others, 2016), by Opacus.

Opacus clips each image's gradient and finds the noise. The batches and the noise itself come from
the system's secure source, as torch's generator can be predicted from its seed or its output.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from opacus.accountants.utils import get_noise_multiplier
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPTensorFastGradientClipping
from torch import Tensor, nn

from coinfer.core.arrays import Integers
from coinfer.learning.classifier import one_class_warnings, to_images
from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes.settings import PlainSettings
from coinfer.privacy import noise

EPOCHS = 20
_LEAST_STEPS = 100
_LARGEST_BATCH = 1024
_CLIP = 1.0
_STEP_NOISE = 0.004
"""The deviation by which one step's noise moves a weight. It decides the learning rate."""
_HIGHEST_RATE = 2.0
_COUNTS_SHARE = 0.05
"""Of ε and of δ."""
_LEAST_IMAGES_TIMES_EPSILON = 2000
# Opacus's own orders take seconds, and stop short of those that a small ε needs.
_ORDERS = [1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, *(round(4 * 1.25**power) for power in range(33))]

Losses = Callable[[Tensor, Tensor], Tensor]
"""From a network's output and the targets to each image's loss, [images]."""


@dataclass(frozen=True)
class Schedule:
    """The plan of a fit, from the noisy counts, as the true number of images is private too."""

    counts: Integers
    batch: int
    """Images in a batch, on average."""
    sample_rate: float
    steps: int
    noise: float
    """The deviation of the noise on a step's sum of clipped gradients."""
    warnings: tuple[str, ...]

    def trained(self, stages: Sequence[nn.Module], **declares: object) -> Trained:
        said = (*one_class_warnings(self.counts), *self.warnings)
        return Trained(stages, said, declares={"counts": self.counts.tolist(), **declares})


def schedule_for(job: Job[PlainSettings]) -> Schedule:
    settings = job.settings
    assert settings.epsilon
    epsilon, delta, cap = settings.epsilon, settings.delta, settings.group_cap or 1
    sigma = cap * noise.deviation(_COUNTS_SHARE * epsilon, _COUNTS_SHARE * delta)
    weights = noise.group_weights(settings.weighed(job.groups), len(job.train))
    exact = np.bincount(job.train.targets, weights, len(job.train.labels)).astype(np.float64)
    counts = noise.noisy_counts(exact, job.held, sigma)
    images = int(counts.sum())
    batch = min(_LARGEST_BATCH, math.ceil(images / 5))
    steps = math.ceil((settings.epochs or EPOCHS) * images / batch)
    steps = steps if settings.epochs else max(steps, _LEAST_STEPS)
    with warnings.catch_warnings(action="ignore"):
        multiplier = get_noise_multiplier(
            target_epsilon=(1 - _COUNTS_SHARE) * epsilon,
            target_delta=(1 - _COUNTS_SHARE) * delta,
            sample_rate=batch / images,
            steps=steps,
            epsilon_tolerance=epsilon / 200,
            alphas=[order for order in _ORDERS if order < 32 + 64 / epsilon],
        )
    said = settings.too_small(images, _LEAST_IMAGES_TIMES_EPSILON * cap / epsilon, job.groups)
    return Schedule(counts, batch, batch / images, steps, multiplier * cap * _CLIP, said)


def draw_batch(job: Job[PlainSettings], sample_rate: float) -> Integers:
    """The rows of one step. Each unit, an image or a group, is drawn by itself.

    A group with no cap gives one of its images, chosen anew at each step. So it moves the step no
    more than one image does, and over many steps its images share that weight.
    """
    units = np.arange(len(job.train)) if job.groups is None else job.groups
    drawn = noise.uniform(int(units.max()) + 1) < sample_rate
    rows = np.flatnonzero(drawn[units])
    if job.settings.weighed(job.groups) is None:
        return rows
    rows = rows[np.argsort(noise.uniform(len(rows)))]
    return rows[np.unique(units[rows], return_index=True)[1]]


def fit(network: nn.Module, losses: Losses, job: Job[PlainSettings], schedule: Schedule) -> None:
    """Train in place, and report the job's progress after every step."""
    device, parameters = next(network.parameters()).device, list(network.parameters())
    pixels, targets = torch.as_tensor(job.train.pixels), torch.as_tensor(job.train.targets)
    clipped = GradSampleModuleFastGradientClipping(
        network, loss_reduction="sum", max_grad_norm=_CLIP
    )
    rate = min(_STEP_NOISE / schedule.noise, _HIGHEST_RATE / schedule.batch)
    optimiser = DPOptimizerFastGradientClipping(
        torch.optim.SGD(parameters, rate),
        noise_multiplier=0,
        max_grad_norm=_CLIP,
        expected_batch_size=schedule.batch,
        loss_reduction="sum",
    )

    def add_noise(_: object) -> None:
        for parameter in parameters:
            assert parameter.grad is not None
            noisy = noise.add_noise(parameter.grad.cpu().numpy(), schedule.noise)
            parameter.grad.copy_(torch.from_numpy(noisy))

    optimiser.attach_step_hook(add_noise)
    for step in range(1, schedule.steps + 1):
        rows = torch.as_tensor(draw_batch(job, schedule.sample_rate))
        # Opacus reads a convolution's input by strides that hold only for this layout.
        images = to_images(pixels[rows].to(device)).contiguous()
        network.train()
        optimiser.zero_grad()
        with warnings.catch_warnings(action="ignore"):
            each = losses(clipped(images), targets[rows].to(device))
            DPTensorFastGradientClipping(clipped, optimiser, each, "sum").backward()
        optimiser.step()
        job.progress(step / schedule.steps)
    clipped.to_standard_module()
