"""An MCP server on stdio that searches a folder of Markdown documents.

Usage: python3 search_server.py FOLDER

It needs only Python's standard library, so that the example runs without an install.
"""

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PASSAGES_SHOWN = 3
SEARCH: Json = {
    "name": "search",
    "description": "Find the passages of the documents that best match some keywords.",
    "inputSchema": {
        "type": "object",
        "properties": {"query": {"type": "string"}},
        "required": ["query"],
    },
}


def words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w{3,}", text.casefold())}


def search(folder: Path, query: str) -> str:
    """Ranks paragraphs by the words that they share with the query, rare ones first."""
    passages = [
        (f"[{path.name}] {' '.join(paragraph.split())}", words(paragraph))
        for path in sorted(folder.glob("*.md"))
        for paragraph in path.read_text(encoding="utf-8").split("\n\n")
        if not paragraph.startswith("#")
    ]
    counts = {word: sum(word in own for _, own in passages) for word in words(query)}
    scored = [
        (sum(math.log(1 + len(passages) / counts[word]) for word in own & counts.keys()), text)
        for text, own in passages
    ]
    best = [text for score, text in sorted(scored, reverse=True) if score > 0]
    return "\n".join(best[:PASSAGES_SHOWN]) or "No passage matches."


def respond(folder: Path, method: str, params: Json) -> Json:
    if method == "initialize":
        info = {"name": "documents", "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": [SEARCH]}}
    if method == "tools/call" and params["name"] == "search":
        found = search(folder, params["arguments"]["query"])
        return {"result": {"content": [{"type": "text", "text": found}]}}
    if method == "ping":
        return {"result": {}}
    return {"error": {"code": -32601, "message": f"There is no method {method}."}}


def main() -> None:
    folder = Path(sys.argv[1])
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request:
            response = respond(folder, request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)


if __name__ == "__main__":
    main()
