"""Works out all that `lodger init` will write, and only then writes it."""

import os
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import yaml

from lodger.config.overrides import with_digests
from lodger.config.project import (
    PROGRAM,
    SPARE_VENV,
    VENV,
    Project,
    check_stack_name,
    ignore_local_files,
    project_files,
    write_project,
)
from lodger.config.stack_config import CLUSTER, FROM, OVERRIDES, PLACEMENT, StackConfig
from lodger.config.stack_edit import stack_text
from lodger.config.stack_file import read_stack_source, read_stack_text
from lodger.config.target import Loaded, Target
from lodger.errors import InputError, LodgerError, Severity, select
from lodger.launch import environment
from lodger.launch.initial_settings import (
    choices,
    config_text,
    credential_warnings,
    in_project,
    load_with_fallbacks,
    stack_settings,
)
from lodger.model import clouds
from lodger.model.names import StackId
from lodger.model.plan import Plan
from lodger.planner.resolve import resolve
from lodger.planner.task_buckets import propose_sign_in
from lodger.settings.keys import parse_keys, read_key_file
from lodger.settings.layers import Layer, layer_of, merge_layers, nest, value_at
from lodger.settings.models import Cloud
from lodger.system.programs import call, call_interactively


def propose_auto_stop(plan: Plan) -> tuple[dict[str, Any], list[str]]:
    """Settings and notes. `plan` is that of the cluster without the stop."""
    if plan.unstoppable_pools or not plan.spec.node_script:
        note = "auto_stop: left out, because these nodes cannot stop by themselves. To end their cost, destroy them."
        return {"auto_stop": None}, [note]
    if plan.spec.identity is None and clouds.rules(plan.cloud).STOPS_BY_IDENTITY:
        return {"identity": {}}, ["identity: added, since a node needs one to stop itself. See admin_commands."]
    return {}, []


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


ME = "me"
#: It answers over IPv4 only, as the nodes do.
_SERVICE = "https://api.ipify.org"


def ranges_in(written: Sequence[str]) -> tuple[list[str], list[str]]:
    """The ranges of `--allow-from`, and notes. Only `me` makes a network call."""
    ranges = [each.strip() for text in written for each in text.split(",")]
    if ME not in map(str.lower, ranges):
        return ranges, []
    own = f"{_look_up()}/32"
    note = f"--allow-from {ME}: is {own}, as {_SERVICE} sees it. Behind a proxy or a VPN, SSH may come from another."
    return [own if each.lower() == ME else each for each in ranges], [note]


def _look_up() -> IPv4Address:
    import httpx

    try:
        return IPv4Address(httpx.get(_SERVICE, params={"format": "json"}, timeout=10).raise_for_status().json()["ip"])
    except (httpx.HTTPError, OSError, ValueError, LookupError, TypeError, ImportError) as error:
        raise LodgerError(
            f"--allow-from {ME}: {_SERVICE} did not tell your address ({type(error).__name__}). "
            "Give it yourself, like --allow-from 203.0.113.7"
        ) from None


_IDLE = ("auto_stop", "idle")


@dataclass(frozen=True)
class NewStack:
    name: str
    project: Project
    is_new_project: bool
    text: str
    loaded: Loaded
    #: On the files as they were read, those that the stack does not keep included.
    notes: Sequence[str]
    warnings: Sequence[str]
    key_file: str | None

    @property
    def plan(self) -> Plan:
        return self.loaded.plan

    @property
    def lacks_key(self) -> bool:
        return _lacks_key(self.plan)


@dataclass
class Written:
    paths: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Lines for a shell, which end in `pulumi up`.
    commands: list[str] = field(default_factory=list)


