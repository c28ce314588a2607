from fedsharc.cli.main import app

app(prog_name="fedsharc")
