"""Serves an agent with the official A2A SDK, and runs the shop's team against it.

Arguments: the scenario, the program, the team file. The model makes the call that a prompt spells out, and answers
with its result.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, ListTasksRequest, TaskState
from starlette.applications import Starlette

scenario, program, team = sys.argv[1:]
TOKEN = "pricing-0123456789abcdef"
children = []


class Pricing(AgentExecutor):
    """Asks back if an order begins with `Some`, and otherwise quotes once it may."""

    def __init__(self):
        self.inputs = []
        self.may_quote = asyncio.Event()

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        self.inputs.append(text)
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if text.startswith("Some"):
            await task.requires_input(task.new_agent_message([new_text_part("How many?")]))
            return
        await self.may_quote.wait()
        await task.add_artifact([new_text_part(text)], artifact_id="quote", last_chunk=False)
        await task.add_artifact([new_text_part(" 972 euros.")], artifact_id="quote", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Remote(DefaultRequestHandler):
    """The SDK's own handler, which tells how far its client has come, and can hold a reply back."""

    def __init__(self, card):
        self.agent = Pricing()
        super().__init__(agent_executor=self.agent, task_store=InMemoryTaskStore(), agent_card=card)
        self.has_task = asyncio.Event()
        self.has_subscriber = asyncio.Event()
        self.may_reply = asyncio.Event()
        self.may_reply.set()

    async def on_message_send(self, params, context):
        assert context.state["headers"]["authorization"] == f"Bearer {TOKEN}"
        task = await super().on_message_send(params, context)
        self.has_task.set()
        await self.may_reply.wait()
        return task

    async def on_subscribe_to_task(self, params, context):
        events = super().on_subscribe_to_task(params, context)
        first = await anext(events)
        self.has_subscriber.set()
        yield first
        async for event in events:
            yield event

    async def states(self):
        listed = await self.on_list_tasks(ListTasksRequest(), ServerCallContext())
        return [task.status.state for task in listed.tasks]


async def start(*args):
    child = await asyncio.create_subprocess_exec(program, *args, cwd=Path(team).parent, stdin=DEVNULL, stdout=PIPE)
    children.append(child)
    return child


async def on_thread(command, *args):
    return await start(command, team, "--thread", "t", *args)


async def order(text):
    return await on_thread("run", json.dumps(["ask_pricing", {"question": text}]))


async def gives(child, code, out):
    printed, _ = await child.communicate()
    assert (child.returncode, printed.decode()) == (code, out), (child.returncode, printed)


async def kill_and_resume(remote, moment):
    run = await order("Twelve chairs:")
    await moment.wait()
    run.kill()
    await gives(run, -signal.SIGKILL, "")
    remote.has_subscriber.clear()
    remote.may_reply.set()

    resumed = await on_thread("resume")
    await remote.has_subscriber.wait()
    remote.agent.may_quote.set()

    await gives(resumed, 0, "Twelve chairs: 972 euros.\n")
    assert remote.agent.inputs == ["Twelve chairs:"], remote.agent.inputs
    assert await remote.states() == [TaskState.TASK_STATE_COMPLETED]


async def killed_while_following(remote):
    await kill_and_resume(remote, remote.has_subscriber)


async def killed_before_the_reply(remote):
    remote.may_reply.clear()
    await kill_and_resume(remote, remote.has_task)


async def question(remote):
    remote.agent.may_quote.set()
    await gives(await order("Some chairs."), 3, "")
    listed, _ = await (await start("waits", "--json")).communicate()
    wait = json.loads(listed)
    assert (wait["kind"], wait["question"]) == ("question", "How many?"), wait

    await gives(await on_thread("answer", wait["id"], "Twelve:"), 0, "Twelve: 972 euros.\n")

    assert remote.agent.inputs == ["Some chairs.", "Twelve:"], remote.agent.inputs
    assert await remote.states() == [TaskState.TASK_STATE_COMPLETED]


async def cancel(remote):
    run = await order("Twelve chairs:")
    await remote.has_subscriber.wait()

    run.send_signal(signal.SIGINT)

    await gives(run, 130, "")
    assert await remote.states() == [TaskState.TASK_STATE_CANCELED]


async def main():
    scenarios = {it.__name__: it for it in [killed_while_following, killed_before_the_reply, question, cancel]}
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ.update(PRICING_URL=url, PRICING_TOKEN=TOKEN)
    card = AgentCard(
        name="pricing",
        description="Quotes prices.",
        version="1",
        supported_interfaces=[AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="quote", name="quote", description="Quotes an order.", tags=["prices"])],
    )
    remote = Remote(card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(remote, "/rpc")])
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.wait_for(scenarios[scenario](remote), 60)
    finally:
        for child in children:
            if child.returncode is None:
                child.kill()
        server.should_exit = True
        await serving


asyncio.run(main())
