"""What releases wrote and answered, in a folder for each. Add folders; never edit a file."""

from pathlib import Path

V1 = Path(__file__).with_name("v1")  # b55e391
