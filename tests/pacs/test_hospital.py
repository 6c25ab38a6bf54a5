"""`coinfer pacs` as a real process, between DCMTK or Orthanc and a real network."""

import re
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx
import numpy as np
import pytest
from pydicom import uid

import coinfer
from coinfer.transport.addresses import free_port
from tests.cli.test_snapshots import ridge_site
from tests.colours import png
from tests.encoders import colour_encoder
from tests.network import Network, environment, refusal, run, wait_for
from tests.pacs import hospital
from tests.pacs.hospital import call, decisions, image, referenced, replaced, source, texts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
ROOT = Path(__file__).parents[2]
EXPORT = ROOT / "tests/compatibility/samples/export-1"
CLEAR, RED, BLUE = (40, 128, 40), (215, 128, 40), (40, 128, 215)


class Adapter:
    """It keeps its port and its spool when it is started again."""

    def __init__(self, network, target, *flags):
        self.network, self.port = network, free_port()
        ports = ["--port", self.port, "--metrics-port", free_port()]
        self.flags = ["pacs", *ports, "--send-to", target, "--quiet", 0.5, *flags]
        self.start()

    def start(self, *flags):
        self.service = self.network.start(*self.flags, *flags)
        self.service.wait_for_log("listens")

    def send(self, *images, **options):
        printed = hospital.storescu(self.port, self.network.folder, *images, **options)
        assert printed.count("Store Response (Success)") == len(images), printed

    def settle(self):
        wait_for(lambda: self.service.metrics["coinfer_pacs_waiting_studies",] == 0)

    def get(self, path):
        return httpx.get(f"http://127.0.0.1:{self.service.option('--metrics-port')}{path}")


@pytest.fixture
def archive(tmp_path):
    return hospital.Storescp(tmp_path / "archive")


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A calibrated network with the findings `red` and `blue`."""
    with Network(tmp_path_factory.mktemp("clinic")) as network:
        folder, random = network.folder, np.random.default_rng(0)
        for name in "north", "labelled":
            (folder / name).mkdir()
            rows = ["image,patient,red,blue"]
            patients = np.repeat(np.arange(100), [2, 3, 4, 3] * 25)
            for number, (red, blue) in enumerate(random.random((300, 2)) < 0.25):
                shade = random.normal((40 + 175 * red, 128, 40 + 175 * blue), 12)
                (folder / name / f"{number}.png").write_bytes(png(tuple(shade.clip(0, 255))))
                rows.append(f"{number}.png,{name}{patients[number]},{int(red)},{int(blue)}")
            (folder / name / "labels.csv").write_text("\n".join(rows))
        encoder = colour_encoder(folder / "encoder").path
        network.aggregator("--encoder", encoder, "--kind", "multi-label")
        network.gateway("--allow-rules")
        ridge_site(network, "north")
        network.wait_until_ready(1)
        result = run("calibrate", "--data", "labelled", "--url", network.url, cwd=folder)
        assert result.returncode == 0, result.stderr
        yield network


def asked(network, *images):
    """The SDK's own decisions about these as a case."""
    with coinfer.connect(network.url) as connection:
        (case,) = connection.predict_cases({1: list(map(hospital.encoded, images))}).values()
    return {name: finding.decision for name, finding in case.findings.items()}


