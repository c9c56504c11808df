import json
import re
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


def compose(*flags, cwd=ROOT):
    return json.loads(output("docker-compose", *flags, "config", "--format", "json", cwd=cwd))


def documented(words):
    """The first command in docs/deploy.md that has these words."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    return next(line for line in "".join(blocks).splitlines() if words in line)


def redis_maxmemory():
    return int(re.search(r"^maxmemory (\d+)gb$", (DEPLOY / "redis/redis.conf").read_text(), re.M)[1]) * 2**30
