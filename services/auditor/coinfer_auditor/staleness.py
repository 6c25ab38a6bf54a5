"""Whether an audit's verdicts still describe the network."""

from collections.abc import Iterable, Sequence

from coinfer.core.audits import Audit, Conditions
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.core.tasks import RuleStatus, TaskStatus
from coinfer.strategies import Cohort

_UNRECORDED = "it does not record the defences and rules that it judged"


def marked(audits: Iterable[Audit], tasks: Sequence[TaskStatus]) -> list[Audit]:
    """The audits with what has changed since each, which is unknown while no task is heard.

    Those of `default` count as the audits of the task that has taken its place.
    """
    heir = next((task.name for task in tasks if task.was_default), "")
    judges = {task.name: Judge(task) for task in tasks}

    def mark(audit: Audit) -> Audit:
        if audit.task == DEFAULT_TASK and heir:
            audit = audit.model_copy(update={"task": heir})
        return (judges.get(audit.task) or Judge(TaskStatus())).marked(audit) if tasks else audit

    return list(map(mark, audits))


class Judge:
    """Compares audits with one picture of a task."""

    def __init__(self, task: TaskStatus) -> None:
        self._ready = Cohort([client for client in task.clients if client.state == "ready"])
        # A client that is only suspended, as at its query cap, comes back as it was.
        self._serving = Cohort([client for client in task.clients if client.model]).identity
        rule = task.rule() if task.rules else RuleStatus("")
        facts: tuple[object, ...] = task.revision, rule.name, rule.fit, rule.calibration.temperature
        facts += ("balanced",) * rule.calibration.balanced
        self.conditions = Conditions(clients=self._ready.identity, rule=" ".join(map(str, facts)))

    def changes(self, client: str | None, then: Conditions | None) -> str:
        """What has changed in the answers of a client, or for None in the combined answer."""
        if then is None:
            return _UNRECORDED
        if client is None:
            changes = self._ready.changes_since(then.clients)
            if not changes and then.rule != self.conditions.rule:
                return "the network has another rule, revision or calibration"
            return changes
        if client not in self._serving:
            return f"{client} is missing"
        if self._serving[client] != then.clients.get(client):
            return f"{client} has another model, another defence or other classes"
        return ""

    def marked(self, audit: Audit) -> Audit:
        if audit.state != "done":
            return audit
        stale = self.changes(audit.client, audit.conditions)
        network_stale = stale or self.changes(None, audit.conditions)
        return audit.model_copy(update={"stale": stale, "network_stale": network_stale})
