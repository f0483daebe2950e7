"""A server made with the official Python SDK, on stdio or on the loopback port given.

With `--old` it refuses the stateless revision, so that it asks its questions while a call is in flight.
"""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel


async def refuse_discovery(ctx, call_next):
    if ctx.method == "server/discover":
        raise MCPError(code=-32601, message="There is no such method.")
    return await call_next(ctx)


server = MCPServer("sdk", middleware=[refuse_discovery] if "--old" in sys.argv else [])


class Seats(BaseModel):
    count: int


def ask_seats(city: str) -> Elicit[Seats]:
    return Elicit(f"How many seats to {city}?", Seats)


@server.tool()
def revision(ctx: Context) -> str:
    return str(ctx.request_context.protocol_version)


@server.tool()
async def book(city: str, seats: Annotated[Seats, Resolve(ask_seats)], ctx: Context) -> str:
    await ctx.report_progress(1, 2, "paying")
    return f"{seats.count} to {city} in {ctx.request_context.protocol_version}"


if sys.argv[-1].isdigit():
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[-1]))
else:
    server.run()