def test_orthanc_forwards_all_and_gets_one_report_until_the_study_changes(request, network):
    if hospital.ran_in_isolation(request):
        return
    clinic = request.getfixturevalue("clinic")
    port, folder = free_port(), network.folder
    adapter = Adapter(network, f"ORTHANC@127.0.0.1:{port}", "--url", clinic.url, "--quiet", 600)
    name = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Secret^Jérôme"}
    scout = image(1, 9, BLUE, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **name)
    study = [image(1, 1, CLEAR, **name), image(1, 2, frames=[CLEAR, RED], **name), scout]

    def came_back(count):
        key = "coinfer_pacs_passed_over_total", "no_image"
        wait_for(lambda: adapter.service.metrics[key] == count)
        adapter.settle()
        return hospital.reports_in(orthanc)

    script = ROOT / "deploy/orthanc/forward.lua"
    with hospital.orthanc(folder, port, adapter.port, script) as orthanc:
        hospital.storescu(port, folder, *study, title="ORTHANC")
        wait_for(lambda: adapter.service.metrics.get(("coinfer_pacs_requests_total", "store")) == 3)
        assert (adapter.service.stop(), hospital.reports_in(orthanc)) == (0, [])
        adapter.start("--quiet", 0.5)
        (first,) = came_back(1)
        (stored,) = orthanc.get("/studies").json()
        orthanc.post("/modalities/coinfer/store", content=stored).raise_for_status()
        assert came_back(2) == [first]
        hospital.storescu(port, folder, late := image(1, 3, BLUE, **name), title="ORTHANC")
        _, second = came_back(3)
        assert orthanc.get("/studies").json() == [stored]
        for each in *study, late:
            each.PatientID = "right"
        hospital.storescu(port, folder, *study, late, title="ORTHANC")
        *_, third = came_back(4)
    assert (third.PatientID, replaced(third)) == ("right", {second.SOPInstanceUID})
    assert (decisions(third), hospital.dsrdump(third, folder)[1]) == (decisions(second), "")
    assert decisions(first) == {"red": "present", "blue": "absent"}
    assert decisions(second) == asked(clinic, *study[:2], late)
    assert "absent" not in decisions(second).values()
    assert (source(second, "red"), source(second, "blue")) == ((2, 2), (3, None))
    assert (len(referenced(second)), replaced(second)) == (3, {first.SOPInstanceUID})
    assert second.PatientName == name["PatientName"]
    shown, complaints = hospital.dsrdump(second, folder)
    assert ("UNVERIFIED" in shown, complaints) == (True, "")
    assert texts(second, "Request id")[0] in adapter.service.log


