"""The user's own SSH key, or the commands that make one."""

from pathlib import Path

from lodger import clouds
from lodger.spec.key_formats import parse_keys
from lodger.spec.keys import read_key_file
from lodger.spec.models import Cloud
from lodger.system.programs import call, call_interactively

#: Those that ssh tries by itself, the best first.
_USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_rsa", "~/.ssh/id_ecdsa")
_NEW_KEY = _USUAL_KEYS[0]


def find_public_key(cloud: Cloud, private_key: str | None) -> tuple[str, str] | None:
    """The path and keys, one a line, of the first file that the cloud takes, starting with `private_key`'s .pub."""
    for path in (f"{each}.pub" for each in (private_key, *_USUAL_KEYS) if each):
        try:
            text = read_key_file(Path(path).expanduser())
            keys = parse_keys(text, clouds.rules(cloud).key_problem, several_on_a_line=True)
        except (OSError, ValueError, RuntimeError):
            continue
        return path, "\n".join(keys)
    return None


def commands_to_make_key() -> list[str]:
    if Path(_NEW_KEY).expanduser().exists():
        return [f"ssh-keygen -y -f {_NEW_KEY} > {_NEW_KEY}.pub"]
    folder = [] if (Path.home() / ".ssh").is_dir() else ["mkdir -m 700 ~/.ssh"]
    return [*folder, f"ssh-keygen -t ed25519 -f {_NEW_KEY}"]


def make_key(*, may_ask: bool) -> str:
    """Does what `commands_to_make_key` says, and returns the key's path. Unasked, a new key gets no passphrase."""
    private = Path(_NEW_KEY).expanduser()
    if private.exists():
        Path(f"{private}.pub").write_text(call(["ssh-keygen", "-y", "-f", str(private)]), encoding="utf-8")
    else:
        private.parent.mkdir(mode=0o700, exist_ok=True)
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-f", str(private)]
        call_interactively(command if may_ask else [*command, "-N", ""], private.parent)
    return _NEW_KEY


def command_to_add_key() -> str:
    return f'pulumi config set --path lodger:cluster.ssh.public_key "$(cat {_NEW_KEY}.pub)"'
