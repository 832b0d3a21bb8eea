from lodger.cli.main import main

main(prog_name="lodger")
