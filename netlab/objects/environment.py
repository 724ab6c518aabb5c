"""What a program sees of its surroundings inside a pod, a node or a host."""

import base64
import re
from typing import NamedTuple

from netlab.errors import NetlabError
from netlab.objects import core, kinds, pods, services, targets
from netlab.objects.core import Obj
from netlab.objects.system import CLUSTER_DOMAIN
from netlab.objects.targets import Objects, Target
from netlab.objects.topology import Topology

_MOST_LINKED = 1000  # Services; the variables of many more would not fit a process's environment
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class View(NamedTuple):
    hostname: str
    files: dict[str, str]
    variables: dict[str, str]


def of(target: Target, objects: Objects) -> View:
    pod, lab = target.obj, targets.read_topology(objects)
    spec = pod["spec"] if pod else {}
    hostname = spec["nodeName"] if spec.get("hostNetwork") else spec.get("hostname") or target.name.rpartition("/")[2]
    hostname = hostname.encode()[:63].decode(errors="ignore")
    names = [hostname]
    if pod and spec.get("subdomain"):
        names.insert(0, f"{hostname}.{spec['subdomain']}.{core.namespace(pod)}.svc.{CLUSTER_DOMAIN}")
    hosts = [("127.0.0.1", ["localhost"]), ("::1", ["localhost"]), (target.address, names)]
    hosts += [(alias["ip"], alias.get("hostnames", [])) for alias in spec.get("hostAliases", ())]
    files = {
        "/etc/hosts": "".join("\t".join([address, *known]) + "\n" for address, known in hosts),
        "/etc/hostname": hostname + "\n",
        "/etc/resolv.conf": _resolver(pod, lab),
    }
    linked = (
        objects.find(kinds.SERVICE.name, core.namespace(pod)) if pod and spec.get("enableServiceLinks", True) else []
    )
    variables = {name: value for service in linked[:_MOST_LINKED] for name, value in _links(service).items()}
    return View(hostname, files, variables | {"HOSTNAME": hostname})


def _resolver(pod: Obj | None, lab: Topology) -> str:
    """Outside the cluster's DNS, the router answers for the outside hosts' names."""
    policy = pod["spec"]["dnsPolicy"] if pod else "Default"
    servers, searches, options = [] if policy == "None" else [lab.segments[0].gateway], [], {}
    if pod and (policy == "ClusterFirstWithHostNet" or (policy == "ClusterFirst" and not pods.on_host_network(pod))):
        servers, options = [str(lab.dns_address)], {"ndots": "5"}
        searches = [f"{core.namespace(pod)}.svc.{CLUSTER_DOMAIN}", f"svc.{CLUSTER_DOMAIN}", CLUSTER_DOMAIN]
    config = pod["spec"].get("dnsConfig", {}) if pod else {}
    options |= {option.get("name", ""): option.get("value", "") for option in config.get("options", ())}
    lines = [["search", *dict.fromkeys(searches + config.get("searches", []))]]
    lines += [["nameserver", server] for server in dict.fromkeys(servers + config.get("nameservers", []))]
    lines.append(["options", *(f"{name}:{value}" if value else name for name, value in options.items())])
    return "".join(" ".join(line) + "\n" for line in lines if len(line) > 1)


def _links(service: Obj) -> dict[str, str]:
    def word(text: str) -> str:
        return re.sub(r"[^A-Z0-9]", "_", text.upper())

    address, ports = services.cluster_ip(service), service["spec"]["ports"]
    found: dict[str, str] = {}
    for port in reversed(ports) if address else ():
        number, protocol = str(port["port"]), port["protocol"].lower()
        url, own = f"{protocol}://{address}:{number}", f"PORT_{number}_{port['protocol']}"
        found |= {"SERVICE_HOST": address, "SERVICE_PORT": number, "PORT": url, own: url}
        found |= {f"{own}_PROTO": protocol, f"{own}_PORT": number, f"{own}_ADDR": address}
        found |= {f"SERVICE_PORT_{word(port['name'])}": number} if port.get("name") else {}
    return {f"{word(core.name(service))}_{name}": value for name, value in found.items()}


def expand(text: str, variables: dict[str, str]) -> str:
    """Kubernetes' $(NAME), which $$ escapes."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text
    )


def of_container(container: Obj, pod: Obj, view: View, objects: Objects) -> dict[str, str]:
    """Its variables. Only its own command gets them: in `exec` they could steer a program that runs as root."""

    def data(kind: kinds.Kind, reference: Obj) -> dict[str, str]:
        stored = objects.find(kind.name, core.namespace(pod), reference.get("name", ""))
        found: dict[str, str] = stored[0].get("data", {}) if stored else {}
        if stored and kind is kinds.SECRET:
            found = {key: base64.b64decode(text).decode() for key, text in found.items()}
        if not reference.get("optional") and not (stored and reference.get("key") in (None, *found)):
            raise NetlabError(
                f"{kind.name} {reference.get('name')} is missing" + (f" its key {reference['key']}" if stored else "")
            )
        return found

    variables = {"PATH": _PATH, "HOME": "/tmp", **view.variables}
    sources = {"configMap": kinds.CONFIG_MAP, "secret": kinds.SECRET}
    for source in container.get("envFrom", ()):
        for word, kind in sources.items():
            found = data(kind, source[f"{word}Ref"]) if f"{word}Ref" in source else {}
            variables |= {source.get("prefix", "") + key: value for key, value in found.items()}
    for one in container.get("env", ()):
        value: str | None = expand(one.get("value", ""), variables)
        origin = one.get("valueFrom", {})
        for word, kind in sources.items():
            if reference := origin.get(f"{word}KeyRef"):
                value = data(kind, reference).get(reference.get("key", ""))
        if "fieldRef" in origin:
            value = _field(pod, origin["fieldRef"].get("fieldPath", ""))
        if value is not None:
            variables[one.get("name", "")] = value
    return variables


def _field(pod: Obj, path: str) -> str:
    found = re.fullmatch(r"(metadata|spec|status)\.(\w+)(?:\['(.+)'\])?", path)
    value = pod[found[1]].get(found[2], "") if found else ""
    return str(value.get(found[3], "") if found and isinstance(value, dict) else value)
