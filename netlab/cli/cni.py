"""netlab-cni: a CNI 1.0 plugin that makes someone else's network namespace a pod of a lab."""

import json
import os
import sys
from typing import Any

from netlab.errors import NetlabError
from netlab.lab import state

_VERSIONS = ["0.4.0", "1.0.0"]
_INCOMPATIBLE, _BAD_VARIABLES, _UNREADABLE, _BAD_CONFIGURATION, _TRY_AGAIN, _REFUSED = 1, 4, 6, 7, 11, 100
_FIELDS = {"lab": str, "node": str, "namespace": str, "labels": dict, "prevResult": dict}
_SECONDS = 60


class _Failure(Exception):
    """Its arguments are one of CNI's codes, and a message."""


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise _Failure(_BAD_VARIABLES, f"{name} is not set; netlab-cni is run by a container runtime, or by cnitool")
    return os.environ[name]


def _configuration() -> dict[str, Any]:
    try:
        config = json.load(sys.stdin.buffer)
    except (ValueError, RecursionError) as error:
        raise _Failure(_UNREADABLE, f"the configuration is not JSON: {error}") from None
    if not isinstance(config, dict) or config.get("cniVersion") not in _VERSIONS:
        raise _Failure(_INCOMPATIBLE, f"cniVersion must be one of {', '.join(_VERSIONS)}")
    for field, kind in _FIELDS.items():
        if not isinstance(config.get(field, kind()), kind):
            raise _Failure(_BAD_CONFIGURATION, f"{field} must be {'text' if kind is str else 'an object'}")
    addresses = config.get("prevResult", {}).get("ips", [])
    if not isinstance(addresses, list) or not all(isinstance(one, dict) for one in addresses):
        raise _Failure(_BAD_CONFIGURATION, "prevResult.ips must be a list of objects")
    return config


def _serve(command: str, config: dict[str, Any]) -> dict[str, Any] | None:
    guest = {"container": _variable("CNI_CONTAINERID"), "device": _variable("CNI_IFNAME")}
    known = [lab.name for lab in state.labs()]
    if command == "DEL" and (not known or (config.get("lab") or known[0]) not in known):
        return None  # its veth went with the lab
    lab = state.select(config.get("lab"))
    if not lab.is_running():
        raise _Failure(_TRY_AGAIN, f"the daemon of lab {lab.name} is not running")
    if command == "DEL":
        lab.call("detach_guest", **guest, timeout=_SECONDS)
        return None
    # As a descriptor, since the daemon may not see the runtime's mounts.
    with open(_variable("CNI_NETNS"), "rb") as netns:
        guest["netns"] = f"/proc/{os.getpid()}/fd/{netns.fileno()}"
        if command == "CHECK":
            lab.call(
                "check_guest",
                **guest,
                addresses=[one.get("address") for one in config.get("prevResult", {}).get("ips", ())],
            )
            return None
        arguments = dict(pair.partition("=")[::2] for pair in os.environ.get("CNI_ARGS", "").split(";"))
        metadata = {
            "name": arguments.get("K8S_POD_NAME") or guest["container"][:32].lower(),
            "namespace": arguments.get("K8S_POD_NAMESPACE") or config.get("namespace", "default"),
            "labels": config.get("labels", {}),
        }
        wired = lab.call("attach_guest", **guest, metadata=metadata, node=config.get("node", ""), timeout=_SECONDS)
    address = {"address": f"{wired['address']}/32", "gateway": wired["gateway"], "interface": 0}
    return {
        "interfaces": [{"name": guest["device"], "mac": wired["mac"], "sandbox": _variable("CNI_NETNS")}],
        "ips": [address | ({"version": "4"} if config["cniVersion"] == "0.4.0" else {})],
        "routes": [{"dst": "0.0.0.0/0", "gw": wired["gateway"]}],
        "dns": wired["dns"],
    }


def run() -> None:
    version = _VERSIONS[-1]
    try:
        command = _variable("CNI_COMMAND")
        if command not in ("ADD", "DEL", "CHECK", "VERSION"):
            raise _Failure(_BAD_VARIABLES, f"CNI_COMMAND must be ADD, DEL, CHECK or VERSION, not {command!r}")
        config = {"cniVersion": version} if command == "VERSION" else _configuration()
        version = config["cniVersion"]
        if result := {"supportedVersions": _VERSIONS} if command == "VERSION" else _serve(command, config):
            print(json.dumps({"cniVersion": version, **result}))
    except (_Failure, NetlabError, OSError) as error:
        code, message = error.args if isinstance(error, _Failure) else (_REFUSED, str(error))
        print(json.dumps({"cniVersion": version, "code": code, "msg": message}))
        sys.exit(1)
