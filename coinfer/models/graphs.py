"""Opening an ONNX graph. A process that opens none never loads ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_graph(
    graph: Path | bytes,
    threads: int = 1,
    gpu: bool = False,
    disabled_optimizers: Sequence[str] = (),
    **settings: object,
) -> Any:
    """An `InferenceSession`. `settings` are further attributes of its `SessionOptions`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Clients often outnumber cores, and a spinning thread would take time from the others.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(
        graph, options, [CUDA, CPU] if gpu else [CPU], disabled_optimizers=disabled_optimizers
    )
