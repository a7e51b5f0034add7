"""Writes this folder's fixtures: the same rows, as Hugging Face datasets and pandas export them.

Run it with `python tests/data/exports.py`. The tests compare each file with `rows.jsonl`.
"""

import datetime
import decimal
import json
from pathlib import Path
from typing import Any

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent


def row(code: str, question: str, answer: int, weight: float, tags: list[str]) -> dict[str, Any]:
    return {
        "code": code,
        "question": question,
        "answer": answer,
        "weight": weight,
        "hard": answer > 10,
        "meta": {"level": len(tags), "tags": tags},
        "chat": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": question},
        ],
    }


ROWS = [
    row("007", 'Café, "crème"; or tea?', 7, 0.5, ["drink", "été"]),
    row("010", "二行目\nПривет 🙂", -3, 2.25, []),
    row("123", "مرحبا\t1/2", 1200, 1.0, ["a,b"]),
]


def main() -> None:
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
    (HERE / "rows.jsonl").write_text("".join(lines), encoding="utf-8")

    dataset = datasets.Dataset.from_list(ROWS)
    dataset.to_parquet(HERE / "datasets.parquet")
    dataset.to_json(HERE / "datasets.json")
    dataset.to_csv(HERE / "datasets.csv")
    dataset.save_to_disk(str(HERE / "datasets-saved"), num_shards=2)

    # An index that is no range is stored as a column, as it is after filtering.
    frame = pd.DataFrame(ROWS, index=[5, 2, 9]).astype({"code": "category"})
    frame.to_parquet(HERE / "pandas.parquet")
    frame.to_parquet(HERE / "pandas-zstd.parquet", compression="zstd", row_group_size=2)
    frame.to_parquet(HERE / "pandas-gzip.parquet", compression="gzip")
    frame.to_json(HERE / "pandas.json", orient="records", indent=2)
    frame.to_json(HERE / "pandas-columns.json")
    frame.to_csv(HERE / "pandas.csv")

    types = {
        "single": pa.array([0.5], pa.float32()),
        "missing": pa.array([float("nan")]),
        "absent": pa.array([None], pa.string()),
        "large": pa.array(["text"], pa.large_string()),
        "day": pa.array([datetime.date(2024, 2, 29)]),
        "price": pa.array([decimal.Decimal("1.50")]),
    }
    pq.write_table(pa.table(types), HERE / "types.parquet")

    noon = 1_709_208_000
    exact = {
        "nanoseconds": pa.array([noon * 10**9 + 123_456_789], pa.timestamp("ns")),
        "zoned": pa.array([(noon - 3600) * 1000 + 250], pa.timestamp("ms", "Europe/Oslo")),
        "nested": pa.array([[noon * 10**9 + 123_456_789]], pa.list_(pa.timestamp("ns"))),
        "time": pa.array([datetime.time(1, 2, 3)]),
        "text": pa.array(["héllo".encode()]),
        "bytes": pa.array([b"\xff\x00"]),
        "tenth": pa.array([0.1], pa.float32()),
    }
    pq.write_table(pa.table(exact), HERE / "exact.parquet")
    spark = pa.table({"end": pa.array([253_402_214_400], pa.timestamp("s"))})
    pq.write_table(
        spark, HERE / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    pd.DataFrame({"n": [1]}).to_feather(HERE / "pandas.arrow")


if __name__ == "__main__":
    main()
