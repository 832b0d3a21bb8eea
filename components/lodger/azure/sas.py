"""Makes a shared access signature for one container, with the user's own login."""

import re
from datetime import datetime

from lodger.errors import LodgerError
from lodger.spec.buckets import Bucket
from lodger.system.programs import call_for_json


def make_sas(bucket: Bucket, expires: datetime, *, writes: bool, https_only: bool) -> str:
    """az fetches the account's key and signs with it, so the key never reaches Lodger or a node."""
    command = ["az", "storage", "container", "generate-sas", "--auth-mode=key", "--output=json"]
    command += [f"--account-name={bucket.account}", f"--name={bucket.name}", f"--expiry={expires:%Y-%m-%dT%H:%M:%SZ}"]
    command += [f"--permissions={'rcwdl' if writes else 'rl'}", *(["--https-only"] if https_only else [])]
    try:
        return str(call_for_json(command))
    except LodgerError as error:
        # az warns that it got no key, and then crashes for lack of one.
        cause = re.search(r"Skip querying account key due to failure: (.+)", str(error))
        raise LodgerError(
            f"No SAS could be made for {bucket.root_url}: {cause[1] if cause else error}\n"
            "The account must be in the subscription that `az account show` names, and you need the right to list "
            f"its keys. If it does not exist, make it with: az storage account create --name {bucket.account} "
            "--resource-group GROUP"
        ) from None
