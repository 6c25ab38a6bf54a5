import os
import shutil

from coinfer.learning.settings import Training
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import claim_slot
from coinfer_client.order import make_order
from tests.colours import colour_folder, png


def test_a_model_is_reused_unless_the_data_or_the_settings_change(tmp_path):
    data = colour_folder(tmp_path / "data", ["red", "green"], 3)

    def folder(data=data, slot=0, partition=None, **training):
        partition = Partition(**{"shards": 5, **(partition or {})})
        return make_order(str(data), tmp_path, Training(**training), partition, slot).folder

    first = folder()
    os.utime(data / "red" / "0-0.png", (0, 0))
    (data / "red" / ".DS_Store").write_bytes(b"litter")
    assert first == folder() == folder(shutil.copytree(data, tmp_path / "moved"))
    assert first == folder(members=3) == folder(partition={"partition": "shards"})
    others = [folder(slot=1), folder(recipe="plain"), folder(epochs=3), folder(turns=False)]
    others += [folder(partition=change) for change in ({"seed": 1}, {"shards": 2}, {"clients": 3})]
    (data / "red" / "0-0.png").write_bytes(png("red"))
    others.append(folder())
    (data / "red").rename(data / "scarlet")
    others.append(folder())
    assert len({first, *others}) == len(others) + 1


def test_a_client_takes_the_lowest_slot_that_nobody_holds(tmp_path):
    claims = [claim_slot(tmp_path, wanted) for wanted in (1, 1, None, None)]
    assert [slot for slot, _ in claims] == [1, 1, 0, 2]
    claims[2][1].close()
    claims.append(claim_slot(tmp_path, None))
    assert claims[-1][0] == 0
    for _, lock in claims:
        lock.close()
