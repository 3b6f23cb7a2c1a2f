"""Run by test_agents.py: `python agent_programs.py FRAMEWORK TASK...` prints each task's result.

Each framework has its default provider and settings. The address is in OPENAI_BASE_URL.
"""

import asyncio
import json
import sys
from typing import Literal

from pydantic import BaseModel

HELLO = "My name is Ada."
asked = []


class Mood(BaseModel):
    mood: Literal["glad", "sad"]


def weather(city: str) -> str:
    """The weather in a city.

    Args:
        city: Its name.
    """
    asked.append(city)
    return f"Rain in {city}"


class AgentsSdk:
    def __init__(self):
        import agents

        agents.set_tracing_disabled(True)
        self.agents = agents

    async def stream(self):
        run = self.agents.Runner.run_streamed(self.agents.Agent("a"), HELLO)
        events = [e.data async for e in run.stream_events() if e.type == "raw_response_event"]
        return [event.delta for event in events if event.type == "response.output_text.delta"]

    async def object(self):
        run = await self.agents.Runner.run(self.agents.Agent("a", output_type=Mood), HELLO)
        return run.final_output.model_dump()

    async def tools(self):
        agent = self.agents.Agent("a", "Help.", tools=[self.agents.function_tool(weather)])
        return (await self.agents.Runner.run(agent, HELLO)).final_output


class PydanticAi:
    def __init__(self):
        from pydantic_ai import Agent

        self.agent = lambda **options: Agent("openai:rwkv", **options)

    async def stream(self):
        async with self.agent().run_stream(HELLO) as run:
            return [text async for text in run.stream_text(delta=True, debounce_by=None)]

    async def object(self):
        return (await self.agent(output_type=Mood).run(HELLO)).output.model_dump()

    async def tools(self):
        return (await self.agent(tools=[weather]).run(HELLO)).output


class Smolagents:
    def __init__(self):
        import smolagents

        self.smolagents = smolagents
        self.model = smolagents.OpenAIModel("rwkv")
        self.messages = [{"role": "user", "content": [{"type": "text", "text": HELLO}]}]

    async def stream(self):
        return [
            delta.content for delta in self.model.generate_stream(self.messages) if delta.content
        ]

    async def object(self):
        schema = {"name": "mood", "schema": Mood.model_json_schema()}
        response_format = {"type": "json_schema", "json_schema": schema}
        return json.loads(
            self.model.generate(self.messages, response_format=response_format).content
        )

    async def tools(self):
        agent = self.smolagents.ToolCallingAgent([self.smolagents.tool(weather)], self.model)
        return agent.run(HELLO)


FRAMEWORKS = {"agents": AgentsSdk, "pydantic_ai": PydanticAi, "smolagents": Smolagents}


async def main(name, *tasks):
    framework = FRAMEWORKS[name]()
    results = {task: await getattr(framework, task)() for task in tasks}
    print(json.dumps(results | {"asked": asked}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
