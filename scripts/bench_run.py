"""Times an empty task beside one plain `ssh` to each node, on real SSH servers on loopback. Run by `make bench`."""

import statistics
import tempfile
from importlib import import_module
from pathlib import Path

import click

from bench import seconds


@click.command(help=__doc__)
@click.option("--nodes", default=16)
@click.option("--runs", default=7, help="Each figure is the median of this many.")
def main(nodes: int, runs: int) -> None:
    # The tests' own nodes, which have no types.
    fixtures = import_module("jobs.loopback")
    with tempfile.TemporaryDirectory() as scratch:
        loopback = fixtures.Loopback(Path(scratch))
        config = loopback.home / ".ssh" / "config"
        # The tests choose a quicker key exchange than users get.
        config.write_text(config.read_text().replace(fixtures.QUICK_KEY_EXCHANGE, ""))
        try:
            servers = loopback.cluster(nodes)
            loopback.configure(task={"run": "true"})

            def plain() -> None:
                for login in [loopback.spawn("ssh", "-F", config, server.address, "true") for server in servers]:
                    fixtures.finish(login)

            times = [(seconds(lambda: loopback.lodger("run", "dev")), seconds(plain)) for _ in range(runs)]
        finally:
            loopback.close()
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    click.echo("\n| Nodes | `lodger run` | Plain `ssh` | Ratio |\n|---|---|---|---|")
    click.echo(f"| {nodes} | {ours:.1f} s | {theirs:.1f} s | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
