"""The DNS records of Services and outside hosts."""

from ipaddress import IPv4Address

from netlab.objects import core, services
from netlab.objects.core import Obj
from netlab.objects.system import CLUSTER_DOMAIN
from netlab.objects.topology import Topology

Record = tuple[str, str, str]  # name, type, data


def _host(name: str, address: str) -> list[Record]:
    return [(name, "A", address), (IPv4Address(address).reverse_pointer, "PTR", name)]


def of_hosts(lab: Topology) -> list[Record]:
    return [record for host in lab.hosts.values() for name in host.dns_names for record in _host(name, host.address)]


def of_service(service: Obj, slices: list[Obj]) -> list[Record]:
    spec, name = service["spec"], f"{core.name(service)}.{core.namespace(service)}.svc.{CLUSTER_DOMAIN}"

    def located(ports: list[Obj], target: str) -> list[Record]:
        named = (port for port in ports if port.get("name") and "port" in port)
        return [(f"_{port['name']}._{port['protocol']}.{name}", "SRV", f"{port['port']} {target}") for port in named]

    if spec["type"] == "ExternalName":
        return [(name, "CNAME", spec["externalName"])]
    virtual = services.cluster_ip(service)
    found = _host(name, virtual) + located(spec["ports"], name) if virtual else []
    for one in slices:
        for endpoint in one["endpoints"]:
            if endpoint.get("conditions", {}).get("ready", True):
                address = endpoint["addresses"][0]
                own = f"{endpoint.get('hostname') or address.replace('.', '-')}.{name}"
                found += _host(own, address)
                found += [] if virtual else [(name, "A", address), *located(one["ports"], own)]
    return found
