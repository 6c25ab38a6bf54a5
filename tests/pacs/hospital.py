"""Studies, and a hospital's programs: DCMTK's and Orthanc, as Debian installs them."""

import contextlib
import io
import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading

import httpx
import numpy as np
import pytest
from pydicom import Dataset, config, dcmread, uid
from pydicom.dataset import FileMetaDataset

from coinfer.transport.addresses import free_port
from tests.colours import COLOURS
from tests.network import PATIENCE, wait_for

ROOT_UID, PATIENT, PATIENT_ID = "1.2.826.77", "Secret^Name", "secret-id"
_ISOLATED = "HOSPITAL_IS_ISOLATED"


def image(study, number, colour="green", frames=None, **tags):
    """A photo of one colour, or a film of `frames`. A tag that is given as None is left out."""
    file = Dataset()
    file.file_meta = FileMetaDataset()
    pixels = np.stack(
        [np.full((16, 16, 3), COLOURS.get(c, c), np.uint8) for c in frames or [colour]]
    )
    file.set_pixel_data(pixels if frames else pixels[0], "RGB", 8)
    usual = {
        "SOPClassUID": uid.MultiFrameTrueColorSecondaryCaptureImageStorage
        if frames
        else uid.VLPhotographicImageStorage,
        "StudyInstanceUID": f"{ROOT_UID}.{study}",
        "SeriesInstanceUID": f"{ROOT_UID}.{study}.0",
        "SOPInstanceUID": f"{ROOT_UID}.{study}.0.{number}",
        "PatientName": PATIENT,
        "PatientID": PATIENT_ID,
        "Modality": "XC",
    }
    with config.disable_value_validation():
        for keyword, value in (usual | tags).items():
            if value is not None:
                setattr(file, keyword, value)
    return file


def encoded(file):
    with config.disable_value_validation():
        file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def items(item, name):
    """Those with this concept's name, anywhere in a report's tree."""
    found = []
    for child in item.get("ContentSequence", []):
        found += [child] * (child.ConceptNameCodeSequence[0].CodeMeaning == name)
        found += items(child, name)
    return found


def texts(report, name):
    return [item.TextValue for item in items(report, name)]


def decisions(report):
    return {
        finding.TextValue: items(finding, "Decision")[0].ConceptCodeSequence[0].CodeMeaning
        for finding in items(report, "Finding")
    }


def source(report, name):
    """The number of the image that drove a finding, and its frame."""
    (finding,) = [each for each in items(report, "Finding") if each.TextValue == name]
    (reference,) = items(finding, "Source image")[0].ReferencedSOPSequence
    number = int(reference.ReferencedSOPInstanceUID.rpartition(".")[2])
    return number, reference.get("ReferencedFrameNumber")


def referenced(report, keyword="CurrentRequestedProcedureEvidenceSequence"):
    return {
        instance.ReferencedSOPInstanceUID
        for study in report.get(keyword, [])
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }


def replaced(report):
    return referenced(report, "PredecessorDocumentsSequence")


def program(name):
    """pynetdicom puts programs of DCMTK's names first on an environment's PATH."""
    path = os.pathsep.join(["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"])
    return shutil.which(name, path=path) or pytest.skip("needs the packages dcmtk and orthanc")


def call(name, *arguments):
    command = [program(name), *map(str, arguments)]
    options = {"errors": "replace", "env": os.environ | {"TCP_NODELAY": "1"}}
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, **options)


def dsrdump(report, folder):
    """Its output, and its complaints."""
    report.save_as(folder / "report.dcm")
    result = call("dsrdump", "+Pl", folder / "report.dcm")
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr


def storescu(port, folder, *images, title="COINFER", proposal="-x="):
    """What it prints."""
    files = [folder / f"sent-{number}.dcm" for number in range(len(images))]
    for file, each in zip(files, images, strict=True):
        file.write_bytes(encoded(each))
    return call("storescu", "-v", "-R", proposal, "-aec", title, "127.0.0.1", port, *files).stderr


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@contextlib.contextmanager
def _serving(command, port, log):
    with log.open("a") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_for(lambda: listens(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.kill()


class Storescp:
    """An archive that keeps each instance that it is sent, even twice."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.target = f"ARCHIVE@127.0.0.1:{self.port}"
        folder.mkdir()

    @contextlib.contextmanager
    def running(self, *flags):
        """It cannot listen on loopback alone, so it is handed each connection, as by inetd."""
        command, processes = [program("storescp"), "--inetd", "+uf", "-od", self.folder, *flags], []

        class Inetd(socketserver.TCPServer):
            allow_reuse_address = True

            def process_request(self, connection, address):
                with connection:
                    processes.append(subprocess.Popen(command, stdin=connection))

        with Inetd(("127.0.0.1", self.port), None) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()
                for process in processes:
                    process.kill()
                    process.wait()

    def reports(self, study):
        files = sorted(self.folder.iterdir(), key=lambda file: file.stat().st_mtime_ns)
        return [r for r in map(dcmread, files) if r.StudyInstanceUID == f"{ROOT_UID}.{study}"]


def reports_in(http):
    """Those that an Orthanc holds, in their order."""
    query = {"Level": "Instance", "Query": {"Modality": "SR"}}
    found = http.post("/tools/find", json=query).raise_for_status().json()
    files = (http.get(f"/instances/{each}/file").content for each in found)
    return sorted((dcmread(io.BytesIO(file)) for file in files), key=lambda r: r.InstanceNumber)


def ran_in_isolation(request):
    """Run this test again in a network that has only loopback. False within that run.

    Debian's Orthanc listens on every interface, and has no option against it.
    """
    if _ISOLATED in os.environ:
        return False
    script = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"'
    enter = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*enter, "true"]).returncode:
        pytest.skip("needs user namespaces and iproute2")
    program("Orthanc"), program("storescu")
    # The user is root in there, and may not own root's usual folder for these.
    folder = request.getfixturevalue("tmp_path") / "isolated"
    test = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}", request.node.nodeid]
    variables = os.environ | {_ISOLATED: "1", "PYTEST_ADDOPTS": ""}
    options = {"cwd": request.config.rootpath, "env": variables, "timeout": PATIENCE}
    result = subprocess.run([*enter, *test], capture_output=True, text=True, **options)
    assert "1 passed" in result.stdout.rstrip().rpartition("\n")[2], result.stdout + result.stderr
    return True


@contextlib.contextmanager
def orthanc(folder, port, adapter_port, script):
    """Yields a client of its REST API."""
    assert _ISOLATED in os.environ, "start the test with `ran_in_isolation`"
    http_port = free_port()
    settings = {
        "StorageDirectory": str(folder / "orthanc"),
        "HttpPort": http_port,
        "DicomPort": port,
        "DicomModalities": {"coinfer": ["COINFER", "127.0.0.1", adapter_port]},
        # Or it loses an instance on a connection to an adapter that has since been restarted.
        "DicomAssociationCloseDelay": 0,
        "LuaScripts": [str(script)],
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with (
        _serving([program("Orthanc"), folder / "orthanc.json"], http_port, folder / "orthanc.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=PATIENCE) as http,
    ):
        wait_for(lambda: listens(port))
        yield http


def idle_adapter(network):
    """A `coinfer pacs` that is sent nothing, for its metrics."""
    pytest.importorskip("highdicom")
    ports = ["--port", 0, "--metrics-port", free_port()]
    adapter = network.start("pacs", *ports, "--send-to", f"ARCHIVE@127.0.0.1:{free_port()}")
    adapter.wait_for_log("listens")
    return adapter
