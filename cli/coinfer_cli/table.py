"""The table of commands. A module is imported only to run its `command`, so services stay small."""

_HERE = "coinfer_cli.commands"

COMMANDS = {
    "up": (f"{_HERE}.up", "Run a whole network on this machine."),
    "predict": (f"{_HERE}.predict", "Ask the network about images."),
    "clients": (f"{_HERE}.clients", "List the members of the network."),
    "evaluate": (f"{_HERE}.evaluate", "Score the network on labelled images."),
    "fit": (f"{_HERE}.fit", "Fit the rule `learned` and install it."),
    "audit": (f"{_HERE}.audit", "Measure what a client's answers leak."),
    "check": (f"{_HERE}.check", "Show what a client would train on."),
    "client": (f"{_HERE}.client", "Run one client."),
    "aggregator": (f"{_HERE}.aggregator", "Run one aggregator."),
    "gateway": (f"{_HERE}.gateway", "Run one gateway."),
    "auditor": (f"{_HERE}.auditor", "Run the auditor."),
    "encoder": (f"{_HERE}.encoder", "Make the encoder that a network shares."),
    "wrap": (f"{_HERE}.wrap", "Make a model folder from your own ONNX classifier."),
    "keys add": (f"{_HERE}.keys.add", "Make a key for a user."),
    "keys list": (f"{_HERE}.keys.list", "List the users."),
    "keys change": (f"{_HERE}.keys.change", "Change a user's role or quota."),
    "keys revoke": (f"{_HERE}.keys.revoke", "Withdraw a user's key."),
    "usage": (f"{_HERE}.usage", "Count who asked how much, from a record."),
    "certs authority": (f"{_HERE}.certs.authority", "Make an authority and its certificates."),
    "certs issue": (f"{_HERE}.certs.issue", "Issue one more certificate."),
    "certs request": (f"{_HERE}.certs.request", "Make your own key, and a request to sign it."),
    "certs renew": (f"{_HERE}.certs.renew", "Renew a certificate."),
    "certs list": (f"{_HERE}.certs.list", "List the certificates, and when they expire."),
    "certs revoke": (f"{_HERE}.certs.revoke", "Withdraw a certificate."),
    "experiment shards": ("coinfer_lab.shards.command", "The paper's methods against FedAvg."),
    "experiment accuracy": ("coinfer_lab.accuracy.command", "The default recipe against FedAvg."),
    "experiment early-exit": ("coinfer_lab.early_exit.command", "Leakage with and without exits."),
    "experiment privacy": ("coinfer_lab.privacy.command", "Accuracy against leakage."),
    "experiment liars": ("coinfer_lab.liars.command", "Accuracy when some clients lie."),
    "experiment chaos": ("coinfer_lab.chaos.command", "Kill, freeze and cut off services."),
    "experiment soak": ("coinfer_lab.chaos.soak_command", "Look for leaks under long churn."),
    "experiment overload": ("coinfer_lab.chaos.overload_command", "Bad input and too much load."),
    "bench serving": ("coinfer_lab.bench.serving_command", "Latency and throughput."),
    "bench scale": ("coinfer_lab.bench.scale_command", "Serving as the clients grow in number."),
    "bench loading": ("coinfer_lab.bench.loading_command", "Reading and decoding data."),
    "bench ensemble": ("coinfer_lab.bench_ensemble", "Ensembles against torchensemble."),
}

GROUPS = {
    "keys": "Give each user a key of their own.",
    "certs": "Make and withdraw certificates for TLS.",
    "experiment": "Run an experiment of the lab.",
    "bench": "Run a benchmark.",
}
