"""Usage: sdk_client.py MODE LINE COMMAND [ARG]...

The same as sdk-client.mjs, with the official Python client.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ElicitResult


async def say_yes(_context, form):
    print("asked:", form.message.splitlines()[1])
    return ElicitResult(action="accept", content={"decision": "session"})


async def main(mode, line, command, *args):
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(stdio_client(server), mode=mode, elicitation_callback=say_yes) as client:
        print(client.protocol_version)
        await client.list_tools()
        for _ in range(2):
            result = await client.call_tool("sh", {"line": line})
            print("failed" if result.is_error else result.content[0].text)


asyncio.run(main(*sys.argv[1:]))
