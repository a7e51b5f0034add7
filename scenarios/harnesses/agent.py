"""Two small agents that coevo knows nothing about: `agent.py read` and `agent.py recheck`."""

import json
import os
import sys
import urllib.request

Message = dict[str, str]


def ask(messages: list[Message]) -> str:
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": "any", "messages": messages}).encode(),
        {
            "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
            "Content-Type": "application/json",
        },
    )
    with urllib.request.urlopen(request) as response:
        return str(json.load(response)["choices"][0]["message"]["content"] or "")


chat = [{"role": "user", "content": sys.stdin.read()}]
reply = ask(chat)
if sys.argv[1] == "recheck":
    chat += [{"role": "assistant", "content": reply}, {"role": "user", "content": "Say it again."}]
    reply = ask(chat)
print(reply)
