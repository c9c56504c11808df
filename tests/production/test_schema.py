import subprocess
import sys
from pathlib import Path

from tests.servers import segb_server


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_schema(tmp_path):
    with segb_server(env={"SEGB_API_KEY": "engine", "SEGB_ADMIN_KEY": "sesame"}) as url:
        finished = subprocess.run(
            [
                Path(sys.executable).with_name("schemathesis"),
                *("run", f"{url}/openapi.json", "--header", "Authorization: Bearer sesame"),
                *("--checks", "not_a_server_error,response_schema_conformance"),
                *("--phases", "examples,coverage,fuzzing", "--max-examples", "40", "--seed", "0"),
                *("--suppress-health-check", "all", "--generation-database", "none"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert finished.returncode == 0, finished.stdout[-5000:]
