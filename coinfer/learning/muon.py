"""Muon (Jordan et al., 2024) for the convolutions, and AdamW for every other weight.

Muon steps along the nearest orthogonal matrix to the momentum, so rare directions are learnt as
fast as common ones. `torch.optim` is not used: its Muon takes no convolutions, and its first
call imports the compiler, which takes as long as training a small client.
"""

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.99
_ADAM_SHARE = 0.2
_ADAM_DECAY = 0.05
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def fast_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def orthogonalise(matrix: Tensor) -> Tensor:
    """`matrix: [rows, columns]` with its singular values brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


class Muon:
    def __init__(self, network: nn.Module, precision: torch.dtype) -> None:
        self._precision = precision
        self._means = {weight: torch.zeros_like(weight) for weight in network.parameters()}
        self._squares = {w: torch.zeros_like(w) for w in network.parameters() if w.ndim != 4}
        self._steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        self._steps += 1
        for weight, mean in self._means.items():
            if weight.grad is None:
                continue
            mean.lerp_(weight.grad, 1 - _MOMENTUM)
            if weight in self._squares:
                self._adam(weight, weight.grad, rate * _ADAM_SHARE)
            else:
                self._muon(weight, weight.grad.lerp(mean, _MOMENTUM), rate)
            weight.grad = None

    def _adam(self, weight: nn.Parameter, gradient: Tensor, rate: float) -> None:
        square = self._squares[weight].lerp_(gradient.square(), 1 - _SQUARE_MOMENTUM)
        deviation = (square / (1 - _SQUARE_MOMENTUM**self._steps)).sqrt_().add_(1e-8)
        weight.mul_(1 - rate * _ADAM_DECAY)
        weight.addcdiv_(self._means[weight], deviation, value=-rate / (1 - _MOMENTUM**self._steps))

    def _muon(self, filters: Tensor, direction: Tensor, rate: float) -> None:
        direction = direction.permute(0, 2, 3, 1)
        update = orthogonalise(direction.flatten(1).to(self._precision)).reshape(direction.shape)
        # A fixed norm does the work of weight decay, and makes the rate an angle a step.
        filters.mul_(len(filters) ** 0.5 / filters.norm())
        filters.sub_(update.permute(0, 3, 1, 2), alpha=rate)
