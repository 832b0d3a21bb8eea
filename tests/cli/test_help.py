from click.testing import CliRunner

from lodger.cli.main import main


def test_the_sandboxs_help_lists_the_commands_that_it_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: lodger\nruntime: python\n")
    refusal = CliRunner().invoke(main, ["sandbox", "--", "lodger", "ssh", "dev"]).stderr
    _, commands = refusal.strip().split("Lodger's commands: ")
    assert f"Lodger commands: {commands}" in " ".join(CliRunner().invoke(main, ["sandbox", "--help"]).stdout.split())
