"""Talks to a served team through the official A2A client. Arguments: its URL, its token.

The model makes the call that a prompt spells out, never answers `Hold.`, and repeats all else a word at a time.
"""

import asyncio
import base64
import contextlib
import json
import sys
import uuid

import httpx
from a2a.client import A2ACardResolver, A2AClientError, AuthInterceptor, ClientConfig, CredentialService, create_client
from a2a.helpers import get_data_parts, get_message_text, new_data_part, new_raw_part, new_text_part, new_url_part
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils import errors

url, token = sys.argv[1:]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Token(CredentialService):
    """The client sends it only if the card asks for it."""

    def __init__(self, value):
        self.value = value

    async def get_credentials(self, security_scheme_name, context):
        return self.value


async def connect(secret=token, **config):
    http = httpx.AsyncClient(timeout=60, trust_env=False)
    return await create_client(url, ClientConfig(httpx_client=http, **config), [AuthInterceptor(Token(secret))])


def request(*parts, **fields):
    parts = [new_text_part(part) if isinstance(part, str) else part for part in parts]
    fields.setdefault("message_id", str(uuid.uuid4()))
    return SendMessageRequest(message=Message(role=Role.ROLE_USER, parts=parts, **fields))


def call(tool, **arguments):
    return json.dumps([tool, arguments])


async def collect(stream):
    return [event async for event in stream]


async def send(client, *parts, **fields):
    (response,) = await collect(client.send_message(request(*parts, **fields)))
    return response.task


async def signal_stock(task, value):
    """A task that waits for this signal cannot end before its stream is open."""
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        response = await http.post(f"{url}/v1/threads/{task.context_id}/signals/stock", json={"value": value})
    response.raise_for_status()


def answer_part(task):
    assert task.status.state == TaskState.TASK_STATE_COMPLETED, task
    ((part,),) = [artifact.parts for artifact in task.artifacts]
    return part


def answer(task):
    return answer_part(task).text


def streamed_answer(events):
    """Puts the chunks together as the protocol says: one without `append` replaces those before it."""
    assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED, events
    chunks = [event.artifact_update for event in events if event.HasField("artifact_update")]
    assert chunks[-1].last_chunk, chunks
    text = ""
    for chunk in chunks:
        text = (text if chunk.append else "") + "".join(part.text for part in chunk.artifact.parts)
    return text


def wait_of(task):
    assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED and not task.artifacts, task
    (wait,) = get_data_parts(task.status.message.parts)
    return wait


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


