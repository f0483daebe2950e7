"""AG2 1.x: `Agent.as_tool`."""

import common
from ag2 import Agent
from ag2.config import OpenAIConfig


def build(url: str, http: common.Http, tool_names: list[str]) -> common.Run:
    config = OpenAIConfig(model=common.MODEL, base_url=url, api_key=common.API_KEY, http_client=http)
    tools = [
        Agent(name, prompt=common.EXPERT_PROMPT, config=config).as_tool(name=name, description=common.TOOL_DESCRIPTION)
        for name in tool_names
    ]
    coordinator = Agent("coordinator", prompt=common.COORDINATOR_PROMPT, config=config, tools=tools)

    async def run() -> object:
        return (await coordinator.ask(common.TASK)).body

    return run


common.main("ag2", "ag2", build)