def test_what_is_acknowledged_survives_kills_and_outages(clinic, network, archive):
    url = network.url
    adapter = Adapter(network, archive.target, "--url", url, "--local", "--keep-images", 0)
    study = [image(1, 1, CLEAR), image(1, 2, RED)]
    adapter.send(*study)
    adapter.service.kill()

    adapter.start()
    adapter.service.wait_for_log("no gateway answers")
    assert [adapter.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    network.address = clinic.address
    network.gateway()
    adapter.service.wait_for_log("does not answer")
    # The archive takes the report and hangs, and the adapter dies before it has noted that.
    with archive.running("--sleep-after", "600"):
        wait_for(lambda: any(file.stat().st_size for file in archive.folder.iterdir()))
        adapter.service.kill()

    with archive.running():
        adapter.start()
        adapter.settle()
        adapter.send(*study)
        adapter.settle()
    first, copy = archive.reports(1)
    assert copy == first
    assert (decisions(first), source(first, "red")) == (asked(clinic, *study), (2, None))
    assert adapter.get("/readyz").status_code == 200
    wait_for(lambda: not any(network.folder.glob(".coinfer/pacs/images/*")))


def test_no_tag_reaches_the_gateway_the_log_or_the_metrics(network, archive):
    """A gateway that keeps what it is sent, and refuses the key."""
    seen = []

    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(f"{self.path}{self.headers}{body.decode('latin-1')}")
            self.send_response(401)
            self.end_headers()
            self.wfile.write(b'{"error": "the key is wrong"}')

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as gateway, archive.running():
        Thread(target=gateway.serve_forever, daemon=True).start()
        adapter = Adapter(network, archive.target, "--url", f"127.0.0.1:{gateway.server_port}")
        invalid = {"PatientBirthDate": "secret", "SeriesInstanceUID": f"{hospital.ROOT_UID}.01"}
        adapter.send(image(1, 1, SeriesDescription="secret", **invalid))
        hostile = image(2, 1, StudyInstanceUID="../secret")
        assert "Error: DataSetDoesNotMatch" in hospital.storescu(
            adapter.port, network.folder, hostile
        )
        adapter.service.wait_for_log("stored a partial report")
        gateway.shutdown()
    (report,) = archive.reports(1)
    assert re.match("NOT ASSESSED: .*the key is wrong", texts(report, "Summary")[0])
    assert any("PNG" in request for request in seen)
    for text in (*seen, adapter.service.log, adapter.get("/metrics").text):
        assert not re.search(rf"(?i)secret|{re.escape(hospital.ROOT_UID)}|2\.25\.\d{{9}}", text)


def test_an_export_answers_for_any_syntax_and_a_full_spool_refuses(network, archive):
    adapter = Adapter(network, archive.target, "--snapshot", EXPORT, "--max-spool-mb", 0.02)
    folder, private = network.folder, image(6, 1, "red", SOPClassUID="1.3.6.1.4.1.99999.1")
    conversions = {
        "-xb": ["dcmconv", "+tb"],
        "-xd": ["dcmconv", "+td"],
        "-xs": ["dcmcjpeg"],
        "-xt": ["dcmcjpls"],
        "-xr": ["dcmcrle"],
        "-xi": ["dcmconv", "+ti"],
    }
    with archive.running():
        for study, (proposal, conversion) in enumerate(conversions.items()):
            (folder / "plain.dcm").write_bytes(hospital.encoded(image(study, 1, "red")))
            call(*conversion, folder / "plain.dcm", folder / "other.dcm").check_returncode()
            arguments = [proposal, "-R", "-aec", "COINFER", "127.0.0.1", adapter.port]
            call("storescu", *arguments, folder / "other.dcm").check_returncode()
        (folder / "private.dcm").write_bytes(hospital.encoded(private))
        arguments = ["--no-uid-checks", "-aec", "COINFER", "127.0.0.1", adapter.port]
        call("dcmsend", *arguments, folder / "private.dcm").check_returncode()
        cut_short = image(7, 1)
        cut_short.PixelData = cut_short.PixelData[:100]
        adapter.send(cut_short, image(7, 2, "green"))
        large = image(8, 1, frames=["red"] * 40, SOPClassUID=uid.EnhancedCTImageStorage)
        assert "Refused: OutOfResources" in hospital.storescu(adapter.port, folder, large)
        adapter.settle()
    expected = coinfer.load(EXPORT).predict(png("red"))
    for study in range(7):
        (report,) = archive.reports(study)
        assert decisions(report) == {expected.label: expected.decision}
        assert texts(report, "Snapshot") == [expected.snapshot]
        assert texts(report, "Request id")[0] in adapter.service.log
    report = archive.reports(7)[-1]
    assert "1 of the images could not be read" in texts(report, "Summary")[0]
    assert archive.reports(8) == []
    assert adapter.service.metrics["coinfer_pacs_errors_total", "store", "429"] == 1
    variables = environment(COINFER_METRICS_PORT=adapter.service.option("--metrics-port"))
    probe = [sys.executable, ROOT / "deploy/probe.py", "pacs"]
    assert subprocess.run(probe, env=variables).returncode == 0


def test_only_a_trusted_address_that_calls_its_title_gets_an_association(network, archive):
    def echo(adapter, title):
        return call("echoscu", "-aec", title, "127.0.0.1", adapter.port)

    closed = Adapter(network, archive.target, "--trust", "127.0.0.2", "--state", "other")
    usual = Adapter(network, archive.target)
    assert echo(usual, "COINFER").returncode == 0
    assert "Called AE Title Not Recognized" in echo(usual, "OTHER").stderr
    assert "Association Rejected" in echo(closed, "COINFER").stderr
    assert "refused 127.0.0.1; if it may send, add it to --trust" in closed.service.log
    again = run("pacs", "--send-to", archive.target, "--port", usual.port, cwd=archive.folder)
    assert "is in use" in refusal(again)
    with socket.create_connection(("127.0.0.1", usual.port)) as stalled:
        stalled.sendall(b"\x01\0\0\0\1\0")
        assert echo(usual, "COINFER").returncode == 0
        assert usual.service.stop() == 0
    assert "ERROR" not in usual.service.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ae-title", "A\\B"], "--ae-title"),
        (["--snapshot", "mistyped"], "mistyped"),
        (["--snapshot", EXPORT, "--task", "other"], "not 'other'"),
    ],
)
def test_a_mistake_exits_with_one_line(flags, cause, tmp_path):
    assert cause in refusal(run("pacs", *flags, COINFER_SEND_TO="A@127.0.0.1:1", cwd=tmp_path))
    assert not any(tmp_path.iterdir())
