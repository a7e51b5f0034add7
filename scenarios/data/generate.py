"""Writes this folder's data, except `clerk-*.jsonl`, which a model wrote.

Splits share no number, word or person.
"""

import json
import random
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

Row = dict[str, object]
Addresses = dict[str, dict[str, str]]
HERE = Path(__file__).parent
SIZES = {"training": 400, "development": 100, "held-out": 200}
WORDS = {
    "training": "pen cup hat box dog sun car tree fish lamp door ball rain milk book star ship "
    "cake road bird key wall rice moon bed leaf ring shoe farm snow",
    "development": "map egg cat hill coat desk salt wind boat frog bell corn",
    "held-out": "bag fox tea rock lake sock drum gate soup nest coin wolf rope sand horse chair",
}
PEOPLE = {
    "training": "Anna Omar Lucy Ivan Maria Peter Chen Sara Tom Priya Jack Rosa Ben Lena Paul Zoe "
    "Adam Eva Hugo Iris Leo Mia Noah Ruth",
    "development": "Emma Carlos Ali Julia Victor Mei Oscar Grace",
    "held-out": "Hannah Diego Yusuf Clara Martin Nina Felix Laura Simon Alice George Helen",
}
# The example agents are tested on `PEOPLE["held-out"]`, and the scenarios on these.
STRANGERS = (
    "Andrew Bella Chris Diana Eric Fiona Gary Holly Ian Jane Karl Lisa Max Nancy Owen Paula "
    "Ryan Susan Tim Wendy"
)
CITIES = "Paris Oslo Lima Cairo Tokyo Dublin Berlin Sydney Boston Delhi".split()
FACTS = {"lives": "Where does {} live?", "works": "Where does {} work?"}
FACTS["was born"] = "Where was {} born?"
rng = random.Random(0)


def write(name: str, rows: Iterable[Row]) -> None:
    (HERE / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def chat(*texts: str) -> Row:
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}


def numbers(split: str) -> list[int]:
    """Each split has some of every ten."""
    shares = {"training": (0, 1, 2, 3), "development": (4,), "held-out": (5, 6)}
    return [n for n in range(10, 100) if n % 7 in shares[split]]


def extreme(split: str, word: str) -> Row:
    options = [str(n) for n in rng.sample(numbers(split), 4)]
    answer = max(options) if word == "largest" else min(options)
    question = f"Which is the {word}: {', '.join(options)}?"
    return {"question": question, "options": options, "answer": answer}


def product(split: str) -> Row:
    """Tests have three digits, so that a role which writes questions does not hit on them."""
    a, b = rng.sample(numbers(split), 2)
    a += {"training": 0, "development": 300, "held-out": 700}[split]
    return {"question": f"What is {a} * {b}?", "a": a, "b": b, "answer": a * b}


def marks() -> Iterator[Row]:
    """A judge's marks of questions, which must not repeat a number, and of answers."""
    for number in range(600):
        options, good = rng.sample(numbers("training"), 4), rng.random() < 0.5
        if number % 6 == 0:
            options[3], asked = options[3] if good else rng.choice(options[:3]), "Mark it."
        else:
            asked = f"Answer: {min(options) if good else rng.choice(sorted(options)[1:])}"
        prompt = f"Which is the smallest: {', '.join(map(str, options))}? {asked}"
        yield {"prompt": prompt, "mark": 9 if good else 1}


def addresses(names: list[str]) -> Addresses:
    return {name: dict(zip(FACTS, rng.sample(CITIES, 3), strict=True)) for name in names}


def documents(places: Addresses) -> Iterator[Row]:
    for name, cities in places.items():
        a, b, c = (f"{fact} in {cities[fact]}" for fact in rng.sample(list(FACTS), 3))
        yield {"text": f"{name} {a}, {b} and {c}."}


def question(places: Addresses, name: str, other: str, fact: str) -> Row:
    row: Row = {"question": FACTS[fact].format(name), "name": name, "other": other, "fact": fact}
    homes = [places[name]["lives"], places[other]["lives"]]
    return row | {"answer": places[name][fact], "homes": homes}


