"""`lodger ssh` and the plain config, against real SSH servers."""

import json
import shutil
import sys

from jobs.loopback import USER, finish, make_key, node
from lodger.planner.ssh_config import render

WHERE = "echo $HOME"


def reached(result):
    return result.stdout.strip()


def test_plain_ssh_reaches_a_private_node_through_the_head(loopback):
    head, worker = loopback.server(), loopback.server()
    key = loopback.home / 'it\'s 100% "my" \\ #key'
    shutil.move(loopback.key, key)
    record = loopback.deploy(node(head, public_ip=head.address), node(worker, index=1), private_key=str(key))
    config = loopback.folder / "config"
    config.write_text(f"{render(record)}Host *\nInclude {loopback.home}/.ssh/config\n")
    assert reached(finish(loopback.spawn("ssh", "-F", config, "dev-main-1", WHERE))) == str(worker.home)
    assert head.forwarded_to(worker)


def test_a_node_is_chosen_by_key_pool_or_name_and_by_default_is_the_head(loopback):
    head, worker = loopback.server(), loopback.server()
    loopback.deploy(node(head, "cpu"), node(worker, "gpu"))
    assert reached(loopback.lodger("ssh", "dev", "--", WHERE)) == str(head.home)
    for name in ("gpu-0", "gpu", "vm-gpu-0"):
        assert reached(loopback.lodger("ssh", "dev", name, "--", WHERE)) == str(worker.home)
    assert "Did you mean 'gpu-0'?" in loopback.lodger("ssh", "dev", "gpu0", status=2).stderr


def test_several_words_arrive_as_they_are_and_the_status_comes_back(loopback):
    loopback.cluster()
    result = loopback.lodger("ssh", "dev", "--", "sh", "-c", 'echo "$1"; exit 7', "--help", "a  $HOME; b", status=7)
    assert result.stdout == "a  $HOME; b\n"


def test_a_changed_host_key_is_refused_unless_the_node_was_replaced(loopback):
    (server,) = loopback.cluster()
    loopback.lodger("ssh", "dev", "--", "true")
    server.stop()
    make_key(server.folder / "host_key")
    server.start()
    assert "Host key verification failed" in loopback.lodger("ssh", "dev", "--", "true", status=255).stderr
    assert "Host key verification failed" in loopback.lodger("run", "dev", "--set", "task.run=ls", status=1).stderr
    loopback.deploy(node(server, uid="2"))
    loopback.lodger("ssh", "dev", "--", "true")


def test_a_proxy_command_keeps_its_tokens(loopback):
    gate, server = loopback.server(), loopback.server()
    loopback.deploy(node(server), proxy_command=f"ssh -F {loopback.home}/.ssh/config -W %h:%p {USER}@{gate.address}")
    assert reached(loopback.lodger("ssh", "dev", "--", WHERE)) == str(server.home)
    assert gate.forwarded_to(server)


def test_iap_tunnels_through_gcloud(loopback):
    gate, server = loopback.server(), loopback.server()
    tunnel = f"ssh -F ~/.ssh/config -W {server.address}:{loopback.port} {gate.address}"
    loopback.program("gcloud", f'echo "$*" >~/gcloud.log; exec {tunnel}')
    loopback.deploy(node(server, private_ip=None), iap=True)
    assert reached(loopback.lodger("ssh", "dev", "--", WHERE)) == str(server.home)
    assert (loopback.home / "gcloud.log").read_text() == (
        "compute start-iap-tunnel vm-main-0 22 --listen-on-stdin --project=my-project --zone=us-central1-a "
        "--verbosity=warning\n"
    )


def test_the_key_of_todays_config_wins_and_a_broken_config_locks_nobody_out(loopback):
    server = loopback.server()
    shutil.move(loopback.key, loopback.project / "key")
    make_key(loopback.project / "old")
    loopback.deploy(node(server), private_key="old")
    loopback.configure(ssh={"private_key": "key"})
    loopback.lodger("ssh", "dev", "--", "true")
    loopback.deploy(node(server), private_key="key")
    loopback.configure(cloud="neither")
    loopback.lodger("ssh", "dev", "--", "true")


def test_a_stack_without_a_cluster_says_what_to_run(loopback):
    loopback.write_state()
    assert "pulumi up --stack dev" in loopback.lodger("ssh", "dev", status=1).stderr


def test_one_of_several_clusters_is_chosen_by_name_even_when_it_is_secret(loopback):
    first = loopback.deploy(node(loopback.server(start=False)))
    secret = {
        "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270",
        "plaintext": json.dumps({**first.model_dump(), "name": "other"}),
    }
    loopback.write_state(first.model_dump(), secret)
    assert "dev, other" in loopback.lodger("ssh", "dev", "--config", status=2).stderr
    assert "other-main-0" in loopback.lodger("ssh", "dev", "--cluster", "other", "--config").stdout


def test_the_shell_completes_a_stacks_name(loopback):
    typed = {"_LODGER_COMPLETE": "bash_complete", "COMP_WORDS": "lodger ssh d", "COMP_CWORD": "2"}
    program = "from lodger.cli.main import main; main(prog_name='lodger')"
    assert finish(loopback.spawn(sys.executable, "-c", program, **typed)).stdout == "plain,dev\n"
