"""The commands of docs/consortium.md, with a folder for each party."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from coinfer.transport.addresses import free_port
from tests.colours import colour_folder
from tests.network import PATIENCE, environment

PAGE = Path(__file__).parents[2] / "docs/consortium.md"
SCP = """scp() { eval "cp $(echo "$*" | sed 's|localhost:|../coordinator/|')"; }\n"""


@pytest.mark.slow
def test_the_page_leads_to_a_recorded_calibrated_answer(tmp_path):
    text = PAGE.read_text().replace("coordinator.example.org", "localhost")
    ours = {"0.0.0.0": "127.0.0.1", "50051": str(free_port()), "8000": str(free_port())}
    ours["--retry 3600"] = f"--retry {PATIENCE // 2}"
    text = re.sub("|".join(map(re.escape, ours)), lambda found: ours[found[0]], text)
    coordinator, ann = tmp_path / "coordinator", tmp_path / "ann"
    colour_folder(tmp_path / "north/photos", ["red", "green"], images=20)
    colour_folder(tmp_path / "south/photos", ["green", "blue"], images=20, seed=1)
    colour_folder(coordinator / "labelled", ["red", "green", "blue"], images=40, seed=2)
    colour_folder(ann, ["blue"], images=1, seed=3)
    photo = next(ann.glob("blue/*")).rename(ann / "photo.png")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables, outputs = environment(PATH=path, COINFER_EPOCHS="10"), {}

    with contextlib.ExitStack() as stack:
        for step, (party, commands) in enumerate(re.findall(r"(?s)```sh\n# (\w+)\n(.*?)```", text)):
            for file in ("certs/gateway/ca.crt", "ann.key") if party == "ann" else ():
                shutil.copy(coordinator / file, ann)
            out, err = (tmp_path / f"{step}.{kind}" for kind in ("out", "err"))
            shell = subprocess.Popen(
                ["sh", "-ec", SCP + commands],
                cwd=tmp_path / party,
                env=variables,
                stdout=stack.enter_context(out.open("w")),
                stderr=stack.enter_context(err.open("w")),
                process_group=0,
            )
            if "&\n" in commands:
                stack.callback(os.killpg, shell.pid, signal.SIGTERM)
            assert shell.wait(PATIENCE) == 0, [f.read_text() for f in tmp_path.glob("*.err")]
            outputs[party] = out.read_text()

    (answer,) = json.loads(outputs["ann"])["predictions"]
    assert (answer["label"], answer["calibration"], answer["answered"]) == ("blue", "current", 2)
    line = next(json.loads(row) for row in outputs["coordinator"].splitlines() if "sha256" in row)
    assert (line["request_id"], line["cohort_id"]) == (answer["request_id"], answer["cohort_id"])
    assert line["images"][0]["sha256"] == hashlib.sha256(photo.read_bytes()).hexdigest()
    assert line["images"][0]["decision"] == answer["decision"] != "uncalibrated"
    assert re.search(r"south +ann +1 +1 +0", outputs["coordinator"])
    assert '"ann",1,1,0' in outputs["north"]
    assert {key.parent.name for key in coordinator.rglob("tls.key")} == {"services", "gateway"}
    logs = "".join(file.read_text() for file in tmp_path.glob("*.err"))
    assert logs.count(answer["request_id"]) == 3
    assert len(re.findall(r"'admin' \(request .* through 'gateway' .* installed a", logs)) == 1