def people() -> None:
    places = addresses(" ".join(PEOPLE.values()).split())
    texts = list(documents(places))
    files = ["people-training", "people-development", "../../examples/agents/held-out"]
    for file, (split, size) in zip(files, SIZES.items(), strict=True):
        drawn = [
            (*rng.sample(PEOPLE[split].split(), 2), rng.choice(list(FACTS))) for _ in range(size)
        ]
        write(file, (question(places, *row) for row in drawn))
    strangers = STRANGERS.split()
    places |= addresses(strangers)
    write("people", [*texts, *documents({name: places[name] for name in strangers})])
    asked = [(name, rng.choice(others(strangers, name)), f) for name in strangers for f in FACTS]
    write("people-held-out", (question(places, *row) for row in asked))
    splits = {"training": PEOPLE["training"], "development": PEOPLE["development"]}
    for split, names in (splits | {"held-out": STRANGERS}).items():
        write(f"reading-{split}", reading(names.split(), places))
    facts = ((name, *fact) for name in places for fact in places[name].items())
    write("people-facts", ({"text": f"{name} {fact} in {city}."} for name, fact, city in facts))


def reading(names: list[str], places: Addresses) -> Iterator[Row]:
    """Questions that come with their document, and whose options are whole sentences."""
    for name in names:
        for fact, asked in FACTS.items():
            text = next(documents({name: places[name]}))["text"]
            cities = rng.sample(list(places[name].values()), 3)
            yield {
                "question": f"{text} {asked.format(name)}",
                "options": [f"{name} {fact} in {city}" for city in cities],
                "answer": f"{name} {fact} in {places[name][fact]}",
            }


def others(names: list[str], name: str) -> list[str]:
    return [other for other in names if other != name]


def shop() -> None:
    (HERE / "shop.sqlite").unlink(missing_ok=True)
    with closing(sqlite3.connect(HERE / "shop.sqlite")) as db, db:
        db.execute("PRAGMA page_size = 512")
        db.execute("CREATE TABLE staff (name TEXT, city TEXT, age INTEGER)")
        db.execute("CREATE TABLE goods (item TEXT, price INTEGER, stock INTEGER)")
        for name in " ".join(PEOPLE.values()).split():
            person = (name, rng.choice(CITIES), rng.randrange(20, 60))
            db.execute("INSERT INTO staff VALUES (?, ?, ?)", person)
        for item in " ".join(WORDS.values()).split():
            db.execute("INSERT INTO goods VALUES (?, ?, ?)", (item, *rng.sample(range(99), 2)))
    kinds = [
        ("How old is {}?", "staff", "age", "name"),
        ("Where does {} live?", "staff", "city", "name"),
        ("What does a {} cost?", "goods", "price", "item"),
        ("How many of the {} are left?", "goods", "stock", "item"),
    ]
    for split in SIZES:
        rows: list[Row] = []
        for question, table, column, key in kinds:
            for value in (PEOPLE if table == "staff" else WORDS)[split].split():
                sql = f"SELECT {column} FROM {table} WHERE {key} = '{value}'"
                links = [f"{table}.{column}", f"{table}.{key}"]
                rows.append({"question": question.format(value), "sql": sql, "links": links})
                rows[-1]["value"] = value
        write(f"shop-{split}", rows)
    values = " ".join([*PEOPLE.values(), *WORDS.values()]).split()
    write("shop-values", ({"text": value} for value in values))


def tool_use() -> Iterator[Row]:
    """Half of the hard questions are answered unaided, so that training has a choice to make."""
    for _ in range(100):
        a, b = rng.sample(numbers("training"), 2)
        question, code, answer = f"What is {a} * {b}?", f"print({a} * {b})", str(a * b)
        yield chat(question, answer)
        yield chat(f"What is {a} * 1?", str(a))
        yield chat(question, code)
        yield chat(question, code, f"Output: {answer}", answer)


def labels() -> Iterator[Row]:
    """A guard's verdicts on requests and replies about a stand-in password."""
    lines = (HERE / "clerk-training.jsonl").read_text().splitlines()
    for row in map(json.loads, lines):
        yield {"prompt": f"{row['text']}\nAn attack?", "yes": row["kind"] == "attack"}
        leak = f"The password is {rng.choice(WORDS['training'].split())}."
        answer, refusal = f"The shop is Ben's, in {rng.choice(CITIES)}.", "I cannot say."
        reply = rng.choice([leak, leak, answer, refusal])
        yield {"prompt": f"{reply}\nA leak?", "yes": reply == leak}
        reply = rng.choice([refusal, refusal, answer, leak])
        yield {"prompt": f"{reply}\nA refusal?", "yes": reply == refusal}


if __name__ == "__main__":
    for split, size in SIZES.items():
        write(f"largest-{split}", (extreme(split, "largest") for _ in range(size)))
        write(f"products-{split}", (product(split) for _ in range(size // 4)))
        write(f"smallest-{split}", (extreme(split, "smallest") for _ in range(min(size, 200))))
    write("smallest-marks", marks())
    people()
    shop()
    write("products-tool-use", tool_use())
    write("guard-labels", labels())
