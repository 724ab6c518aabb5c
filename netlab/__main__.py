from netlab.cli.main import run

run()
