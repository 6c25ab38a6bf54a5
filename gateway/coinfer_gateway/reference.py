"""What `/docs` and the dashboard say about each rule."""

RULE_MEANINGS = {
    "auto": "The best rule that the answering clients allow.",
    "average": "Every client counts the same.",
    "confidence": "A client counts as far as it recognises the image.",
    "softmax": "Like confidence, with the differences softened.",
    "entropy": "A client counts as far as its answer is decisive.",
    "sum": "The parts of the ridge clients add up to one model of all their images.",
    "evidence": "A client is heard on each class as far as it knows that class.",
    "blend": "Each client ranks its own classes, and shared classes join the rankings.",
    "robust": "Like evidence, with a bound on what a lying client can do.",
    "learned": "A small network, fitted on labelled images, combines the answers.",
}

DESCRIPTION = "\n\n".join(
    [
        "`rule` chooses how answers are combined. `GET /v1/rules` says which can be used now.",
        *(f"- `{name}`: {meaning}" for name, meaning in RULE_MEANINGS.items()),
    ]
)
