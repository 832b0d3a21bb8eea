"""Data disks, scratch space and keys on one GCP node. Each test brings its own settings."""

import struct

import pytest

from boot.cloud import Gcp
from boot.guest import GB, USER, content_of
from jobs.loopback import make_key

pytestmark = pytest.mark.boot

LOCAL = ("local0", "local1")
#: One Linux partition of 100 MB.
PARTITION_TABLE = bytes(446) + struct.pack("<4xB3xII", 0x83, 2048, 204800) + bytes(48) + b"\x55\xaa"


def pool(*names, **disks):
    disks = {**{name: {} for name in names}, **disks}
    disks = {name: {"gb": 10, "path": f"/{name}", **changes} for name, changes in disks.items()}
    return {"main": {"machine": "c3-standard-8-lssd", "scratch": "/scratch", "disks": disks}}


def add_blank(guest, *names):
    for name in names:
        guest.new_disk(name, 10)
        guest.attach(name)


def size_of(guest, path):
    return int(guest.sh(f"findmnt --bytes --noheadings --output SIZE --mountpoint {path}")) / GB


@pytest.fixture(scope="module")
def guest(new_guest):
    guest = new_guest(Gcp())
    add_blank(guest, "data")
    for number, name in enumerate(LOCAL):
        guest.new_disk(name, 1)
        guest.attach(name, driver="nvme", serial=f"local-nvme-ssd-{number}")
    guest.up(pools=pool("data"))
    guest.create()
    return guest


def test_a_blank_disk_and_two_local_ones_are_the_users_from_the_first_boot(guest):
    guest.up(pools=pool("data"))
    assert guest.problems() == {}
    assert guest.sh("touch /data/file /scratch/file; stat -c %U /data /scratch").split() == [USER, USER]
    assert 9.5 < size_of(guest, "/data") < 10
    assert 1.8 < size_of(guest, "/scratch") < 2


def test_a_disk_is_added_grown_moved_and_removed_on_a_running_node(guest):
    guest.up(pools=pool("more"))
    assert "is not attached" in guest.problems()["disks.more"]
    add_blank(guest, "more")
    assert guest.problems() == {}
    guest.sh("echo kept >/more/file")

    guest.grow("more", 20)
    guest.up(pools=pool(more={"gb": 20}))
    assert guest.problems() == {}
    assert 19 < size_of(guest, "/more") < 20

    guest.up(pools=pool(more={"gb": 20, "path": f"/home/{USER}/new/place"}))
    assert guest.problems() == {}
    assert guest.sh("cat new/place/file; ls -A /more; touch new/beside") == "kept"

    guest.detach("more")
    guest.up(pools=pool())
    assert guest.problems() == {}
    assert guest.sh("grep -c place /proc/mounts || true") == "0"


def test_a_disk_that_holds_data_is_never_formatted(guest):
    files = [
        guest.new_disk("raw", 10, b"no signature", at=5 << 20),
        guest.new_disk("tail", 10, b"no signature", at=10 * GB - 512),
        guest.new_disk("parted", 10, PARTITION_TABLE),
        guest.new_disk("larger", 11),
    ]
    before = [content_of(file) for file in files]
    for file in files:
        guest.attach(file.name)
    guest.up(pools=pool(*(file.name for file in files)))
    problems = guest.problems()
    assert [content_of(file) for file in files] == before
    assert "holds a partition table" in problems["disks.parted"]
    assert all("is not the blank disk" in problems[f"disks.{name}"] for name in ("raw", "tail", "larger"))
    assert "disks.parted: /dev/sd" in guest.status(status=1)[1]


def test_other_filesystems_are_mounted_as_they_are_and_grow(guest):
    kinds = ("btrfs", "xfs")
    guest.up(pools=pool())
    add_blank(guest, *kinds)
    guest.settle()
    for kind in kinds:
        device = f"/dev/disk/by-id/google-lodger-{kind}"
        guest.sh(f"sudo sh -ec 'mkfs.{kind} -q {device}; mount {device} /mnt; echo {kind} >/mnt/file; umount /mnt'")
    guest.up(pools=pool(*kinds))
    assert guest.problems() == {}
    # A mount that was made again would lose this.
    guest.sh("sudo mount -o remount,bind,noexec /btrfs")
    for kind in kinds:
        guest.grow(kind, 20)
    guest.up(pools=pool(**{kind: {"gb": 20} for kind in kinds}))
    assert guest.problems() == {}
    assert guest.sh("cat /btrfs/file /xfs/file; findmnt -no FSTYPE -O noexec /btrfs").split() == [*kinds, "btrfs"]
    assert all(size_of(guest, f"/{kind}") > 19 for kind in kinds)


def test_a_key_is_added_and_revoked_and_a_bad_answer_changes_nothing(guest, tmp_path):
    make_key(key := tmp_path / "key")
    assert not guest.admits(key)
    guest.up(pools=pool("data"), ssh={"extra_keys": [key.with_suffix(".pub").read_text().strip()]})
    assert guest.problems() == {}
    assert guest.admits(key)
    # Ubuntu starts sshd only at the first login.
    guest.sh("sudo systemctl stop ssh; sleep 25; sudo systemctl start ssh")
    assert "ssh.extra_keys: " not in guest.console
    try:
        for guest.cloud.fault in ((503, ""), (200, "<html>"), (200, "[]")):
            assert list(guest.problems()) == ["metadata"]
            assert guest.admits(key, "mountpoint /data")
    finally:
        guest.cloud.fault = None
    # With no setting left, the server has none.
    guest.up()
    assert guest.problems() == {}
    assert not guest.admits(key)


def test_files_outlive_a_reboot_and_the_boot_disk_and_blank_scratch_is_made_again(guest):
    guest.up(pools=pool("data"))
    guest.settle()
    guest.sh("echo kept | tee /data/file /scratch/file ~/file")
    guest.reboot()
    assert guest.problems() == {}
    assert guest.sh("cat /data/file /scratch/file ~/file; sync").split() == ["kept"] * 3

    guest.stop()
    for name in LOCAL:
        guest.new_disk(name, 1)
    guest.create()
    assert guest.problems() == {}
    assert guest.sh("cat /data/file; ls ~; ls /scratch; touch /data/new /scratch/new").split() == ["kept", "lost+found"]
    assert size_of(guest, "/scratch") > 1.8
