"""Whether an audit's verdicts still describe the network."""

from coinfer.core.audits import Audit, Conditions
from coinfer.federation.replicas import NetworkStatus
from coinfer.strategies import Cohort

_UNRECORDED = "it does not record the defences and rules that it judged"


def conditions_of(network: NetworkStatus) -> Conditions:
    ready = [client for client in network.clients if client.state == "ready"]
    rule = next((rule for rule in network.rules if rule.name == network.default_rule), None)
    facts = (rule.name, rule.fit, rule.calibration.temperature) if rule else ()
    return Conditions(
        clients=Cohort(ready).identity, rule=" ".join(map(str, (network.revision, *facts)))
    )


class Judge:
    """Compares audits with one picture of the network."""

    def __init__(self, network: NetworkStatus) -> None:
        self.conditions = conditions_of(network)
        self._ready = Cohort([client for client in network.clients if client.state == "ready"])
        # A client that is only suspended, as at its query cap, comes back as it was.
        self._serving = Cohort([client for client in network.clients if client.model]).identity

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
