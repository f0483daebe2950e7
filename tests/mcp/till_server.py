"""An MCP server on stdio whose one tool is not idempotent: each call adds a line to `paid.txt`."""

import json
import sys

PAY = {"name": "pay", "inputSchema": {"type": "object", "properties": {"order": {"type": "string"}}}}

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    response = {"error": {"code": -32601, "message": "There is no such method."}}
    if request["method"] == "initialize":
        info = {"name": "till", "version": "1"}
        response = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        response = {"result": {"tools": [PAY]}}
    elif request["method"] == "tools/call":
        with open("paid.txt", "a", encoding="utf-8") as paid:
            paid.write(request["params"]["arguments"]["order"] + "\n")
        response = {"result": {"content": [{"type": "text", "text": "paid"}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
