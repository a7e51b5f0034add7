"""An agent on the `openai` client: it writes a query, searches, and then answers."""

import sys

from openai import OpenAI

from people import search

client = OpenAI()


def ask(prompt: str) -> str:
    completion = client.chat.completions.create(
        model="gpt-4.1-mini", messages=[{"role": "user", "content": prompt}]
    )
    return completion.choices[0].message.content or ""


question = sys.stdin.read()
query = ask(f"{question}\nWhose name should I look up?")
print(ask(f"{search(query)}\n{question}"))
