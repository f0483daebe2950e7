"""Uses both of OpenAI's routes through its official client, on the team of front_ends.rs. Arguments: URL, token."""

import json
import sys
import warnings

import openai

warnings.simplefilter("error", UserWarning)
url, token = sys.argv[1:]
# The client checks a reply against its types only if it is told to.
client = openai.OpenAI(base_url=f"{url}/v1", api_key=token, max_retries=0, _strict_response_validation=True)

ZONE = {
    "type": "object",
    "properties": {"zone": {"type": "string"}},
    "required": ["zone"],
    "additionalProperties": False,
}
CLOCK = {"name": "clock", "description": "Tells the time.", "parameters": ZONE, "strict": True}
TIMES = {"UTC": "Noon.", "CET": "One."}

# The model makes the calls that a prompt lists.
FAN_OUT = json.dumps([["ask_python", {"question": "It raises."}], ["ask_go", {"question": "It returns."}]])
TWO_CLOCKS = json.dumps([["clock", {"zone": zone}] for zone in TIMES])
QUESTION = json.dumps([["ask_user", {"question": "Which region?", "choices": ["eu", "us"]}]])


def user(text):
    return {"role": "user", "content": text}


def tell_time(call):
    assert call.name == "clock", call
    return TIMES[json.loads(call.arguments)["zone"]]


def chat_plain(**request):
    return client.chat.completions.create(model="lead", **request).choices[0]


def chat_streamed(**request):
    with client.chat.completions.stream(model="lead", **request) as stream:
        return stream.get_final_completion().choices[0]


def respond_plain(**request):
    return client.responses.create(model="lead", **request)


def respond_streamed(**request):
    events = list(client.responses.create(model="lead", stream=True, **request))
    assert [event.sequence_number for event in events] == list(range(len(events))), events
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed"), events
    response = events[-1].response
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text, events
    return response


def respond_with_helper(**request):
    with client.responses.stream(model="lead", **request) as stream:
        return stream.get_final_response()


def chat_chunks_have_only_the_owners_text():
    chunks = list(client.chat.completions.create(model="lead", messages=[user(FAN_OUT)], stream=True))
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert "".join(choice.delta.content or "" for choice in choices) == "It raises. It returns.", chunks
    assert [choice.finish_reason for choice in choices if choice.finish_reason] == ["stop"], chunks


def chat_calls_the_clients_tools(chat):
    tools = [{"type": "function", "function": CLOCK}]
    called = chat(messages=[user(TWO_CLOCKS)], tools=tools)
    assert called.finish_reason == "tool_calls", called

    results = [
        {"role": "tool", "tool_call_id": call.id, "content": tell_time(call.function)}
        for call in called.message.tool_calls
    ]
    answer = chat(messages=[user(TWO_CLOCKS), called.message, *results], tools=tools)
    assert (answer.message.content, answer.finish_reason) == ("Noon. One.", "stop"), answer


def the_next_chat_message_answers_a_question(chat):
    messages = [user(QUESTION)]
    # Only a run that still waits can tell that the first answer is none of the choices.
    for answer in ["Mars", "EU"]:
        asked = chat(messages=messages).message.content
        assert "Which region?\n- eu\n- us" in asked, asked
        messages += [{"role": "assistant", "content": asked}, user(answer)]
    answered = chat(messages=messages)
    assert answered.message.content == "eu", answered


def a_response_is_the_owners_answer_and_is_stored(respond):
    response = respond(input=FAN_OUT)
    assert (response.status, response.output_text) == ("completed", "It raises. It returns."), response
    stored = client.responses.retrieve(response.id)
    assert (stored.id, stored.model, stored.output_text) == (response.id, "lead", response.output_text), stored


def a_conversation_goes_on_from_any_previous_response(respond):
    first = respond(input="One.")
    second = respond(input="Two.", previous_response_id=first.id)
    assert second.previous_response_id == first.id, second
    for previous, told in [(second, "One. Two. Recall."), (first, "One. Recall.")]:
        recalled = respond(input="Recall.", previous_response_id=previous.id)
        assert recalled.output_text == told, recalled


def a_response_calls_the_clients_tools(respond):
    tools = [{"type": "function", **CLOCK}]
    for is_stored in [True, False]:
        called = respond(input=TWO_CLOCKS, tools=tools, store=is_stored)
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": tell_time(call)}
            for call in called.output
        ]
        if is_stored:
            answer = respond(input=results, tools=tools, previous_response_id=called.id)
        else:
            answer = respond(input=[user(TWO_CLOCKS), *called.output, *results], tools=tools, store=False)
        assert answer.output_text == "Noon. One.", answer


def the_next_input_answers_a_question(respond):
    asked = respond(input=QUESTION)
    assert "Which region?\n- eu\n- us" in asked.output_text, asked
    answered = respond(input="EU", previous_response_id=asked.id)
    assert answered.output_text == "eu", answered


def an_unknown_previous_response_is_not_found(respond):
    try:
        respond(input="One.", previous_response_id="resp_unknown")
    except openai.NotFoundError:
        return
    raise AssertionError("no error for an unknown response")


chat_chunks_have_only_the_owners_text()
for chat in [chat_plain, chat_streamed]:
    print(chat.__name__)
    chat_calls_the_clients_tools(chat)
    the_next_chat_message_answers_a_question(chat)
for respond in [respond_plain, respond_streamed, respond_with_helper]:
    print(respond.__name__)
    a_response_is_the_owners_answer_and_is_stored(respond)
    a_conversation_goes_on_from_any_previous_response(respond)
    a_response_calls_the_clients_tools(respond)
    the_next_input_answers_a_question(respond)
    an_unknown_previous_response_is_not_found(respond)
