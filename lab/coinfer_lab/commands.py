"""The commands that the lab adds to `coinfer`. See `coinfer_cli.table`."""

COMMANDS = {
    "experiment shards": ("coinfer_lab.shards.command", "The paper's methods against FedAvg."),
    "experiment accuracy": ("coinfer_lab.accuracy.command", "The default recipe against FedAvg."),
    "experiment real": ("coinfer_lab.real.command", "Recipes against pooled data, on real images."),
    "experiment findings": (
        "coinfer_lab.findings.command",
        "Several findings against pooled data.",
    ),
    "experiment anomaly": ("coinfer_lab.anomaly.command", "Banks of patches against PatchCore."),
    "experiment heatmaps": ("coinfer_lab.heatmaps.command", "Whether maps explain the answers."),
    "experiment early-exit": ("coinfer_lab.early_exit.command", "Leakage with and without exits."),
    "experiment privacy": ("coinfer_lab.privacy.command", "Accuracy against leakage."),
    "experiment leaks": ("coinfer_lab.leaks.command", "Leakage by recipe and size of site."),
    "experiment epsilon": ("coinfer_lab.epsilon.command", "What noise costs the recipe ridge."),
    "experiment calibration": ("coinfer_lab.calibration.command", "Decisions on test images."),
    "experiment screening": ("coinfer_lab.screening.command", "Which sites are held back."),
    "experiment liars": ("coinfer_lab.liars.command", "Accuracy when some clients lie."),
    "experiment chaos": ("coinfer_lab.chaos.command", "Kill, freeze and cut off services."),
    "experiment soak": ("coinfer_lab.chaos.soak_command", "Look for leaks under long churn."),
    "experiment overload": ("coinfer_lab.chaos.overload_command", "Bad input and too much load."),
    "bench serving": ("coinfer_lab.bench.serving_command", "Latency and throughput."),
    "bench encoder": ("coinfer_lab.bench.encoder_command", "Serving through one shared encoder."),
    "bench scale": ("coinfer_lab.bench.scale_command", "Serving as the clients grow in number."),
    "bench wide-area": ("coinfer_lab.bench.wide_area_command", "Serving over slow links."),
    "bench loading": ("coinfer_lab.bench.loading_command", "Reading and decoding data."),
    "bench fitting": ("coinfer_lab.bench.fitting_command", "A check and a fit as images grow."),
    "bench access-log": ("coinfer_lab.bench.access_log_command", "What the access log costs."),
    "bench ensemble": ("coinfer_lab.bench_ensemble", "Ensembles against torchensemble."),
}
GROUPS = {
    "experiment": "Run an experiment of the lab.",
    "bench": "Run a benchmark.",
}
