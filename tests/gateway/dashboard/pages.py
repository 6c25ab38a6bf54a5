"""What a user does on the dashboard, for tests. DASHBOARD_BROWSER=firefox runs them in Firefox."""

import base64
import csv
import io
import os

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.strategies import Cohort
from tests.network import wait_for

BROWSER = os.environ.get("DASHBOARD_BROWSER", "chromium")
BACKTICKS = "st`mary`s"
MELANOMAS = ["melanoma_benign", "melanoma_malignant"]
BLACK = (0, 0, 0)
GIVE = """([kind, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) {
        const type = name.endsWith(".txt") ? "text/plain" : "";
        data.items.add(new File([new Uint8Array(bytes)], name, { type, lastModified: 1 }));
    }
    const event = new Event(kind, { bubbles: true });
    document.body.dispatchEvent(Object.assign(event, { dataTransfer: data, clipboardData: data }));
}"""


def phone(width=390):
    return {"viewport": {"width": width, "height": 700}}


def unlock(page, key):
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.insert_text(key)
    page.keyboard.press("Enter")
    return page


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def cards(page, part):
    return page.locator(f"#grid button {part}")


def choose_folder(page, folder):
    if BROWSER == "chromium":
        return page.set_input_files("#folder", folder)
    # Firefox cannot be told to choose a folder, so its files come with their paths as names.
    paths = [path for path in folder.rglob("*") if path.is_file()]
    expect(page.locator("#status")).to_have_text("Ready")
    files = [[str(path.relative_to(folder.parent)), list(path.read_bytes())] for path in paths]
    page.evaluate(GIVE, ["drop", files])


def rows_of(sheet):
    """A downloaded sheet's rows, by their file."""
    return {row["file"]: row for row in csv.DictReader(io.StringIO(sheet.decode("utf-8-sig")))}


def pick(page, content, name="picked.png"):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def pixels_of(element):
    """Of an image or a canvas, in RGBA."""
    url = element.evaluate("""async (image) => {
        await image.decode?.();
        const canvas = document.createElement("canvas");
        canvas.width = image.naturalWidth ?? image.width;
        canvas.height = image.naturalHeight ?? image.height;
        canvas.getContext("2d").drawImage(image, 0, 0);
        return canvas.toDataURL();
    }""")
    return Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))


def preview(page, name):
    """The pixels that the page shows for a file."""
    picture = page.locator("#preview").get_by_alt_text(name, exact=True)
    return np.asarray(pixels_of(picture).convert("RGB"))


def calibrate(network):
    """With cuts that are set and not fitted, so that a test knows each colour's decision."""
    cohort = Cohort(
        [
            ClientStatus(name, model=ModelSpec((*c["labels"],), (*c["counts"],), c["model_id"]))
            for name, c in network.clients().items()
        ]
    )
    cuts = {"cut": 0.2, "cuts": dict.fromkeys(cohort.labels, 0.2), "least_familiarity": 0.05}
    calibration = Calibration(
        basis="blend", clients=cohort.identity, images=200, error=0.05, temperature=1, **cuts
    )
    content = Calibrations("auto", (calibration,)).to_bytes()
    network.http.put("/v1/calibration", content=content).raise_for_status()
    wait_for(lambda: network.http.get("/v1/calibration").json()["state"] == "current")
