import json
import subprocess
from pathlib import Path

from tests.servers import need

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def output(*command, **options):
    need(command[0])
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def compose(*flags):
    return json.loads(output("docker-compose", *flags, "config", "--format", "json", cwd=ROOT))
