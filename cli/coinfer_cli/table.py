"""The table of commands. A module is imported only to run a command, so services stay small.

A line gives `module`, whose function is called `command`, or `module:function`. Another
distribution adds commands by an entry point in the group `coinfer.commands`, which names a module
with tables like these.
"""

_HERE = "coinfer_cli.commands"

COMMANDS = {
    "up": (f"{_HERE}.up", "Run a whole network on this machine."),
    "predict": (f"{_HERE}.predict", "Ask the network about images."),
    "tasks": (f"{_HERE}.clients:tasks", "List the questions that the network answers."),
    "admit": (f"{_HERE}.clients:admit", "Overrule a client's screening."),
    "clients": (f"{_HERE}.clients", "List the members of a task."),
    "evaluate": (f"{_HERE}.evaluate", "Score the network on labelled images."),
    "calibrate": (f"{_HERE}.calibrate", "Make answers say when they can be trusted."),
    "fit": (f"{_HERE}.fit", "Fit the rule `learned` and install it."),
    "audit": (f"{_HERE}.audit", "Measure what a client's answers leak."),
    "check": (f"{_HERE}.check", "Show what a client would train on."),
    "client": (f"{_HERE}.client", "Run one client."),
    "aggregator": (f"{_HERE}.aggregator", "Run one aggregator."),
    "gateway": (f"{_HERE}.gateway", "Run one gateway."),
    "auditor": (f"{_HERE}.auditor", "Run the auditor."),
    "pacs": (f"{_HERE}.pacs", "Take studies from a PACS, and store a report for each."),
    "encoder": (f"{_HERE}.encoder", "Make the encoder that a network shares."),
    "wrap": (f"{_HERE}.wrap", "Make a model folder from your own ONNX classifier."),
    "snapshot create": (f"{_HERE}.snapshot:create", "Freeze the task under a name."),
    "snapshot list": (f"{_HERE}.snapshot:list_", "List the snapshots."),
    "snapshot show": (f"{_HERE}.snapshot:show", "Say who is missing, and what differs from live."),
    "snapshot validate": (f"{_HERE}.snapshot:validate", "Calibrate and measure one at its sites."),
    "snapshot promote": (f"{_HERE}.snapshot:promote", "Have a snapshot, or `live`, answer."),
    "snapshot export": (f"{_HERE}.snapshot:export", "Write a folder that answers by itself."),
    "snapshot remove": (f"{_HERE}.snapshot:remove", "Remove a snapshot."),
    "snapshot withdraw": (f"{_HERE}.snapshot:withdraw", "At a site: stop serving a frozen model."),
    "keys add": (f"{_HERE}.keys:add", "Make a key for a user."),
    "keys list": (f"{_HERE}.keys:list_", "List the users."),
    "keys change": (f"{_HERE}.keys:change", "Change a user's role or quota."),
    "keys revoke": (f"{_HERE}.keys:revoke", "Withdraw a user's key."),
    "usage": (f"{_HERE}.usage", "Count who asked how much, from a record."),
    "certs authority": (f"{_HERE}.certs:make_authority", "Make an authority and its certificates."),
    "certs issue": (f"{_HERE}.certs:issue", "Issue one more certificate."),
    "certs request": (
        f"{_HERE}.certs:make_own_request",
        "Make your own key, and a request to sign it.",
    ),
    "certs renew": (f"{_HERE}.certs:renew", "Renew a certificate."),
    "certs list": (f"{_HERE}.certs:list_", "List the certificates, and when they expire."),
    "certs revoke": (f"{_HERE}.certs:revoke", "Withdraw a certificate."),
}

GROUPS = {
    "snapshot": "Freeze a version of a task, validate it and promote it.",
    "keys": "Give each user a key of their own.",
    "certs": "Make and withdraw certificates for TLS.",
}
