"""A server made with the official Python SDK, on the loopback port given, that says which revision a call came in."""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk")


@server.tool()
def revision(ctx: Context) -> str:
    return str(ctx.request_context.protocol_version)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
