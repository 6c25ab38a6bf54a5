"""Seeded cohorts and their answers as plain data, and the recording of release 587638b on them.

To record: put that release's packages on PYTHONPATH, and run this file with `python -P`.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy

RECORD = Path(__file__).parent / "samples" / "answers-587638b.safetensors"
SEEDS = range(60)
FITTED_SEEDS = (1, 8, 22)
_RECIPES = [
    ["turns"],
    ["plain", "ensemble"],
    ["backbone"],
    ["turns", "plain", "backbone", "wrapped", "early-exit"],
    ["turns", "backbone"],
]


def clients_of(seed, images=2):
    """(name, labels, counts, recipe, answer) of each client. An absent one's answer is None."""
    random, noise = np.random.RandomState(seed), np.random.RandomState(seed + 1000)
    classes, size = random.randint(2, 9), random.choice([1, 2, 3, 4, 6, 12])
    disjoint, equal, absences = seed % 3 == 0, seed % 4 == 2, seed % 7 > 3
    clients = []
    for row in range(size):
        labels = [f"class {number}" for number in random.permutation(classes)]
        counts = np.full(classes, 300) if equal else random.choice([2, 30, 400, 3000], classes)
        held = random.randint(1, classes + 1) if random.rand() < 0.75 else 1
        counts[held:] = 0
        listed = classes if random.rand() < 0.4 else held
        if disjoint:
            labels = [f"{label} of group {row % 3}" for label in labels]
        recipe = str(random.choice(_RECIPES[seed % 5]))
        evidence = (-8 * noise.rand(images, listed) ** 2).astype(np.float32)
        odds = np.exp(evidence)
        answer = (
            odds / odds.sum(1, keepdims=True),
            noise.rand(images).round(1).astype(np.float32),
            evidence if recipe in ("turns", "backbone") else None,
        )
        absent = absences and row and random.rand() < 0.4
        declared = f"c{row}", tuple(labels[:listed]), tuple(counts[:listed].tolist()), recipe
        clients.append((*declared, None if absent else answer))
    return clients


def _record():
    from coinfer.answers import Answer
    from coinfer_aggregator.rules import RULES
    from coinfer_aggregator.rules.familiarity import familiarity
    from coinfer_aggregator.rules.votes import Roster, Voter

    from coinfer_aggregator import fitting

    def lined_up(clients):
        voters = tuple(Voter(*client[:3], recipe=client[3]) for client in clients)
        return voters, tuple(client[4] and Answer(*client[4]) for client in clients)

    arrays = {}
    for seed in SEEDS:
        voters, answers = lined_up(clients_of(seed))
        votes, rules = Roster(voters).votes(answers), dict(RULES)
        if seed in FITTED_SEEDS:
            truths = tuple(votes.labels[row % len(votes.labels)] for row in range(20))
            _, examples = lined_up(clients_of(seed, 20))
            fitted = fitting.fit_examples(fitting.Examples(voters, examples, truths))
            arrays[f"{seed} rule"] = np.frombuffer(fitting.to_bytes(fitted), np.uint8)
            rules["learned"] = fitted.rule
        if not votes.gives_evidence.any():
            del rules["evidence"]
        results = [rule(votes) for rule in rules.values()]
        used = " ".join(f"{name}={r.rule}" for name, r in zip(rules, results, strict=True))
        arrays[f"{seed} used"] = np.frombuffer(used.encode(), np.uint8)
        arrays[f"{seed} results"] = np.float32(
            [np.column_stack([r.probabilities, r.weights.T, familiarity(votes)]) for r in results]
        )
    safetensors.numpy.save_file(arrays, RECORD)


if __name__ == "__main__":
    _record()
