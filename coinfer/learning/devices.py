"""Where a model trains, and how many train there at once. Importing this needs no torch."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal

import psutil

from coinfer.core.lifecycle import cores
from coinfer.errors import InvalidInput

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

Device = Literal["auto", "cpu", "cuda"]

_BYTES_FOR_A_TRAINER = 2 * 10**9
# An estimate: CUDA's context and libraries, and a batch of 128 at 600 bytes for each pixel.
_GPU_BYTES_FOR_A_TRAINER = 1.5e9
_GPU_BYTES_FOR_A_PIXEL = 128 * 600


def default_trainers() -> int:
    return max(1, min(cores(), psutil.virtual_memory().total // _BYTES_FOR_A_TRAINER))


def has_kernels(capability: tuple[int, int], architectures: Sequence[str]) -> bool:
    """Whether a build for `architectures`, such as `sm_80` and `compute_90`, runs on a card."""
    for kind, major, minor, only in re.findall(r"(\w+)_(\d+)(\d)(a?)", " ".join(architectures)):
        built = int(major), int(minor)
        # A binary serves the later cards of its generation, and PTX every later card.
        serves_later = not only and (kind == "compute" or built[0] == capability[0])
        if built == capability or (built < capability and serves_later):
            return True
    return False


@cache
def choose_device(wanted: Device = "auto") -> "torch.device":
    import torch

    if wanted == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if wanted == "auto":
            return torch.device("cpu")
        raise InvalidInput(
            f"--device cuda: torch {torch.__version__} finds no GPU; "
            "install a driver and a CUDA build of torch, or use --device cpu"
        )
    card = torch.cuda.get_device_properties(0)
    if torch.version.hip or has_kernels((card.major, card.minor), torch.cuda.get_arch_list()):
        return torch.device("cuda")
    cause = (
        f"torch {torch.__version__} has no kernels for {card.name} (sm_{card.major}{card.minor})"
    )
    if wanted == "cuda":
        raise InvalidInput(f"--device cuda: {cause}; install a build that has, or use --device cpu")
    log.warning("training on the CPU, as %s; install a build that has", cause)
    return torch.device("cpu")


def gpu_turns(wanted: Device, input_size: int) -> list[str]:
    """A lock's name for each trainer that fits the chosen GPU at once, and none on the CPU."""
    import torch

    if choose_device(wanted).type != "cuda":
        return []
    card = torch.cuda.get_device_properties(0)
    each = _GPU_BYTES_FOR_A_TRAINER + _GPU_BYTES_FOR_A_PIXEL * input_size**2
    return [f"gpu-{card.uuid}-{turn}" for turn in range(max(1, int(card.total_memory // each)))]