def prepare(stack: str, target: Target, allow_from: Sequence[str], folder: Path, *, force: bool) -> NewStack:
    found = Project.find(folder)
    project = _checked(found) if found else _new_project(folder)
    path = project.stack_path(stack)
    before = project.read_stack(stack).data["config"] if path.exists() else {}
    is_taken = CLUSTER in before or FROM in before
    if is_taken and not force:
        raise InputError.at(str(path), "already describes a cluster. Choose another stack name, or pass --force.")
    text_before = read_stack_source(path, path.name) if path.exists() else ""

    def config_with(settings: dict[str, object]) -> tuple[str, StackConfig]:
        text = stack_text({PLACEMENT: None, OVERRIDES: None, **settings}, text_before)
        return text, project.config_in(read_stack_text(text, path.name))

    stack_id = StackId(project.name, check_stack_name(stack))
    files, sets = target.input_files(), target.set_layers()
    if allow_from:
        sets.append(Layer("--allow-from", {"ssh": {"allow_from": list(allow_from)}}))

    def read_input(*more: Layer) -> tuple[list[Layer], Plan]:
        layers, problems = config_with({FROM: None, CLUSTER: {}})[1].layers(project.root, files, [*sets, *more])
        return layers, resolve(layers, stack_id, folder, leave_open=["key"], earlier=problems)

    stop_notes: list[str] = []
    given = config_with({FROM: None, CLUSTER: {}})[1].layers(project.root, files, sets)[0]
    if value_at(merge_layers(given), _IDLE) and (source := layer_of(given, _IDLE)) and source.is_input_file:
        stop_settings, stop_notes = propose_auto_stop(read_input(Layer("lodger init", nest(_IDLE, None)))[1])
        sets.append(Layer("lodger init", stop_settings))
    layers_seen, seen = read_input()
    # Kept disks may wait in the zone that the stack had.
    zone = str(value_at(before, (PLACEMENT, "zone")) or value_at(before, (CLUSTER, "zone")))
    if seen.spec.zone is None and clouds.rules(seen.cloud).region_of(zone) == seen.region:
        sets.append(Layer("lodger init", {"zone": zone}))
        layers_seen, seen = read_input()
    sign_in = propose_sign_in(seen.spec)
    if sign_in.settings:
        sets.append(Layer("lodger init", sign_in.settings))
        layers_seen, seen = read_input()
    seen.require_sound_task()

    own_key = find_public_key(seen.cloud, seen.spec.ssh.private_key) if _lacks_key(seen) else None
    # Another id would rename, and so replace, every resource of a stack that is up.
    unique_id = value_at(before, (CLUSTER, "unique_id")) if is_taken else secrets.token_hex(4)
    chosen = choices(
        seen, [own_key[1]] if own_key else seen.public_keys, seen.spec.unique_id or unique_id, is_new=not is_taken
    )
    notes = [*seen.notes, *sign_in.notes, *stop_notes]
    private_key = seen.spec.ssh.private_key
    if private_key and _lacks_key(seen) and (own_key is None or own_key[0] != f"{private_key}.pub"):
        chosen["ssh"]["private_key"] = None
        notes.append(f"ssh.private_key: not used, because {private_key}.pub holds no key for this cloud.")
    settings = stack_settings(files, sets, chosen, project.root, folder)
    account, account_notes = clouds.rules(seen.cloud).account_config(seen, config_with(settings)[1].text)
    notes += account_notes
    text, config = config_with(account | settings)
    loaded = load_with_fallbacks(config, seen, project.root)
    config = with_digests(loaded.config, project.root, before=StackConfig(), given=files)
    text, plan = config_text(project, text, path.name, config), loaded.plan
    # A file that the stack does not keep has its say only here.
    dropped = [layer for layer, file in zip(layers_seen, files, strict=False) if not in_project(file, project.root)]
    from_files = [str(warning) for layer in dropped for warning in select(layer.findings, Severity.WARNING)]
    warnings = [
        *plan.warnings,
        *project.warnings,
        *from_files,
        *map(str, credential_warnings(settings[CLUSTER], path.name)),
    ]
    return NewStack(
        stack,
        project,
        found is None,
        text,
        replace(loaded, config=config, project=project),
        notes,
        warnings,
        own_key[0] if own_key else None,
    )


def _lacks_key(plan: Plan) -> bool:
    return not plan.public_keys and clouds.rules(plan.cloud).needs_key(plan.spec)


def _checked(project: Project) -> Project:
    program = project.root / str(project.settings.get("main") or "") / PROGRAM
    runtime = project.settings.get("runtime")
    is_python = "python" in (runtime, value_at(runtime, ("name",)))
    if not is_python or (program.is_file() and b"lodger" not in program.read_bytes()):
        raise InputError.at(
            str(project.root), "is a Pulumi project that does not run Lodger. Run init in a folder outside it."
        )
    return project


def _new_project(folder: Path) -> Project:
    if os.pathsep in str(folder):
        raise InputError.at(str(folder), f"has a '{os.pathsep}' in its path, where Python makes no venv. Use another.")
    program = folder / PROGRAM
    if program.exists() and (not program.is_file() or program.read_bytes() != project_files()[PROGRAM].encode()):
        raise InputError.at(str(program), "is in the way of the project's own. Run init in a new folder.")
    is_users_own = (folder / VENV).exists() and not environment.has_lodger(folder / VENV)
    return Project(folder, yaml.safe_load(project_files(SPARE_VENV if is_users_own else VENV)["Pulumi.yaml"]))


def write(new: NewStack, folder: Path) -> Written:
    written = Written()
    try:
        _write_files(new, written)
    except OSError as error:
        raise LodgerError(f"{error.filename} cannot be written: {error.strerror}.") from None
    if folder != new.project.root:
        written.commands.insert(0, shlex.join(["cd", str(new.project.root)]))
    written.commands += commands_to_make_key() if new.lacks_key else []
    written.commands.append(shlex.join(["pulumi", "stack", "select", "--create", new.name]))
    written.commands += [command_to_add_key()] if new.lacks_key else []
    written.commands.append("pulumi up")
    return written


def _write_files(new: NewStack, written: Written) -> None:
    root, path = new.project.root, new.project.stack_path(new.name)
    venv = value_at(new.project.settings, ("runtime", "options", "virtualenv"))
    requirement = environment.own_requirement()
    if new.is_new_project:
        write_project(root, venv)
        ignore_local_files(root, venv)
        written.paths += [root / name for name in (*project_files(), ".gitignore")]
        if requirement and not (root / environment.REQUIREMENTS).exists():
            (root / environment.REQUIREMENTS).write_text(f"{requirement}\n", encoding="utf-8")
            written.paths.append(root / environment.REQUIREMENTS)
        else:
            written.notes.append(f"teammates must install Lodger into {venv} from where you got it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(new.text, encoding="utf-8")
    written.paths.append(path)
    if not isinstance(venv, str) or environment.has_lodger(root / venv):
        return
    if not (root / venv).exists():
        environment.link_environment(root / venv)
        written.paths.append(root / venv)
    elif requirement:
        arguments = requirement.split(" ", 1) if requirement.startswith("-e ") else [requirement]
        written.commands.append(
            shlex.join([str(environment.python_of(root / venv)), "-m", "pip", "install", *arguments])
        )
    else:
        written.notes.append(f"{venv} lacks Lodger. Install it there from where you got it.")
