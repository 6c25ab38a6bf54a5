"""An inspection as one HTML page, with no script and nothing to fetch."""

import base64
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import PurePath

import numpy as np

from coinfer.datasets.inspection import Inspection
from coinfer.datasets.source import SPLITS, Split
from coinfer.images.decoding import encode_png

_MOST_OF_A_CLASS, _MOST_COPIES = 24, 12
_MOST_PIXELS = 20_000_000
_STYLE = """
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem; }
body { overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 1.5rem 0 0.5rem; }
small { font-weight: normal; opacity: 0.75; }
div { display: grid; grid-template-columns: repeat(auto-fill, 7rem); gap: 0.5rem; }
figure { margin: 0; font-size: 0.75rem; line-height: 1.3; }
img { width: 100%; display: block; image-rendering: pixelated; outline: 1px solid #8886; }
"""


def contact_sheet(inspection: Inspection, size: int) -> str:
    """Images that are spread evenly over each class, and the copies that differ in label."""
    source = inspection.source
    most = min(_MOST_OF_A_CLASS, max(1, _MOST_PIXELS // (2 * len(source.labels) * size**2)))
    sections = []
    if contradictions := inspection.copies()["across classes"][:_MOST_COPIES]:
        figures = (
            figure
            for same in contradictions
            for seen in same[:4]
            for figure in _figures(inspection, seen.split, [seen.position], size).values()
        )
        sections.append(
            f"<h2>Copies across classes</h2><div>{''.join(map(''.join, figures))}</div>"
        )
    for split in SPLITS:
        targets, counts = source.targets(split), inspection.counts(split)
        classes = (np.flatnonzero(targets == target) for target in np.unique(targets))
        shown = [p for rows in classes for p in rows[:: -(-len(rows) // most)].tolist()]
        for label, of_class in sorted(_figures(inspection, split, shown, size, False).items()):
            note = f"<small>{split}, {len(of_class)} of {counts[label]}</small>"
            sections.append(f"<h2>{escape(label)} {note}</h2><div>{''.join(of_class)}</div>")
    warnings = "".join(f"<li>{escape(warning)}</li>" for warning in inspection.warnings())
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{escape(source.spec)}</title><style>{_STYLE}</style></head>
<body><main><h1>Images as the model sees them</h1>
<p>{escape(source.spec)}, at {size}×{size} pixels. Keep this page as private as they are.</p>
{warnings and f"<h2>Warnings</h2><ul>{warnings}</ul>"}
{"".join(sections)}</main></body></html>
"""


def _figures(
    inspection: Inspection, split: Split, positions: Iterable[int], size: int, labelled: bool = True
) -> dict[str, list[str]]:
    """By class."""
    source, figures = inspection.source, defaultdict(list)
    targets = source.targets(split)
    for image in source.decoded(split, size, np.fromiter(positions, np.int64)):
        if image.pixels is not None:
            label = source.labels[targets[image.position]]
            png = base64.b64encode(encode_png(image.pixels)).decode()
            caption = f"<b>{escape(label)}</b> " * labelled + escape(PurePath(image.name).name)
            figures[label].append(
                f'<figure title="{escape(image.name)}"><img alt="{escape(label)}" '
                f'src="data:image/png;base64,{png}"><figcaption>{caption}</figcaption></figure>'
            )
    return figures
