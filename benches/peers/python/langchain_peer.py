"""LangChain `create_agent` (runs on LangGraph): each expert is wrapped in an async tool."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

import common
from langchain.agents import create_agent
from langchain.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from pydantic import SecretStr


async def invoke(agent: Any, text: str, **options: Any) -> str:
    state = await agent.ainvoke({"messages": [{"role": "user", "content": text}]}, **options)
    return str(state["messages"][-1].content)


def coordinator(url: str, http: common.Http, tool_names: list[str], saver: AsyncSqliteSaver | None) -> Any:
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
    return create_agent(model, tools=tools, system_prompt=common.COORDINATOR_PROMPT, checkpointer=saver)


def build(url: str, http: common.Http, tool_names: list[str]) -> common.Run:
    agent = coordinator(url, http, tool_names, None)
    return lambda: invoke(agent, common.TASK)


@asynccontextmanager
async def build_durable(url: str, http: common.Http, tool_names: list[str], store: str) -> AsyncIterator[common.Run]:
    """Each step is saved before the next begins. The experts inherit the checkpointer, as subgraphs do."""
    async with AsyncSqliteSaver.from_conn_string(store) as saver:
        agent = coordinator(url, http, tool_names, saver)
        yield lambda: invoke(agent, common.TASK, config={"configurable": {"thread_id": uuid4().hex}}, durability="sync")


common.main("langchain", "langchain", build, build_durable)
