"""The chats and token sequences on which every family is checked."""

import random
from dataclasses import dataclass

CHATS = [
    [("user", "What is the answer?")],
    [("system", "You are the user's assistant."), ("user", "Who is there?")],
    [("system", "  You are terse. \n"), ("user", "\n\n  spaces   inside\tand after  \n")],
    [("user", " one leading space, one trailing ")],
    [("user", "Café, cafe\u0301, naïve, Ångström")],
    [("system", "日本語で答えて"), ("user", "你好，世界 🙂👩\u200d🚀")],
    [("user", '1234567 + 12.5 = 123 <b> & "more" {{ 1 }}\r\nI\'LL see')],
    [("user", "")],
    [
        ("system", "You are brief."),
        ("user", "Say yes."),
        ("assistant", "\nYou are sure? "),
        ("user", "Yes.\n"),
    ],
    [("user", "What is 12 + 1?"), ("assistant", "the tool knows"), ("user", "Result: 13.")],
]


@dataclass(frozen=True)
class Sequence:
    prompt: list[int]
    tokens: list[int]
    advantage: float
    temperature: float = 1.0
    min_tokens: int = 0


def prefix_tree(
    rng: random.Random, vocabulary: int, end_tokens: list[int], pad: int | None
) -> list[Sequence]:
    # PyTorch gives the pad token's embedding no gradient as an input, so it is never one here.
    ordinary = [token for token in range(vocabulary) if token not in [*end_tokens, pad]]

    def draw(count: int) -> list[int]:
        return rng.choices(ordinary, k=count)

    prefix = draw(9)
    first = prefix + draw(12)
    second = prefix + draw(5)
    unrelated = draw(1)
    reply = draw(6)
    follow_up = first + reply + draw(43)
    repeated = [*reply[:2], *draw(2), end_tokens[-1]]
    return [
        Sequence(first, reply, advantage=1.5),
        Sequence(first, repeated, advantage=-1.1),
        Sequence(first, repeated, advantage=0.6),
        Sequence(first, reply[:4] + draw(4), advantage=-2.0, temperature=0.7),
        Sequence(first, [end_tokens[0]], advantage=0.9),
        Sequence(first, reply[:1] + draw(4), advantage=0.0),
        Sequence(first, [*reply[:3], end_tokens[0]], advantage=1.2, min_tokens=3),
        Sequence(second, [*draw(6), end_tokens[-1]], advantage=-0.7, temperature=0.7, min_tokens=2),
        Sequence(second, draw(5), advantage=2.2, min_tokens=5),
        Sequence(follow_up, [*draw(8), end_tokens[-1]], advantage=-1.6),
        Sequence(unrelated, draw(3), advantage=0.8, temperature=0.7),
    ]
