import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coinfer.audit.settings import AuditSettings
from coinfer.core.audits import Audit, Findings, Report
from coinfer.core.storage import write_file
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.core.text import printable
from coinfer.datasets.catalog import DEFAULT_STATE
from coinfer.errors import InvalidInput
from coinfer.privacy.defences import Defence
from coinfer.privacy.sharing import Sharing
from coinfer.sdk.audits import Audits
from coinfer_cli.remote import JsonFlag, Remote
from coinfer_cli.terminal import print_json, print_table, progress

log = logging.getLogger(__name__)


def command(
    remote: Remote,
    settings: AuditSettings,
    defence: Defence,
    sharing: Sharing,
    client: Annotated[
        str | None, Argument(help="By default, the network's combined answer.")
    ] = None,
    model: Annotated[
        Path | None, Option(help="Audit this model folder here, with no network.")
    ] = None,
    data: Annotated[
        str | None, Option(help="With --model: its training data, if that has moved.")
    ] = None,
    state: Annotated[Path, Option(help="With --model: the client's state folder.")] = DEFAULT_STATE,
    references: Annotated[
        int, Option(min=0, help="Also run lira and rmia, with this many reference models; try 4.")
    ] = 0,
    html: Annotated[
        Path | None,
        Option(
            help="Also write a page. With --model it is one to sign, with what leaves the site."
        ),
    ] = None,
    allow_audits: Annotated[
        bool, Option("--allow-audits", help="For that page: the client has this option.")
    ] = False,
    history: Annotated[bool, Option("--history", help="List past audits; start none.")] = False,
    show: Annotated[
        str | None, Option(metavar="ID", help="Give this audit's report; start none.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure what a client's answers give away about its training images.

    With --model the audit runs here, under the defences that you name, and nothing is sent.
    Otherwise the auditor runs it, and it goes on if this command is stopped: find it with
    --history, and read it with --show.
    """
    if model:
        if client or history or show:
            raise InvalidInput(
                "--model is audited alone; leave out the client, --history and --show"
            )
        from coinfer.audit.disclosure import Disclosure
        from coinfer.audit.home import HomeAudit
        from coinfer.audit.page import render
        from coinfer.models.manifest import read_manifest

        audit = Audit.new(model.resolve().name, references)
        job = HomeAudit(model.resolve().name, model, data, settings, defence, references, state)
        with progress("auditing") as update:
            report = job.run(update)
        _print_report(report, as_json)
        if html:
            disclosure = Disclosure(
                read_manifest(model), defence, sharing.share_with, allow_audits, state
            )
            write_file(html, render(audit, report, disclosure).encode())
        return
    if data or (settings, defence) != (AuditSettings(), Defence()):
        log.warning("without --model, --data, --level, --audit-images and defences do nothing")
    transport = remote.transport()
    audits = Audits(transport)
    if history:
        _print_history([each for each in audits.list() if client in (None, each.client)], as_json)
        return
    if show and (client or references):
        raise InvalidInput("--show starts no audit; leave out the client and --references")
    audit_id = show or audits.start(client, references).id
    with progress("auditing") as update:
        report = audits.wait(audit_id, update)
    _print_report(report, as_json)
    if not as_json:
        print(f"\nfull report: {transport.url.rstrip('/')}/v1/audits/{audit_id}/report.html")
    if html:
        write_file(html, audits.page(audit_id).encode())


def _print_history(audits: list[Audit], as_json: bool) -> None:
    if as_json:
        print_json({"audits": [audit.model_dump(mode="json") for audit in audits]})
        return
    rows = [
        (
            a.id,
            (a.client or "(network)") + f" in {a.task}" * (a.task != DEFAULT_TASK),
            a.state,
            f"{a.verdict} (stale)" if a.stale else a.verdict or a.error or a.stage,
            _figure(a.auc),
            "the site" if a.self_reported else "the auditor",
        )
        for a in audits
    ]
    print_table(["audit", "client", "state", "result", "AUC", "run by"], rows)


def _figure(auc: float | None) -> str:
    return "" if auc is None else f"{auc:.3f}"


def _print_attacks(findings: Findings) -> None:
    best = findings.attacks[findings.strongest or ""]
    rates = [f"TPR at {float(rate) * 100:g}%" for rate in best.tpr_at_fpr]
    rows = [
        [
            name + " *" * result.significant,
            _figure(result.auc),
            "{:.2f} to {:.2f}".format(*result.auc_interval),
            _figure(result.advantage),
            *(f"{rate:.1%}" for rate in result.tpr_at_fpr.values()),
            f"{result.epsilon:.2f}",
        ]
        for name, result in findings.attacks.items()
    ]
    print_table(["attack", "AUC", "95% interval", "advantage", *rates, "ε ≥"], rows)
    print(
        f"{findings.members} members, {findings.non_members} non-members; "
        f"noise floor of the advantage: {best.noise_floor:.3f}; * beyond chance\n"
    )


def _print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report.model_dump(mode="json"))
        return
    word = ", by the site's own word" * report.self_reported
    print(f"{printable(report.client or 'the network')}: {report.verdict}{word}")
    print(f"{printable(report.summary)}\n")
    if report.attacks:
        _print_attacks(report)
    if network := report.network:
        auc = f" (AUC {_figure(network.auc)})" if network.attacks else ""
        print(f"the network's combined answer: {network.verdict}{auc}")
    if exposure := report.class_exposure:
        print(f"which classes it holds: AUC {_figure(exposure.auc)}")
    for note in report.notes:
        print(f"not measured: {printable(note)}")
    for advice in report.advice:
        print(f"next: {printable(advice)}")
