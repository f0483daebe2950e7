"""An MCP server on stdio whose tool `ask` asks the `forms` in its arguments, and returns the answers.

By default it asks while the call is in flight, as older servers do: one form after another, and only once `together` calls
have come, the last call first. With `impatient` it withdraws its question at the next call of `tick`. With the argument
`stateless` the server speaks that revision, and asks all forms at once, with `state` as its request state. It refuses any
state while the file `forgetful` exists. The file `log` gets a line for each thing that it is sent, and `results` the last result.
"""

import json
import sys
from pathlib import Path

STATELESS = "stateless" in sys.argv
TOOLS = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ["ask", "tick", "hang"]]}
gathered = []
asking = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def log(line):
    with open("log", "a", encoding="utf-8") as file:
        file.write(line + "\n")


def finish(call, value):
    Path("results").write_text(json.dumps(value), encoding="utf-8")
    send(id=call["id"], result={"content": [{"type": "text", "text": json.dumps(value, sort_keys=True)}]})


def ask_next(call, answers):
    forms = call["params"]["arguments"]["forms"]
    if len(answers) == len(forms):
        finish(call, answers)
        return
    question = f"{call['id']}/{len(answers)}"
    asking[question] = (call, answers)
    send(id=question, method="elicitation/create", params=forms[len(answers)])


def ask_statelessly(call):
    params = call["params"]
    state = params["arguments"].get("state")
    if "inputResponses" not in params:
        forms = enumerate(params["arguments"]["forms"])
        requests = {f"q{at}": {"method": "elicitation/create", "params": form} for at, form in forms}
        result = {"resultType": "input_required", "inputRequests": requests}
        send(id=call["id"], result=result | ({"requestState": state} if state else {}))
    elif params.get("requestState") != state or (state and Path("forgetful").exists()):
        Path("forgetful").unlink(missing_ok=True)
        send(id=call["id"], error={"code": -32602, "message": "The state has expired."})
    else:
        finish(call, list(params["inputResponses"].values()))


def on_call(call):
    name = call["params"]["name"]
    log("again" if "inputResponses" in call["params"] else name)
    if name == "tick":
        for question, (asker, _) in list(asking.items()):
            if asker["params"]["arguments"].get("impatient"):
                del asking[question]
                send(method="notifications/cancelled", params={"requestId": question})
                finish(asker, "gave up")
        finish(call, "tock")
    elif name == "ask" and STATELESS:
        ask_statelessly(call)
    elif name == "ask":
        gathered.append(call)
        if len(gathered) >= call["params"]["arguments"].get("together", 1):
            while gathered:
                ask_next(gathered.pop(), [])


for line in sys.stdin.buffer:
    message = json.loads(line)
    method = message.get("method")
    if method is None:
        answer = message.get("result") or message["error"]
        log(answer.get("action", "error"))
        if message["id"] in asking:
            call, answers = asking.pop(message["id"])
            ask_next(call, [*answers, answer])
    elif method == "server/discover" and STATELESS:
        versions = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        send(id=message["id"], result={"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **versions})
    elif method == "initialize":
        info = {"name": "asking", "version": "1"}
        send(id=message["id"], result={"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": info})
    elif method == "tools/list":
        send(id=message["id"], result=TOOLS)
    elif method == "tools/call":
        on_call(message)
    elif method == "notifications/cancelled":
        log("cancelled")
        asking = {key: it for key, it in asking.items() if it[0]["id"] != message["params"]["requestId"]}
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "There is no such method."})
