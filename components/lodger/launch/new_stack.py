"""Works out all that `lodger init` will write, and only then writes it."""

import os
import secrets
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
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
from lodger.errors import Finding, InputError, LodgerError, Severity, select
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
from lodger.settings.layers import KeyPath, Layer, dotted, layer_of, merge_layers, nest, value_at

_IDLE = ("auto_stop", "idle")
_INIT = "lodger init"


@dataclass(frozen=True)
class NewStack:
    name: str
    project: Project
    is_new_project: bool
    text: str
    loaded: Loaded
    #: The plan's own warnings are not among these. They also cover the files that the stack does not keep.
    findings: Sequence[Finding]
    key_file: str | None

    @property
    def plan(self) -> Plan:
        return self.loaded.plan


@dataclass
class Written:
    paths: list[Path] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: These are lines for a shell, and the last is `pulumi up`.
    commands: list[str] = field(default_factory=list)


def lacks_key(plan: Plan) -> bool:
    return not plan.public_keys and clouds.catalog(plan.cloud).needs_key(plan.spec)


def prepare(stack: str, target: Target, allow_from: Sequence[str], folder: Path, *, force: bool) -> NewStack:
    if found := Project.find(folder):
        _check_project(found)
    project = found or _new_project(folder)
    path, root = project.stack_path(stack), project.root
    before = project.read_stack(stack).data["config"] if path.exists() else {}
    is_taken = CLUSTER in before or FROM in before
    if is_taken and not force:
        raise InputError.at(str(path), "already describes a cluster. Choose another stack name, or pass --force.")
    text_before = read_stack_source(path, path.name) if path.exists() else ""

    def config_with(settings: dict[str, object]) -> tuple[str, StackConfig]:
        text = stack_text({PLACEMENT: None, OVERRIDES: None, **settings}, text_before)
        return text, project.config_in(read_stack_text(text, path.name))

    files, sets = target.input_files(), target.set_layers()
    if allow_from:
        sets.append(Layer("--allow-from", {"ssh": {"allow_from": list(allow_from)}}))
    read = partial(config_with({FROM: None, CLUSTER: {}})[1].layers, root, files)
    zone = str(value_at(before, (PLACEMENT, "zone")) or value_at(before, (CLUSTER, "zone")))
    seen, layers, findings = _read_input(read, sets, StackId(project.name, check_stack_name(stack)), folder, zone)
    seen.require_sound_task()

    private_key = seen.spec.ssh.private_key
    own_key = environment.find_public_key(seen.cloud, private_key) if lacks_key(seen) else None
    key_file, keys = (own_key[0], [own_key[1]]) if own_key else (None, list(seen.public_keys))
    # Another id would rename, and so replace, every resource of a stack that is up.
    unique_id = value_at(before, (CLUSTER, "unique_id")) if is_taken else secrets.token_hex(4)
    chosen = choices(seen, keys, seen.spec.unique_id or unique_id, is_new=not is_taken)
    if private_key and lacks_key(seen) and key_file != f"{private_key}.pub":
        chosen["ssh"]["private_key"] = None
        findings.append(
            _note(("ssh", "private_key"), f"not used, because {private_key}.pub holds no key for this cloud.")
        )
    settings = stack_settings(files, sets, chosen, root, folder)
    account, account_notes = clouds.catalog(seen.cloud).account_config(seen, config_with(settings)[1].text)
    text, config = config_with(account | settings)
    loaded = load_with_fallbacks(config, seen, root)
    loaded = replace(loaded, config=with_digests(loaded.config, root, before=StackConfig(), given=files))

    findings += account_notes
    findings += (Finding("", each, Severity.WARNING) for each in project.warnings)
    # A file that the stack does not keep has its say only here.
    for layer in (layer for layer, file in zip(layers, files, strict=False) if not in_project(file, root)):
        findings += select(layer.findings, Severity.WARNING)
    findings += credential_warnings(settings[CLUSTER], path.name)
    text = config_text(project, text, path.name, loaded.config)
    return NewStack(stack, project, found is None, text, loaded, findings, key_file)


def _read_input(
    read: Callable[[Sequence[Layer]], tuple[list[Layer], list[Finding]]],
    sets: list[Layer],
    stack: StackId,
    folder: Path,
    stored_zone: str,
) -> tuple[Plan, list[Layer], list[Finding]]:
    """Returns the plan, its layers and its notes. What the cluster needs beyond the input is appended to `sets`."""

    def plan_with(*more: Layer) -> tuple[Plan, list[Layer]]:
        layers, problems = read([*sets, *more])
        return resolve(layers, stack, folder, leave_open=["key"], earlier=problems), layers

    given = read(sets)[0]
    notes: list[Finding] = []
    if value_at(merge_layers(given), _IDLE) and (layer := layer_of(given, _IDLE)) and layer.is_input_file:
        settings, notes = _settings_for_auto_stop(plan_with(Layer(_INIT, nest(_IDLE, None)))[0])
        sets.append(Layer(_INIT, settings))
    plan, layers = plan_with()
    sign_in = propose_sign_in(plan.spec)
    # Kept disks may wait in the zone that the stack had.
    keeps_zone = plan.spec.zone is None and clouds.catalog(plan.cloud).region_of(stored_zone) == plan.region
    if added := sign_in.settings | ({"zone": stored_zone} if keeps_zone else {}):
        sets.append(Layer(_INIT, added))
        plan, layers = plan_with()
    return plan, layers, [*select(plan.findings, Severity.NOTE), *sign_in.notes, *notes]


def _settings_for_auto_stop(plan: Plan) -> tuple[dict[str, Any], list[Finding]]:
    """`plan` is that of the cluster without the stop that a file asks for."""
    if plan.unstoppable_pools or not plan.spec.node_script:
        reason = "left out, because these nodes cannot stop by themselves. To end their cost, destroy them."
        return {"auto_stop": None}, [_note(("auto_stop",), reason)]
    if plan.spec.identity is None and clouds.catalog(plan.cloud).STOPS_BY_IDENTITY:
        reason = "added, since a node needs one to stop itself. See admin_commands."
        return {"identity": {}}, [_note(("identity",), reason)]
    return {}, []


def _note(path: KeyPath, message: str) -> Finding:
    return Finding(dotted(path), message, Severity.NOTE, path=path)


def _check_project(project: Project) -> None:
    program = project.root / str(project.settings.get("main") or "") / PROGRAM
    runtime = project.settings.get("runtime")
    is_python = "python" in (runtime, value_at(runtime, ("name",)))
    if not is_python or (program.is_file() and b"lodger" not in program.read_bytes()):
        raise InputError.at(
            str(project.root), "is a Pulumi project that does not run Lodger. Run init in a folder outside it."
        )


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
    select_stack = shlex.join(["pulumi", "stack", "select", "--create", new.name])
    if lacks_key(new.plan):
        written.commands += [*environment.commands_to_make_key(), select_stack, environment.command_to_add_key()]
    else:
        written.commands.append(select_stack)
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
            written.findings.append(
                Finding("", f"teammates must install Lodger into {venv} from where you got it.", Severity.NOTE)
            )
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
        written.findings.append(
            Finding("", f"{venv} lacks Lodger. Install it there from where you got it.", Severity.NOTE)
        )
