"""nftables rule sets, each applied in one transaction."""

import asyncio
import subprocess

from netlab.errors import NetlabError
from netlab.kernel.netns import Namespaces


async def replace_table(namespaces: Namespaces, name: str, table: str, body: str) -> None:
    """Swap a table ("FAMILY NAME") for a new one, or for none if the body is empty."""
    script = f"table {table}\ndelete table {table}\n" + (f"table {table} {{\n{body}\n}}\n" if body else "")
    await asyncio.to_thread(run, namespaces, name, ["nft", "-f", "-"], script)


def run(namespaces: Namespaces, name: str, command: list[str], script: str = "") -> str:
    with namespaces.entered(name):
        done = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    if done.returncode:
        raise NetlabError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
