"""A report's verdict and advice in plain words."""

from coinfer.audit.verdicts import LEAST_TO_CLEAR
from coinfer.core.audits import ClassExposure, Findings

_CLEAR_CLASS_AUC = 0.6


def summarise(findings: Findings, subject: str) -> str:
    """The verdict in words. `subject` is what was judged, such as "This client's answers"."""
    images = min(findings.members, findings.non_members)
    if findings.verdict == "too little data":
        return (
            f"There is no verdict. Only {images} held-out images could be paired with training "
            f"images labelled alike, and with fewer than {LEAST_TO_CLEAR} a large leak can hide."
        )
    assert findings.strongest
    best = findings.attacks[findings.strongest]
    if findings.verdict == "no leak found":
        reach = max(result.auc_interval[1] for result in findings.attacks.values())
        return (
            f"{subject} did not tell training images from other images: none of "
            f"{len(findings.attacks)} attacks did better than chance explains. That is no proof of "
            f"safety: a leak up to AUC {reach:.2f}, or a stronger attack, may have been missed."
        )
    if best.auc_interval[0] <= 0.5 <= best.auc_interval[1]:
        return (
            f"{subject} give away a few training images. On most images the attack "
            f"'{findings.strongest}' does no better than guessing, but its surest guesses are "
            "right far more often than chance explains."
        )
    right = max(best.auc, 1 - best.auc)
    degree = "much" if right >= 0.75 else "something" if right >= 0.6 else "a little"
    return (
        f"{subject} give away {degree} about which images were trained on. Shown one training "
        f"image and one other labelled alike, the attack '{findings.strongest}' picks the training "
        f"image {right:.0%} of the time; guessing gets 50%."
    )


def advise(
    findings: Findings,
    network: Findings | None,
    exposure: ClassExposure | None,
    of_client: bool,
    is_ridge: bool,
    is_bank: bool = False,
) -> list[str]:
    leaking = {name for name, result in findings.attacks.items() if result.significant}
    advice = []
    if findings.verdict == "too little data":
        advice.append(
            f"Hold out at least {LEAST_TO_CLEAR} images: add images or raise the client's "
            "--hold-out, then audit again."
            + (" An audit of the whole network pools the images of all clients." * of_client)
        )
    # The operator works a ridge site's answers out from what it is given, so no defence helps.
    if leaking and is_ridge:
        advice.append(
            "The operator can learn this from the site's Gram matrix and answers. Unless you trust "
            "it, add noise: start the client with a number as --epsilon, or a lower one."
            if of_client
            else "Add noise: start the clients with a number as --epsilon, or a lower one."
        )
        leaking = set()
    if leaking and is_bank:
        advice.append(
            "No option hides this, as the recipe adds no noise. Keep only images in a bank whose "
            "use the operator may learn of."
        )
    if "label" in leaking:
        advice.append(
            "The label alone leaks, so no defence on the answers can close this. Train on more "
            "images or for fewer --epochs, so that training images are not answered better."
        )
    by_label = findings.attacks.get("label")
    # Under --label-only, every attack is the label's in another form.
    beyond_label = by_label and by_label.auc != findings.attacks["loss"].auc
    if leaking - {"label", "timing"} and beyond_label:
        advice.append(
            "Say less: start the client with --label-only, and audit again. --answer-top-k and "
            "--answer-decimals keep more of the answer, and hide less."
        )
    if leaking & {"exit", "timing"}:
        advice.append(
            "Training images leave by another exit, which the time of an answer can show under any "
            "defence. Use a recipe without early exits."
        )
    if leaking and network and network.verdict == "no leak found":
        advice.append(
            "No leak was found in the combined answer. Keep this client's own answers from "
            "outsiders: allow no votes at the gateway, and keep the client's port private."
        )
    combined = network if of_client else findings
    if combined and combined.verdict == "leaks":
        advice.append(
            "The combined answer leaks, so anyone who may query can learn this. Give the "
            "gateway's --api-key only to those whom every owner trusts."
        )
    if findings.verdict == "no leak found" and "rmia" not in findings.attacks and not is_bank:
        advice.append(
            "Run the stronger attacks, lira and rmia, which train reference models: "
            "audit the client again with --references 4."
        )
    if exposure and exposure.auc_interval[0] > _CLEAR_CLASS_AUC:
        advice.append(
            "Treat the list of this client's classes as public. Its answers give it away, and "
            "every user of the gateway can list its classes and counts."
        )
    return advice or ["Audit again whenever the model changes: see --audit-on-change."]
