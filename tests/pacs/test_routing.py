import pytest
from pydicom import Dataset, uid

from coinfer.errors import InvalidInput
from coinfer_pacs.instances import Instance
from coinfer_pacs.peers import Archive, Trust
from coinfer_pacs.routing import Router, never_asked, read_rules
from tests.docs.pages import blocks, read
from tests.pacs.hospital import image


def instance(**tags):
    return Instance.of(image(1, 1, **tags))


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "scout"),
        ({"SeriesDescription": "AAHead_Scout"}, "scout"),
        ({"SeriesDescription": "SURVEY", "Modality": "MR"}, "scout"),
        ({"SeriesDescription": "Dose Report"}, "screen"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screen"),
        ({"SOPClassUID": uid.ComprehensiveSRStorage}, "no_image"),
        ({"SOPClassUID": uid.GrayscaleSoftcopyPresentationStateStorage}, "no_image"),
        ({"SOPClassUID": uid.RTDoseStorage}, "no_image"),
        ({"Modality": "DOC"}, "no_image"),
        ({"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing}, "raw"),
        ({"SeriesDescription": "Low dose chest"}, None),
        ({"SeriesDescription": "Skeletal survey", "Modality": "DX"}, None),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": None}, None),
        ({"SOPClassUID": "1.3.6.1.4.1.99999.1"}, None),
    ],
)
def test_by_default_only_what_is_no_picture_of_the_patient_is_passed_over(tags, reason):
    assert never_asked(instance(**tags)) == reason
    assert Router(task="eyes").task_of(instance(**tags)) == (None if reason else "eyes")


def test_the_guides_rules_choose_the_task(tmp_path):
    (tmp_path / "rules.toml").write_text(blocks(read("docs/pacs.md"), "toml")[0])
    router, region = Router(read_rules(tmp_path / "rules.toml")), Dataset()
    region.CodeMeaning = "Thorax"
    assert router.tasks == {"chest", "eyes"}
    for tags, task in [
        ({"Modality": "DX", "BodyPartExamined": "CHEST"}, "chest"),
        ({"Modality": "CR", "AnatomicRegionSequence": [region]}, "chest"),
        ({"Modality": "DX", "BodyPartExamined": "CHEST", "SeriesDescription": "LATERAL"}, None),
        ({"Modality": "DX", "BodyPartExamined": "KNEE"}, None),
        ({"Modality": "OP"}, "eyes"),
        ({"Modality": "OPT"}, None),
    ]:
        assert router.task_of(instance(**tags)) == task


@pytest.mark.parametrize(
    "text",
    ["", "[[rule]", "[rule]", "rule = [1]", "[[rule]]\nmodalty = 'CT'", "[[rule]]\nmodality = 1"],
)
def test_a_bad_file_of_rules_is_refused(tmp_path, text):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(InvalidInput, match=r"rules\.toml: .*; write \[\[rule]]"):
        read_rules(tmp_path / "rules.toml")


def test_trust_takes_addresses_networks_and_names():
    trust = Trust("192.0.2.7, 198.51.100.0/24,localhost")
    for host in "192.0.2.7", "198.51.100.9", "::ffff:192.0.2.7", "127.0.0.1":
        assert host in trust
    assert "192.0.2.8" not in trust


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("127.0.0.0/8,::1", "127.0.0.1"),
        ("192.0.2.7,localhost", "0.0.0.0"),
        ("::1", "::1"),
        ("2001:db8::7", "::"),
    ],
)
def test_it_listens_where_those_that_it_trusts_can_connect(text, host):
    assert Trust(text).host == host


@pytest.mark.parametrize("text", ["", "192.0.2.300", "192.0.2.7/24", "10", "*"])
def test_a_mistyped_address_trusts_nobody(text):
    with pytest.raises(InvalidInput, match="--trust"):
        Trust(text)


@pytest.mark.parametrize("text", ["host:104", "A@host", "@host:104", "SEVENTEEN-LETTERS@host:104"])
def test_a_mistyped_archive_is_refused(text):
    with pytest.raises(InvalidInput):
        Archive(text, "COINFER")
