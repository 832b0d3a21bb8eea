"""Amazon S3, Cloudflare R2 and the services that act like them take keys, and know no identity of ours."""

from collections.abc import Mapping

from lodger.settings.models import ClusterSpec, Grant
from lodger.settings.task import Bucket, SignIn

CLOUD = None
make_sas = None
_KEYS = {"access_key_id": "ACCESS_KEY_ID", "secret_access_key": "SECRET_ACCESS_KEY", "session_token": "SESSION_TOKEN"}


def missing_setting(bucket: Bucket, spec: ClusterSpec) -> str | None:
    if bucket.store == "r2" and "r2" not in spec.buckets.endpoints:
        return "R2 has an address for each account. Pass --set buckets.endpoints.r2=URL"
    return None


def key_variables(bucket: Bucket) -> dict[str, str]:
    prefix = "R2" if bucket.store == "r2" else "AWS"
    return {option: f"{prefix}_{name}" for option, name in _KEYS.items()}


def rclone_options(bucket: Bucket, sign_in: SignIn, endpoint: str | None, values: Mapping[str, str]) -> dict[str, str]:
    provider = "Cloudflare" if bucket.store == "r2" else "Other" if endpoint else "AWS"
    keys = {option: values[option] for option in _KEYS if option in values}
    place = {"endpoint": endpoint} if endpoint else {}
    return {"type": "s3", "provider": provider, "no_check_bucket": "true", **place, **keys}


def create_command(bucket: Bucket, spec: ClusterSpec) -> list[str]:
    endpoint = spec.buckets.endpoints.get(bucket.store)
    return ["aws", "s3", "mb", f"s3://{bucket.name}", *([f"--endpoint-url={endpoint}"] if endpoint else [])]


def narrowest_grant(bucket: Bucket, *, writes: bool) -> Grant | None:
    return None


def allows(grant: Grant, bucket: Bucket, *, writes: bool) -> bool:
    return False
