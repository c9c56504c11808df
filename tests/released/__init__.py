"""What users stored with each release, written by that release. These files never change."""

from pathlib import Path

V1 = Path(__file__).parent / "v1"
