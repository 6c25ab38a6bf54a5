"""Seeded networks of ridge sites, and the recording of release 9d0e69e on them.

To record: put that release's packages on PYTHONPATH, and run this file with `python -P`.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import safetensors.numpy

from coinfer_lab.heads import RidgeHead, head_votes

RECORD = Path(__file__).parent / "samples" / "answers-9d0e69e.safetensors"
SEEDS = range(24)
_WIDTH = 16


def answers_of(seed, rules):
    """[rules, images, classes + 1]: the probabilities and the familiarity under each rule.

    Some sites are noisy, and in some networks one does not answer.
    """
    random = np.random.RandomState(seed)
    classes, sites = random.randint(2, 7), random.choice([1, 2, 3, 6])
    centres = random.normal(size=(classes, _WIDTH))

    def features(targets):
        rows = centres[targets] + random.normal(size=(len(targets), _WIDTH))
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    def head():
        held = random.choice(classes, random.randint(1, classes + 1), replace=False)
        targets = random.choice(held, random.choice([20, 200, 2000]))
        rows, one_hot = features(targets).astype(float), np.eye(classes)[targets]
        noise = random.choice([0, 0.2, 3]) if seed % 2 else 0
        upper = np.triu(random.normal(0, noise, (_WIDTH, _WIDTH)))
        gram = (rows.T @ rows + upper + np.triu(upper, 1).T).astype(np.float32)
        return RidgeHead(one_hot.sum(0), gram, rows.T @ one_hot, float(noise))

    heads, asked = [head() for _ in range(sites)], features(random.randint(classes, size=4))
    votes = head_votes(heads, SimpleNamespace(features=asked, labels=tuple("abcdef"[:classes])))
    if seed % 3 == 0 and sites > 1:
        votes = votes.of_clients(range(1, sites))
    results = [rules[name](votes) for name in ("auto", "average", "evidence", "blend")]
    return np.float32([np.column_stack([r.probabilities, r.familiarity]) for r in results])


if __name__ == "__main__":
    from coinfer.aggregation import RULES

    safetensors.numpy.save_file({str(seed): answers_of(seed, RULES) for seed in SEEDS}, RECORD)
