"""An MCP server on stdio that misbehaves in the ways that its arguments name."""

import json
import os
import signal
import sys
import time

modes = sys.argv[1:]
ANY = {"type": "object"}
ODD_SCHEMAS = {
    "union": {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "tree": {
        "type": "object",
        "properties": {"node": {"$ref": "#/$defs/N"}},
        "$defs": {"N": {"type": "object", "properties": {"size": {"type": "integer"}, "next": {"$ref": "#/$defs/N"}}}},
    },
    "bare": ANY,
    "loop": {"type": "object", "$ref": "#"},
    "invalid": {"type": "object", "properties": {"a": {"type": "text"}}},
    "dangling": {"type": "object", "properties": {"a": {"$ref": "#/$defs/missing"}}},
    "shapeless": "none",
}
ECHO = {"type": "object", "properties": {"text": {"type": "string"}, "customer": {}}}


def tools():
    if "odd-schemas" in modes:
        return ODD_SCHEMAS
    if "odd-names" in modes:
        return dict.fromkeys(["search", "a.b", "a_b", "c.d", "x" * 70, "поиск"], ANY)
    return {"echo": ECHO, **dict.fromkeys(["about", "exit", "hang", "fail", "flood"], ANY)}


def send(request, **response):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)


def call(request):
    params = request["params"]
    name = params["name"]
    with open("calls", "a", encoding="utf-8") as log:
        log.write(name + "\n")
    if "noisy" in modes:
        print("calling a tool\n\n[1, 2]", flush=True)
        print("e" * 1_000_000, file=sys.stderr, flush=True)
    if name == "hang" and "wedged" in modes:
        time.sleep(120)
    if name == "exit":
        sys.exit(f"giving up with the key {os.environ.get('KEY')}")
    said = {"about": {"pid": os.getpid(), "env": sorted(os.environ)}, "flood": "x" * 20_000_000}.get(name, params)
    if name != "hang":
        send(request, result={"content": [{"type": "text", "text": json.dumps(said)}], "isError": name == "fail"})


if "noisy" in modes:
    print("starting v1\n", flush=True)
if "broken" in modes or os.path.exists("broken"):
    sys.exit("the configuration is missing")
if "stubborn" in modes:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

for line in sys.stdin.buffer:
    request = json.loads(line)
    method = request.get("method")
    if "silent" in modes:
        continue
    if method == "initialize":
        info = {"name": "unruly", "version": "1"}
        send(request, result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info})
    elif method == "tools/list":
        # One tool on each page, and an empty cursor for the second.
        cursor = request.get("params", {}).get("cursor")
        at = 0 if cursor is None else len(cursor) + 1
        name, schema = list(tools().items())[at]
        more = {"nextCursor": "+" * at} if at + 1 < len(tools()) else {}
        send(request, result={"tools": [{"name": name, "inputSchema": schema}], **more})
    elif method == "tools/call":
        call(request)
    elif method == "notifications/cancelled":
        with open("calls", "a", encoding="utf-8") as log:
            log.write("cancelled\n")
    elif method == "server/discover" and "ancient" in modes:
        sys.exit("unknown method")
    elif method and "id" in request:
        send(request, error={"code": -32601, "message": "no such method"})

if "stubborn" in modes:
    time.sleep(120)
