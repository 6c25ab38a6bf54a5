"""LeNet-5 (LeCun et al.), with ReLU and max pooling."""

from torch import Tensor, nn
from torch.nn import functional


def centre(images: Tensor) -> Tensor:
    """From [0, 1] to about zero mean and unit deviation, as photographs go."""
    return (images - 0.5) * 4


def pool(features: Tensor) -> Tensor:
    # Pooling first gives the same result as ReLU first, on a quarter of the values.
    return functional.max_pool2d(features, 2).relu()


class LeNet(nn.Module):
    def __init__(self, outputs: int, input_size: int) -> None:
        super().__init__()
        side = ((input_size - 4) // 2 - 4) // 2
        self.conv1 = nn.Conv2d(3, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.linear1 = nn.Linear(16 * side * side, 120)
        self.linear2 = nn.Linear(120, 84)
        self.linear3 = nn.Linear(84, outputs)

    def forward(self, images: Tensor) -> Tensor:
        features = pool(self.conv2(pool(self.conv1(centre(images))))).flatten(1)
        logits: Tensor = self.linear3(self.linear2(self.linear1(features).relu()).relu())
        return logits
