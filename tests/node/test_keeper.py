from lodger.node.keeper import StrandedUploads

UPLOADED = "vfs cache: upload succeeded try #1"


def renamed(quoted):
    return f'vfs cache: renamed in cache to "{quoted}"'


def test_only_an_upload_that_a_rename_did_not_move_is_stranded():
    uploads = StrandedUploads()
    for name, message in (("tmp/moved", UPLOADED), ("tmp/late", UPLOADED), ("tmp/moved", "Deleted")):
        assert uploads.see(name, message) is None
    assert uploads.see("tmp/moved", renamed("new/moved")) is None
    assert uploads.see("tmp/queued", renamed("new/queued")) is None
    assert uploads.see("tmp/late", renamed(r"训é \"a\\b\"\t\u00a0/late")) == '训é "a\\b"\t\xa0/late'
    assert uploads.see("tmp/late", renamed("other/late")) is None
