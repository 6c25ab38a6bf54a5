"""Multi-label images for `colour_encoder`: a finding is present where its channel is bright."""

import csv

import numpy as np

from coinfer.images.decoding import encode_png

FINDINGS = ("blue", "green", "red")
_CHANNELS = {"red": 0, "green": 1, "blue": 2}


def picture(*findings, random=None):
    colour = np.full(3, 60.0)
    colour[[_CHANNELS[name] for name in findings]] = 190
    noise = random.normal(0, 12, 3) + random.normal(0, 3, (8, 8, 3)) if random else 0
    return encode_png((np.zeros((8, 8, 3)) + colour + noise).clip(0, 255).astype(np.uint8))


def findings_sheet(folder, patients, seed=0, looked_for=FINDINGS, each=2):
    """A folder of images with `labels.csv`, which has a column of 0 and 1 for some findings."""
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    with (folder / "labels.csv").open("w", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow(["file", "patient", *looked_for])
        for number in range(patients * each):
            own = [name for name in FINDINGS if random.random() < 0.25]
            (folder / f"{number}.png").write_bytes(picture(*own, random=random))
            marks = [int(name in own) for name in looked_for]
            sheet.writerow([f"{number}.png", f"patient-{seed}-{number // each}", *marks])
    return folder