async def the_card_needs_no_token_and_all_else_does():
    async with httpx.AsyncClient(trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
    assert (card.name, card.description, card.skills[0].id) == ("clerk", "Takes orders.", "clerk"), card
    (interface,) = card.supported_interfaces
    assert (interface.url, interface.protocol_binding, interface.protocol_version) == (f"{url}/a2a", "JSONRPC", "1.0")
    assert card.capabilities.streaming and not card.capabilities.push_notifications, card

    for secret in [None, "wrong"]:
        async with await connect(secret, streaming=False) as stranger:
            with raises(A2AClientError, "401"):
                await send(stranger, "Let me in.")


async def tasks_are_sent_read_and_listed(plain):
    first = await send(plain, "Привет, 世界.")
    assert answer(first) == "Привет, 世界."
    second = await send(plain, "And more.", context_id=first.context_id, message_id="more")
    assert (answer(second), second.context_id) == ("And more.", first.context_id) and second.id != first.id

    read = await plain.get_task(GetTaskRequest(id=second.id))
    assert answer(read) == "And more."
    prompt = read.history[0]
    assert (prompt.role, get_message_text(prompt)) == (Role.ROLE_USER, "And more."), read
    assert prompt.message_id == "more", read
    assert not (await plain.get_task(GetTaskRequest(id=second.id, history_length=0))).history

    query = ListTasksRequest(context_id=first.context_id, page_size=1, include_artifacts=True)
    newer = await plain.list_tasks(query)
    query.page_token = newer.next_page_token
    older = await plain.list_tasks(query)
    assert [answer(task) for task in [*newer.tasks, *older.tasks]] == ["And more.", "Привет, 世界."]
    assert (newer.total_size, older.next_page_token) == (2, ""), (newer, older)


async def an_answer_is_streamed(streaming):
    updates = streaming.send_message(request(call("wait_for_signal", name="stock")))
    task = (await anext(updates)).task

    await signal_stock(task, "One two three.")

    streamed = streamed_answer(await collect(updates))
    assert "One two three." in streamed, streamed
    assert answer(await streaming.get_task(GetTaskRequest(id=task.id))) == streamed


async def a_subscriber_gets_the_rest_of_a_task(polling, streaming):
    task = await send(polling, call("wait_for_signal", name="stock"))
    updates = streaming.subscribe(SubscribeToTaskRequest(id=task.id))
    first = (await anext(updates)).task
    assert first.id == task.id and not first.artifacts, first

    await signal_stock(task, 7)

    assert streamed_answer(await collect(updates)) == "7"


async def a_cancel_ends_the_task_and_its_stream(plain, streaming):
    updates = streaming.send_message(request("Hold."))
    task = (await anext(updates)).task

    cancelled = await plain.cancel_task(CancelTaskRequest(id=task.id))

    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED, cancelled
    assert (await collect(updates))[-1].status_update.status.state == TaskState.TASK_STATE_CANCELED
    listed = await plain.list_tasks(ListTasksRequest(status=TaskState.TASK_STATE_CANCELED))
    assert [found.id for found in listed.tasks] == [task.id], listed


async def the_next_message_answers_a_question(plain):
    task = await send(plain, call("ask_user", question="Which colour?", choices=["red", "blue"]))
    assert wait_of(task)["choices"] == ["red", "blue"]
    assert "Which colour?" in get_message_text(task.status.message), task

    with raises(errors.InvalidParamsError, "red, blue"):
        await send(plain, "green", task_id=task.id)
    settled = await send(plain, "blue", task_id=task.id, context_id=task.context_id)
    assert (settled.id, answer(settled)) == (task.id, "blue"), settled


async def the_next_message_settles_an_approval(plain):
    approved, rejected = [await send(plain, call("ask_cashier", question="Paid.")) for _ in range(2)]
    assert wait_of(approved)["kind"] == wait_of(rejected)["kind"] == "approval"

    with raises(errors.InvalidParamsError, "`approve` or `reject`"):
        await send(plain, "Perhaps.", task_id=approved.id)
    assert answer(await send(plain, "approve", task_id=approved.id)) == "Paid."

    verdict = new_data_part({"approved": False, "reason": "Too dear."})
    refusal = answer(await send(plain, verdict, task_id=rejected.id))
    assert "Too dear." in refusal and "Paid." not in refusal, refusal


async def a_repeated_message_gives_the_first_ones_task(plain):
    first, again = [await send(plain, "Only once.", message_id="once") for _ in range(2)]
    assert (again.id, answer(again)) == (first.id, "Only once."), (first, again)

    task = await send(plain, call("ask_user", question="How many?"))
    for _ in range(2):
        settled = await send(plain, "Twelve.", task_id=task.id, message_id="twelve")
        assert (settled.id, answer(settled)) == (task.id, "Twelve."), settled


async def files_and_data_reach_the_model(plain):
    order = {"item": "chair", "colours": ["red", "blue"]}
    assert get_data_parts([answer_part(await send(plain, new_data_part(order)))]) == [order]

    notes = new_raw_part(b"Oak, not pine.", "text/plain", "notes.txt")
    assert answer(await send(plain, "Read.", notes)) == "Read.\n[The text of the file notes.txt:]\nOak, not pine."

    picture = new_raw_part(base64.b64decode(PIXEL), "image/png", "pixel.png")
    (reply,) = get_data_parts([answer_part(await send(plain, "Look.", picture))])
    images = [part["image_url"]["url"] for part in reply["seen"] if part["type"] == "image_url"]
    assert images == [f"data:image/png;base64,{PIXEL}"], reply


async def mistakes_get_the_protocols_errors(plain, streaming):
    ended = await send(plain, "Done.")
    with raises(errors.TaskNotFoundError):
        await plain.get_task(GetTaskRequest(id="none"))
    with raises(errors.TaskNotCancelableError):
        await plain.cancel_task(CancelTaskRequest(id=ended.id))
    with raises(errors.UnsupportedOperationError):
        await send(plain, "More.", task_id=ended.id)
    with raises(errors.UnsupportedOperationError):
        await collect(streaming.subscribe(SubscribeToTaskRequest(id=ended.id)))
    with raises(errors.InvalidParamsError):
        await send(plain)
    with raises(errors.ContentTypeNotSupportedError, "no address is fetched"):
        await send(plain, new_url_part(f"{url}/openapi.json"))


async def main():
    async with (
        await connect(streaming=False) as plain,
        await connect(streaming=False, polling=True) as polling,
        await connect() as streaming,
    ):
        await the_card_needs_no_token_and_all_else_does()
        await tasks_are_sent_read_and_listed(plain)
        await an_answer_is_streamed(streaming)
        await a_subscriber_gets_the_rest_of_a_task(polling, streaming)
        await a_cancel_ends_the_task_and_its_stream(plain, streaming)
        await the_next_message_answers_a_question(plain)
        await the_next_message_settles_an_approval(plain)
        await a_repeated_message_gives_the_first_ones_task(plain)
        await files_and_data_reach_the_model(plain)
        await mistakes_get_the_protocols_errors(plain, streaming)


asyncio.run(asyncio.wait_for(main(), 120))
