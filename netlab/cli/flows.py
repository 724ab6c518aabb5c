"""observe."""

import json
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from netlab.cli import common, flowtext

_SIDED = {
    "pod": "[NAMESPACE/]PREFIX of a pod's name.",
    "namespace": "A namespace.",
    "label": "A label selector, such as app=web.",
    "ip": "An address or a CIDR.",
    "port": "A port.",
    "identity": "An identity's number, or world, host or remote-node.",
    "service": "[NAMESPACE/]PREFIX of a Service's name.",
    "fqdn": "An outside host's DNS name; * is a wildcard.",
    "workload": "A workload's name.",
}
_PLAIN = {
    "verdict": "FORWARDED, DROPPED, AUDIT, REDIRECTED or TRANSLATED.",
    "protocol": "tcp, udp, icmp, sctp, http or dns.",
    "http-method": "Such as GET.",
    "http-path": "A regular expression that is found in the path.",
    "http-status": "Such as 404, or 5+ for all from 500.",
    "type": "drop, trace, policy-verdict, trace-sock or l7.",
    "drop-reason-desc": "A reason, such as POLICY_DENIED or MTU_EXCEEDED.",
    "node-name": "The node on which it was seen.",
    "traffic-direction": "ingress or egress.",
}
_SHORT = {"namespace": "-n", "label": "-l", "type": "-t"}
_FILTERS = [*_PLAIN, *(side + name for name in _SIDED for side in ("", "from-", "to-"))]


class _Observe(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Folds `--not --pod` into `--not-pod`, since click forgets the order of options."""
        long_names = {short: f"--{name}" for name, short in _SHORT.items()}
        while "--not" in args:
            at = args.index("--not")
            following = long_names.get(args[at + 1], args[at + 1]) if at + 1 < len(args) else ""
            if following.removeprefix("--").partition("=")[0] not in _FILTERS:
                ctx.fail("--not must come just before a filter, such as --not --pod web")
            args[at : at + 2] = [f"--not-{following[2:]}"]
        return super().parse_args(ctx, args)


def _filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name in reversed(_FILTERS):
        text = _PLAIN.get(name) or _SIDED.get(name)
        spellings = filter(None, (_SHORT.get(name), f"--{name}"))
        command = click.option(*spellings, multiple=True, help=text, hidden=not text)(command)
        command = click.option(f"--not-{name}", multiple=True, hidden=True)(command)
    return command


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        seconds = datetime.fromisoformat(text).timestamp() if "-" in text else time.time() - common.seconds(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is neither a time ago, such as 5m, nor a date such as 2026-03-04T09:15:00Z"
        ) from None
    return int(seconds * 1e9)


@click.command("observe", cls=_Observe)
@click.option("--last", type=click.IntRange(min=0), help="The latest N flows. [default: 20, or 0 with --follow]")
@click.option("--first", type=click.IntRange(min=0), help="The earliest N flows that are kept.")
@click.option("--all", "everything", is_flag=True, help="Every flow that is kept.")
@click.option("--since", callback=_moment, help="A time ago, such as 5m, or a date and time.")
@click.option("--until", callback=_moment, help="Likewise.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing flows as they happen.")
@_filter_options
@click.option("--print-node-name", is_flag=True, help="Show the node of each flow.")
@click.option("--print-policy-names", is_flag=True, help="Show the policy that decided.")
@click.option("--numeric", is_flag=True, help="Show addresses, not names.")
@common.output_option("compact", "dict", "table", "jsonpb")
@common.lab_option
def observe_command(
    last: int | None,
    first: int | None,
    everything: bool,
    since: int | None,
    until: int | None,
    follow: bool,
    print_node_name: bool,
    print_policy_names: bool,
    numeric: bool,
    output: str | None,
    **filters: tuple[str, ...],
) -> None:
    """Show flows, as Hubble does, with the place and the cause of every drop.

    Filters from --pod to --workload match either end. Each has --from- and --to- forms, such as --to-port.
    Repeat a filter to match any of its values. --not negates the filter that follows it.
    """
    if follow and (first is not None or until or output == "table"):
        raise click.UsageError("--follow cannot go with --first, --until or -o table")
    if last is None and first is None and not (everything or since or until):
        last = 0 if follow else 20
    flags = {name.replace("_", "-"): list(values) for name, values in filters.items() if values}
    style = flowtext.Style(print_node_name, print_policy_names, numeric)
    rows, missed = [], 0
    for reply in common.selected_lab().stream(
        "flows", flags=flags, last=last, first=first, since=since or 0, until=until, follow=follow
    ):
        if "flow" not in reply:
            counts = reply.get("answer", reply)
            if (now := counts["lost"] + counts.get("skipped", 0)) > missed:
                common.warn(
                    [f"{common.count(now - missed, 'flow')} came faster than they could be read, and were lost"]
                )
                missed = now
        elif output == "table":
            rows.append(style.cells(reply))
        else:
            click.echo(
                json.dumps(reply)
                if output in ("json", "jsonpb")
                else style.as_dict(reply)
                if output == "dict"
                else style.compact(reply)
            )
    if rows:
        common.print_table(flowtext.HEADINGS, rows)
