"""The `fedsharc-sensor` command, of the distribution that only detects."""

from fedsharc.cli.application import application
from fedsharc.cli.detect import detect

app = application("fedsharc-sensor", "Raise alerts with a model that fedsharc has trained.")
app.command()(detect)
