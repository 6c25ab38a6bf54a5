"""Small grey parts, good or scratched, that `patch_encoder` tells apart."""

import numpy as np
from PIL import Image

SIZE = (56, 32)
"""Width and height. `patch_encoder` cuts such a part into two tiles."""


def part(seed, scratched=False, size=SIZE):
    """Its pixels [height, width, 3], and the mask of its scratch [height, width]."""
    random, (width, height) = np.random.default_rng([seed, scratched]), size
    grey = random.uniform(130, 150) + random.normal(0, 8, (height, width))
    mask = np.zeros((height, width), bool)
    if scratched:
        thick, long = min(size) // 5, min(size) // 2
        top, left = random.integers(height - thick), random.integers(width - long)
        mask[top : top + thick, left : left + long] = True
        grey[mask] -= random.uniform(80, 110)
    return np.repeat(grey.clip(0, 255).astype(np.uint8)[..., None], 3, 2), mask


def write_parts(folder, good=12, bad=0, seed=0, masks=False):
    """The folders `good` and `bad`, and with `masks` anomalib's `mask`. Seeds share no part."""
    for name, count in (("good", good), ("bad", bad)):
        for number in range(count):
            pixels, mask = part(seed * 10_000 + number, name == "bad")
            pictures = {name: pixels} | ({"mask": mask} if masks and name == "bad" else {})
            for place, picture in pictures.items():
                (folder / place).mkdir(parents=True, exist_ok=True)
                Image.fromarray(picture).save(folder / place / f"{name}-{number:03}.png")
    return folder
