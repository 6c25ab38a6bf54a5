"""Images that are not independent: copies, and those of one patient or other group."""

import hashlib
from collections import Counter

import numpy as np

from coinfer.core.arrays import Integers, Mask, ModelInput


def copies(pixels: ModelInput) -> Integers:
    """[images]; for each of `pixels: [images, size, size, 3]`, the first row that equals it."""
    firsts: dict[bytes, int] = {}
    digests = (hashlib.sha256(image.tobytes()).digest() for image in pixels)
    return np.array([firsts.setdefault(key, row) for row, key in enumerate(digests)], np.int64)


def group_ids(pixels: ModelInput, declared: Integers) -> Integers:
    """[images], from 0; equal for images that a chain of copies and `declared` groups links."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, firsts, places = np.unique(declared, return_index=True, return_inverse=True)
    pictures, own = copies(pixels), np.arange(len(pixels))
    pictures = np.where(_is_filler(pictures, places), own, pictures)
    rows, linked = np.tile(own, 2), np.append(pictures, firsts[places])
    links = coo_array((np.ones(len(rows)), (rows, linked)), shape=(len(pixels), len(pixels)))
    groups: Integers = connected_components(links, directed=False)[1]
    return groups


def _is_filler(pictures: Integers, groups: Integers) -> Mask:
    """[images]; whether three groups have it among others, as volumes have a black slice."""
    picture, group = np.unique([pictures, groups], axis=1)
    holders = np.bincount(picture, np.bincount(group)[group] > 2, len(pictures))
    is_filler: Mask = holders[pictures] >= 3
    return is_filler


def hold_out_whole(groups: Integers, targets: Integers, is_held_out: Mask, seed: int) -> Mask:
    """`is_held_out` with every group on one side, and about as many images. All are [images].

    A lone image stays where it is, and no class loses its last training image.
    """
    sizes = np.bincount(groups)
    grouped = sizes[groups] > 1
    wanted, is_held_out = int(is_held_out[grouped].sum()), is_held_out & ~grouped
    in_training = np.bincount(targets[~is_held_out], minlength=targets.max(initial=0) + 1)
    rows_of = np.split(np.argsort(groups, kind="stable"), np.cumsum(sizes)[:-1])
    for group in np.random.default_rng(seed).permutation(np.flatnonzero(sizes > 1)):
        labels, counts = np.unique(targets[rows_of[group]], return_counts=True)
        if sizes[group] <= 2 * wanted and (in_training[labels] > counts).all():
            is_held_out[rows_of[group]] = True
            in_training[labels] -= counts
            wanted -= int(sizes[group])
    return is_held_out


def counted_once(
    pixels: ModelInput, targets: Integers, groups: Integers | None = None, cap: int | None = None
) -> Integers:
    """The rows to train on, so that a picture counts once, and a group at most `cap` times.

    What is kept of one of `groups` depends on no other. Images of no group have the group -1.
    """
    digests = [hashlib.sha256(image.tobytes()).digest() for image in pixels]
    units = [-1] * len(pixels) if groups is None else groups.tolist()
    keys = zip(units, digests, targets.tolist(), strict=True)
    rows = {key: row for row, key in reversed(list(enumerate(keys)))}
    taken: Counter[int] = Counter()
    kept = []
    # In the order of their digests, so that a group's first files are not favoured.
    for key in sorted(rows):
        taken[key[0]] += 1
        if not cap or key[0] < 0 or taken[key[0]] <= cap:
            kept.append(rows[key])
    return np.sort(np.array(kept, np.int64))
