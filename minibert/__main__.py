from minibert.cli import run

run()
