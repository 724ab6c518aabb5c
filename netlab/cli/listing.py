"""get."""

import click

from netlab.cli import columns, common, naming
from netlab.objects import core
from netlab.objects.core import Obj
from netlab.objects.kinds import Kind


def print_objects(
    kind: Kind,
    objects: list[Obj],
    *,
    wide: bool = False,
    namespaces: bool = False,
    prefix: bool = False,
    labels: bool = False,
    headings: bool = True,
) -> None:
    chosen: dict[str, columns.Column] = {"NAMESPACE": core.namespace} if namespaces and kind.namespaced else {}
    chosen["NAME"] = (lambda obj: naming.reference(kind.name, core.name(obj))) if prefix else core.name
    chosen |= {
        name.lstrip("+"): column for name, column in columns.COLUMNS.get(kind, {}).items() if wide or name[0] != "+"
    }
    chosen.setdefault("AGE", columns.age)
    if labels:
        chosen["LABELS"] = lambda obj: columns.labels(core.labels(obj))
    rows = (
        [cell if (cell := column(obj)) not in (None, "") else "<none>" for column in chosen.values()] for obj in objects
    )
    common.print_table(list(chosen) if headings else [], rows)


@click.command("get")
@click.argument("words", nargs=-1, metavar="KIND [NAME]...")
@common.namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="In every namespace.")
@click.option("-l", "--selector", default="", help="Those with these labels, such as app=web.")
@click.option("--show-labels", is_flag=True, help="Add a column of labels.")
@click.option("--no-headers", is_flag=True, help="Leave out the headings.")
@common.output_option("wide", "name", "yaml")
@common.lab_option
def get_command(
    words: tuple[str, ...],
    namespace: str,
    all_namespaces: bool,
    selector: str,
    show_labels: bool,
    no_headers: bool,
    output: str | None,
) -> None:
    """List objects: pods, svc, deploy, nodes, netpol, all and so on."""
    asked = naming.parse(words, namespace)
    lab = common.selected_lab()
    found: dict[Kind, list[Obj]] = {}
    for kind, within, names in asked:
        scope = None if all_namespaces and not names else within
        found.setdefault(kind, []).extend(
            lab.call("get", kind=kind.name, namespace=scope, names=names, selector=selector)
        )
    items = [obj for objects in found.values() for obj in objects]
    document = items[0] if len(asked) == len(asked[0][2]) == 1 else {"apiVersion": "v1", "kind": "List", "items": items}
    if output == "json":
        common.print_json(document)
    elif output == "yaml":
        from netlab.objects import yamlfile

        click.echo(yamlfile.write(document), nl=False)
    elif not items:
        place = f" in namespace {namespace}" if asked[0][0].namespaced and not all_namespaces else ""
        click.echo(f"no {', '.join(kind.plural for kind in found)}{place}", err=True)
    elif output == "name":
        click.echo("\n".join(naming.reference(obj["kind"], core.name(obj)) for obj in items))
    else:
        for position, (kind, objects) in enumerate(pair for pair in found.items() if pair[1]):
            click.echo("\n" * bool(position), nl=False)
            print_objects(
                kind,
                objects,
                wide=output == "wide",
                namespaces=all_namespaces,
                prefix=len(found) > 1,
                labels=show_labels,
                headings=not no_headers,
            )
