"""Talks to the experts' team through the official clients. Arguments: its URL, its token, the program, the team file."""

import asyncio
import json
import os
import sys
import urllib.request

import openai
import openapi_spec_validator
from mcp import ClientSession, StdioServerParameters, stdio_client

url, token, program, team = sys.argv[1:]
MERGED = "Errors? ask_python ask_rust ask_go"

client = openai.OpenAI(base_url=f"{url}/v1", api_key=token)
assert [model.id for model in client.models.list()] == ["lead", "python", "rust", "go"]
assert client.models.retrieve("go").id == "go"

question = [{"role": "user", "content": "Errors?"}]
plain = client.chat.completions.create(model="lead", messages=question)
assert (plain.choices[0].message.content, plain.usage.total_tokens) == (MERGED, 60), plain

with client.chat.completions.stream(model="lead", messages=question, stream_options={"include_usage": True}) as stream:
    streamed = stream.get_final_completion()
assert (streamed.choices[0].message.content, streamed.choices[0].finish_reason) == (MERGED, "stop"), streamed
assert streamed.usage.total_tokens == 60

again = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": [{"type": "text", "text": "More?"}]}]
assert (
    client.chat.completions.create(model="go", messages=question + again).choices[0].message.content == "Errors? More?"
)

clock = {"type": "function", "function": {"name": "clock"}}
call = {"id": "c", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
begun = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "Noon."}]
history = question + begun + question
called = client.chat.completions.create(model="go", messages=history, tools=[clock]).choices[0].message
assert [call.function.name for call in called.tool_calls] == ["clock"], called
result = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "One."}
carried_on = client.chat.completions.create(model="go", messages=[*history, called, result], tools=[clock])
told = carried_on.choices[0].message.content
assert "Noon." in told and told.endswith("One."), carried_on

try:
    client.chat.completions.create(model="go", messages=question * 1001)
    raise AssertionError("no error for too long a conversation")
except openai.BadRequestError as error:
    assert error.code == "context_length_exceeded", error

for caller, model, error in [
    (client, "x", openai.NotFoundError),
    (client.copy(api_key="x"), "go", openai.AuthenticationError),
]:
    try:
        caller.chat.completions.create(model=model, messages=question)
    except error:
        continue
    raise AssertionError(f"no {error}")

request = urllib.request.Request(f"{url}/openapi.json", headers={"Authorization": f"Bearer {token}"})
openapi_spec_validator.validate(json.load(urllib.request.urlopen(request)))


async def use_tools():
    server = StdioServerParameters(command=program, args=["mcp", team, "--store", "memory"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        assert [tool.name for tool in (await session.list_tools()).tools] == [
            "ask_lead",
            "ask_python",
            "ask_rust",
            "ask_go",
        ]
        steps: list[str | None] = []

        async def note(progress: float, total: float | None, message: str | None) -> None:
            steps.append(message)

        merged = await session.call_tool("ask_lead", {"question": "Errors?"}, progress_callback=note)
        assert merged.content[0].text == MERGED
        assert "lead/rust: answered" in steps, steps
        await session.call_tool("ask_go", {"question": "One.", "thread": "t"})
        assert (await session.call_tool("ask_go", {"question": "Two.", "thread": "t"})).content[0].text == "One. Two."
        wrong = await session.call_tool("ask_go", {"prompt": "x"})
        assert wrong.is_error and "unknown field `prompt`" in wrong.content[0].text


asyncio.run(use_tools())
