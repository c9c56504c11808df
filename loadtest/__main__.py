"""`python -m loadtest`: start Redis and the service, run Locust against them, and stop them."""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

from loadtest.processes import redis_process, segb_process

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
SERVE_FLAGS = ("--model", "--workers", "--device", "--threads", "--deadline-ms")
LOCUST_FLAGS = {
    "--rate": "requests a second (default 200)",
    "--duration": "seconds (default 60)",
    "--p99-ms": "the run fails at or above this P99 (default 37.5)",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m loadtest", description=__doc__)
    for flag, meaning in (LOCUST_FLAGS | dict.fromkeys(SERVE_FLAGS, "as for segb serve")).items():
        parser.add_argument(flag, dest=flag, metavar="VALUE", help=meaning)
    given = {flag: value for flag, value in vars(parser.parse_args()).items() if value is not None}
    serve_flags = [f"{flag}={value}" for flag, value in given.items() if flag in SERVE_FLAGS]
    locust_flags = [f"{flag}={value}" for flag, value in given.items() if flag in LOCUST_FLAGS]

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, and so stops the servers
    with redis_process() as redis, segb_process("--redis-url", redis.url, *serve_flags) as service:
        locust = [sys.executable, "-m", "locust", "-f", str(LOCUSTFILE), "--headless", "--only-summary"]
        return subprocess.call([*locust, "--host", service.url, *locust_flags], cwd=LOCUSTFILE.parent.parent)


if __name__ == "__main__":
    sys.exit(main())
