"""The documents that the example agents search."""

import json
import re
from pathlib import Path

FILE = Path(__file__).resolve().parents[2] / "scenarios/data/people.jsonl"
DOCUMENTS: list[str] = [json.loads(line)["text"] for line in FILE.read_text().splitlines()]


def search(query: str) -> str:
    """Finds the document about the person whose name the query starts with."""
    name = re.findall(r"\w+", query)[:1]
    return next((text for text in DOCUMENTS if text.split()[:1] == name), "Nothing was found.")
