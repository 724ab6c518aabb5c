"""What a program sees of its surroundings inside a pod, a node or a host."""

from typing import NamedTuple

from netlab.objects import core, pods, targets
from netlab.objects.targets import Objects, Target

CLUSTER_DOMAIN = "cluster.local"


class View(NamedTuple):
    hostname: str
    files: dict[str, str]
    variables: dict[str, str]


def of(target: Target, objects: Objects) -> View:
    pod = target.obj
    hostname = target.name.rpartition("/")[2]
    resolver = [f"nameserver {targets.read_topology(objects).dns_address}"]
    if pod:
        hostname = pods.node(pod) if pods.on_host_network(pod) else pod["spec"].get("hostname") or hostname
        resolver += [
            f"search {core.namespace(pod)}.svc.{CLUSTER_DOMAIN} svc.{CLUSTER_DOMAIN} {CLUSTER_DOMAIN}",
            "options ndots:5",
        ]
    hostname = hostname.encode()[:63].decode(errors="ignore")
    files = {
        "/etc/hosts": f"127.0.0.1\tlocalhost\n::1\tlocalhost\n{target.address}\t{hostname}\n",
        "/etc/hostname": hostname + "\n",
        "/etc/resolv.conf": "\n".join(resolver) + "\n",
    }
    return View(hostname, files, {"HOSTNAME": hostname})
