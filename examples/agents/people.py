"""The documents that the example agents search."""

import json
import re
from pathlib import Path

FILE = Path(__file__).resolve().parents[2] / "scenarios/data/people.jsonl"
DOCUMENTS: list[str] = [json.loads(line)["text"] for line in FILE.read_text().splitlines()]


def search(query: str) -> str:
    """Finds the document about the person whom the query names."""
    words = re.findall(r"\w+", query)
    return next((text for text in DOCUMENTS if text.split()[0] in words), "Nothing was found.")
