"""LangChain `create_agent` (runs on LangGraph): each expert is wrapped in an async tool."""

from typing import Any

import common
from langchain.agents import create_agent
from langchain.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from pydantic import SecretStr


async def invoke(agent: Any, text: str) -> str:
    state = await agent.ainvoke({"messages": [{"role": "user", "content": text}]})
    return str(state["messages"][-1].content)


def build(url: str, http: common.Http, tool_names: list[str]) -> common.Run:
    model = ChatOpenAI(
        model=common.MODEL,
        base_url=url,
        api_key=SecretStr(common.API_KEY),
        http_async_client=http,
        use_responses_api=False,
    )

    def expert_tool(name: str) -> BaseTool:
        expert = create_agent(model, system_prompt=common.EXPERT_PROMPT)

        @tool(name, description=common.TOOL_DESCRIPTION)
        async def ask(question: str) -> str:
            return await invoke(expert, question)

        return ask

    tools = [expert_tool(name) for name in tool_names]
    coordinator = create_agent(model, tools=tools, system_prompt=common.COORDINATOR_PROMPT)
    return lambda: invoke(coordinator, common.TASK)


common.main("langchain", "langchain", build)
