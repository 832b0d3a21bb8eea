"""Azure Container Registry, which gives a password in exchange for a node's access token."""

import re
import shlex

from lodger.spec.models import Grant

USER = "00000000-0000-0000-0000-000000000000"
#: A registry's name has no hyphen, and its host may have a hash after one.
HOST = re.compile(r"(?P<name>[a-z0-9]+)(?:-[a-z0-9]+)?\.azurecr\.io")


def pull_grant(image: str) -> Grant | None:
    host = image.partition("/")[0].lower()
    return Grant(role="AcrPull", scope=f"https://{host}") if HOST.fullmatch(host) else None


def password_script(host: str, identity: str | None) -> str:
    query = ["api-version=2018-02-01", "resource=https://containerregistry.azure.net"]
    query += [f"msi_res_id={identity}"] if identity else []
    fields = shlex.join(word for each in query for word in ("--data-urlencode", each))
    url = "${AZURE_POD_IDENTITY_AUTHORITY_HOST:-http://169.254.169.254}/metadata/identity/oauth2/token"
    exchange = ["--data", f"grant_type=access_token&service={host}", "--data-urlencode", "access_token@-"]
    return (
        f"ask --noproxy '*' --get --header 'Metadata: true' {fields} \"{url}\" | json_field access_token | "
        f"ask {shlex.join([*exchange, f'https://{host}/oauth2/exchange'])} | json_field refresh_token"
    )
