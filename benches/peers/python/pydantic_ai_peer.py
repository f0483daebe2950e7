"""Pydantic AI: agent delegation, where a tool runs the expert and shares the parent's usage."""

import common
from pydantic_ai import Agent, RunContext, Tool, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

NO_LIMIT = UsageLimits(request_limit=None)  # the default of 50 would stop a wide run


def build(url: str, http: common.Http, tool_names: list[str]) -> common.Run:
    provider = OpenAIProvider(base_url=url, api_key=common.API_KEY, http_client=http)
    model = OpenAIChatModel(common.MODEL, provider=provider)

    def expert_tool(name: str) -> Tool:
        expert = Agent(model, name=name, instructions=common.EXPERT_PROMPT)

        async def ask(ctx: RunContext, question: str) -> str:
            return (await expert.run(question, usage=ctx.usage, usage_limits=NO_LIMIT)).output

        return Tool(ask, name=name, description=common.TOOL_DESCRIPTION)

    tools = [expert_tool(name) for name in tool_names]
    coordinator = Agent(model, name="coordinator", instructions=common.COORDINATOR_PROMPT, tools=tools)

    async def run() -> object:
        return (await coordinator.run(common.TASK, usage_limits=NO_LIMIT)).output

    return run


common.main("pydantic-ai", "pydantic-ai-slim", build)
