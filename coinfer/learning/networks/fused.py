"""Many LeNets as one network: grouped convolutions and batched matrix products."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.learning.networks.lenet import centre, pool


class _Stacked(nn.Module):
    """One layer of every estimator."""

    def __init__(self, estimators: Sequence[nn.Module], name: str) -> None:
        super().__init__()
        weights = [estimator.get_parameter(f"{name}.weight").detach() for estimator in estimators]
        biases = [estimator.get_parameter(f"{name}.bias").detach() for estimator in estimators]
        if weights[0].ndim == 4:
            weight = torch.cat(weights).contiguous(memory_format=torch.channels_last)
            bias = torch.cat(biases)
        else:
            weight, bias = torch.stack(weights), torch.stack(biases)[:, :, None]
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(bias)

    def convolve(self, features: Tensor, groups: int) -> Tensor:
        if groups == 1 or not torch.onnx.is_in_onnx_export():
            return pool(functional.conv2d(features, self.weight, self.bias, groups=groups))
        # ONNX Runtime's fast kernels take no groups of six channels, but do take each alone.
        outputs, inputs = len(self.weight) // groups, int(self.weight.shape[1])
        parts = features.split(inputs, 1), self.weight.split(outputs), self.bias.split(outputs)
        return torch.cat([pool(functional.conv2d(*part)) for part in zip(*parts, strict=True)], 1)

    def multiply(self, features: Tensor) -> Tensor:
        """[estimators, inputs, images] to [estimators, outputs, images]."""
        return torch.bmm(self.weight, features) + self.bias


class FusedLeNets(nn.Module):
    """Starts from the estimators' weights. No value passes from one estimator to another."""

    def __init__(self, estimators: Sequence[nn.Module]) -> None:
        super().__init__()
        self.estimators = len(estimators)
        self.conv1 = _Stacked(estimators, "conv1")
        self.conv2 = _Stacked(estimators, "conv2")
        self.linear1 = _Stacked(estimators, "linear1")
        self.linear2 = _Stacked(estimators, "linear2")
        self.linear3 = _Stacked(estimators, "linear3")

    def forward(self, images: Tensor) -> Tensor:
        """Logits, [images, labels, estimators].

        `images` has 3 channels that every estimator sees, or 3 for each estimator in turn.
        """
        features = self.conv1.convolve(centre(images), int(images.shape[1]) // 3)
        features = self.conv2.convolve(features, self.estimators)
        features = features.reshape(-1, self.estimators, self.linear1.weight.shape[2])
        features = self.linear1.multiply(features.permute(1, 2, 0)).relu()
        features = self.linear2.multiply(features).relu()
        return self.linear3.multiply(features).permute(2, 1, 0)

    def write_to(self, estimators: Sequence[nn.Module]) -> None:
        for name, stacked in self.named_parameters():
            parts = stacked.detach().chunk(self.estimators)
            for estimator, part in zip(estimators, parts, strict=True):
                parameter = estimator.get_parameter(name).detach()
                parameter.copy_(part.reshape(parameter.shape))
