"""The node script formats only a blank disk. Files stand in for the devices, which `make test-boot` has for real."""

import getpass

import pytest

from lodger.node.upkeep import setup
from lodger.node.upkeep.system import UnmetError

GB = 1 << 30
EXT4 = "TYPE=ext4\nUSAGE=filesystem"


class Device:
    def __init__(self, folder):
        self.file, self.signature, self.programs = folder / "sdb", "", []

    def fill(self, gb=1, data_at=None, signature=""):
        self.signature = signature
        with self.file.open("wb") as file:
            file.truncate(gb * GB)
            if data_at is not None:
                file.seek(data_at)
                file.write(b"data")

    def run(self, program, *_, **__):
        self.programs.append(program)
        return self.signature if program == "blkid" else ""


@pytest.fixture
def device(tmp_path, monkeypatch):
    device = Device(tmp_path)
    monkeypatch.setattr(setup, "run", device.run)
    monkeypatch.setattr(setup, "_devices", lambda patterns: patterns)
    monkeypatch.setattr(setup, "_size", lambda _: device.file.stat().st_size)
    return device


def mount(keep, device, *more_devices):
    path = device.file.with_name("data")
    setting = {"name": "disks.data", "path": str(path), "gb": 1, "devices": [str(device.file), *more_devices]}
    keep(setting, getpass.getuser(), {})


@pytest.mark.parametrize(
    ("keep", "signature", "is_formatted"),
    [
        (setup.keep_data_disk, "", True),
        (setup.keep_data_disk, EXT4, False),
        (setup.keep_scratch, "", True),
        (setup.keep_scratch, f"{EXT4}\nLABEL=lodger-scratch", False),
    ],
)
def test_a_disk_is_formatted_once_and_then_mounted_as_it_is(device, keep, signature, is_formatted):
    device.fill(signature=signature)
    mount(keep, device)
    assert ("mkfs.ext4" in device.programs, "mount" in device.programs) == (is_formatted, True)


@pytest.mark.parametrize(
    ("keep", "content"),
    [
        (setup.keep_data_disk, {"data_at": 4096}),
        (setup.keep_data_disk, {"data_at": GB - 4096}),
        (setup.keep_data_disk, {"gb": 2}),
        (setup.keep_data_disk, {"signature": "PTTYPE=gpt"}),
        (setup.keep_data_disk, {"signature": "TYPE=crypto_LUKS\nUSAGE=crypto"}),
        (setup.keep_scratch, {"signature": EXT4}),
    ],
)
def test_a_disk_that_may_hold_someones_data_is_left_alone(device, keep, content):
    device.fill(**content)
    with pytest.raises(UnmetError):
        mount(keep, device)
    assert set(device.programs) == {"blkid"}


def test_local_disks_that_hold_data_are_not_joined_into_an_array(device):
    device.fill(signature=EXT4)
    with pytest.raises(UnmetError):
        mount(setup.keep_scratch, device, str(device.file))
    assert set(device.programs) == {"blkid"}


def test_a_mount_never_hides_files(device):
    device.fill(signature=EXT4)
    device.file.with_name("data").mkdir()
    device.file.with_name("data").joinpath("results").touch()
    with pytest.raises(UnmetError):
        mount(setup.keep_data_disk, device)
    assert "mount" not in device.programs
