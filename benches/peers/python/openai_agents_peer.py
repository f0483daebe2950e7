"""OpenAI Agents SDK: `Agent.as_tool` on the chat-completions model, tracing off."""

import common
from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI


def build(url: str, http: common.Http, tool_names: list[str]) -> common.Run:
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=url, api_key=common.API_KEY, http_client=http)
    model = OpenAIChatCompletionsModel(common.MODEL, client)
    tools = [
        Agent(name=name, instructions=common.EXPERT_PROMPT, model=model).as_tool(name, common.TOOL_DESCRIPTION)
        for name in tool_names
    ]
    coordinator = Agent(name="coordinator", instructions=common.COORDINATOR_PROMPT, model=model, tools=[*tools])

    async def run() -> object:
        return (await Runner.run(coordinator, common.TASK)).final_output

    return run


common.main("openai-agents", "openai-agents", build)
