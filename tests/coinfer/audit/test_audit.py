"""Whole audits, with a function in the place of a model."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import parser

from coinfer.audit.membership import MembershipAudit
from coinfer.audit.oracles import CombinedAnswer, NetworkOracle
from coinfer.audit.references import train_references
from coinfer.audit.settings import AuditSettings
from coinfer.audit.targets import TargetModel
from coinfer.core.answers import Answer
from coinfer.core.class_list import ClassList
from coinfer.datasets.catalog import open_source
from coinfer.models.manifest import Manifest
from tests.colours import colour_folder


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """Sixteen copies of each of 40 images, next to each other."""
    folder = colour_folder(tmp_path_factory.mktemp("copied"), ["red", "blue"], 20)
    for path in list(folder.glob("*/*.png")):
        for number in range(15):
            shutil.copy(path, f"{path}-{number}.png")
    return open_source(str(folder))


def audit_of_a_parrot(source, is_held_out):
    """The model is sure of exactly the pictures that it has seen."""
    images = source.load("train", 32)
    seen = {image.tobytes() for image in images.pixels[~is_held_out]}
    manifest = Manifest(
        labels=source.labels,
        counts=images.counts.tolist(),
        input_size=32,
        recipe="plain",
        trained_on=np.flatnonzero(~is_held_out).tolist(),
        held_out=np.flatnonzero(is_held_out).tolist(),
    )

    def oracle(pixels):
        confidence = np.array([0.9 if image.tobytes() in seen else 0.5 for image in pixels])
        return Answer(np.full((len(pixels), 2), 0.5), confidence), 0.0

    return MembershipAudit(AuditSettings()).of_model(TargetModel("a", manifest, source), oracle)


def test_copies_on_both_sides_of_an_older_hold_out_clear_no_model(copied):
    report = audit_of_a_parrot(copied, np.arange(640) % 4 == 0)
    assert (report.verdict, report.non_members) == ("too little data", 0)
    assert "640 images that have a copy" in report.notes[0]


def test_copies_on_one_side_show_the_leak_and_count_once(copied):
    report = audit_of_a_parrot(copied, np.arange(640) // 16 % 2 == 0)
    assert (report.verdict, report.members, report.auc) == ("leaks", 20, 1)
    assert "600 further copies" in report.notes[0]


@pytest.mark.parametrize(
    ("calibrated", "classes", "a_side"),
    [(False, None, 60), (True, None, 30), (False, ClassList([["Crimson", "red"]]), 30)],
)
def test_the_combined_answer_is_judged_without_calibration_images_or_unlisted_classes(
    tmp_path, calibrated, classes, a_side
):
    source = open_source(str(colour_folder(tmp_path, ["red", "blue"], 60)))
    lists = {"trained_on": range(0, 120, 2), "held_out": range(1, 120, 2)}
    manifest = Manifest(labels=source.labels, counts=[30, 30], input_size=32, recipe="", **lists)

    def ask(models, pixels, features, progress):
        answer = Answer(np.full((len(pixels), 2), 0.5), np.ones(len(pixels)))
        return CombinedAnswer(answer, ("Crimson", "other") if classes else source.labels)

    network = NetworkOracle(ask, 32, [manifest], calibrated=calibrated, class_list=classes)
    audit = MembershipAudit(AuditSettings())
    assert audit.of_network([TargetModel("a", manifest, source)], network).non_members == a_side


def test_a_backbone_folder_of_the_first_release_still_gets_references(tmp_path):
    source = open_source(str(colour_folder(tmp_path / "data", ["red", "blue"], 20)))
    graph = """<ir_version: 9, opset_import: ["": 17]>
        flat (float[n, 3, 16, 16] image) => (float[n, 768] out) { out = Flatten(image) }"""
    onnx.save(parser.parse_model(graph), tmp_path / "public.onnx")
    manifest = Manifest(
        labels=source.labels,
        counts=[10, 10],
        input_size=16,
        recipe="backbone",
        settings={"backbone": str(tmp_path / "public.onnx"), "input_size": 16},
        trained_on=range(0, 40, 2),
        held_out=range(1, 40, 2),
    )
    target = TargetModel("a", manifest, source)
    references = train_references(target, np.arange(40), 2, None, lambda done: None)
    assert references.saw.sum(0).tolist() == [1] * 40
