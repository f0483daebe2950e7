"""An MCP server on stdio that lists what the file `list.json` holds, and answers a call as its arguments say.

The argument `reply` is written as it stands, with the request's id for `ID` and the byte 0xff for `BYTE`. Without it, the
result is the arguments. With `announce`, the server first says that its tools have changed. With `progress`, it
first sends each notification in that list.
"""

import json
import sys
from pathlib import Path

INFO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {"listChanged": True}},
    "serverInfo": {"name": "scripted", "version": "1"},
    "instructions": "Look {{an order}} up before you cancel it.",
}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        continue
    if request["method"] == "initialize":
        send(id=request["id"], result=INFO)
    elif request["method"] == "tools/list":
        send(id=request["id"], result=json.loads(Path("list.json").read_bytes()))
    elif request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        if "announce" in arguments:
            send(method="notifications/tools/list_changed")
        for progress in arguments.get("progress", []):
            token = request["params"]["_meta"]["progressToken"]
            send(method="notifications/progress", params={"progressToken": token, **progress})
        if "reply" in arguments:
            reply = arguments["reply"].replace("ID", str(request["id"])).encode().replace(b"BYTE", b"\xff")
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()
        else:
            send(id=request["id"], result={"content": [], "structuredContent": arguments})
    else:
        send(id=request["id"], error={"code": -32601, "message": "There is no such method."})
