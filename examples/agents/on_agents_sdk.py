"""An agent on the OpenAI Agents SDK, whose model decides for itself when to search."""

import sys

from agents import Agent, Runner, function_tool

from people import search

agent = Agent(
    name="Researcher",
    instructions="Search for the person, and then answer with one city.",
    tools=[function_tool(search)],
)
print(Runner.run_sync(agent, sys.stdin.read()).final_output)
