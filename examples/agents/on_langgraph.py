"""An agent on LangGraph: it writes a query, searches, and then answers."""

import sys
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph

from people import search

model = ChatOpenAI(model="gpt-4.1-mini")


class State(TypedDict, total=False):
    question: str
    document: str
    answer: str


def retrieve(state: State) -> State:
    query = model.invoke(f"{state['question']}\nWhose name should I look up?").text
    return {"document": search(query)}


def answer(state: State) -> State:
    return {"answer": model.invoke(f"{state['document']}\n{state['question']}").text}


graph = StateGraph(State).add_sequence([retrieve, answer])
graph.add_edge(START, "retrieve").add_edge("answer", END)
print(graph.compile().invoke({"question": sys.stdin.read()})["answer"])
