"""kubeconfig."""

import os
import shutil
import stat
import tempfile

import click

from netlab.cli import common


@click.command("kubeconfig")
@common.output_option()
@common.lab_option
def kubeconfig_command(output: str | None) -> None:
    """Open the lab's API on loopback, and print the path of its kubeconfig. That file gives root on this machine.

    \b
    export KUBECONFIG=$(sudo netlab kubeconfig)
    """
    from netlab.objects import yamlfile

    lab = common.selected_lab()
    config, folder = lab.call("kubeconfig"), lab.kubeconfig.parent
    owner = [int(os.environ.get(name) or 0) for name in ("SUDO_UID", "SUDO_GID")]
    # The folder is the user's too, since kubectl puts a lock beside the file.
    draft = tempfile.mkdtemp(dir=lab.path)
    with open(os.open(f"{draft}/config", os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(yamlfile.write(config))
        os.fchown(file.fileno(), *owner)
    os.chown(draft, *owner)
    shutil.rmtree(folder, ignore_errors=True)
    os.rename(draft, folder)
    folder.parent.chmod(folder.parent.stat().st_mode | stat.S_IXGRP | stat.S_IXOTH)
    if output:
        common.print_json({"path": str(lab.kubeconfig), "server": config["clusters"][0]["cluster"]["server"]})
    else:
        click.echo(lab.kubeconfig)
