"""The two ways in which a MutatingAdmissionPolicy changes an object. Each raises ValueError."""

from typing import Any

import jsonpatch

from netlab.errors import FieldPath, dotted
from netlab.objects.core import Obj

# The fields that tell a list's items apart. Any other list is one value.
_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "ephemeralContainers", "env", "volumes"), ("name",)),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims", "claims", "secrets"), ("name",)),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "ownerReferences": ("uid",),
    "ports": ("containerPort", "port", "protocol"),
    "topologySpreadConstraints": ("topologyKey", "whenUnsatisfiable"),
    "finalizers": (),
}


def _identity(item: Any, keys: tuple[str, ...]) -> object:
    return [({"protocol": "TCP"} | item).get(key) for key in keys] if isinstance(item, dict) else item


def _merged(old: Any, new: Any, path: FieldPath) -> Any:
    if isinstance(new, dict):
        old = old if isinstance(old, dict) else {}
        merged = old | {name: _merged(old.get(name), one, (*path, name)) for name, one in new.items()}
        return {name: one for name, one in merged.items() if one is not None}
    if not isinstance(new, list):
        return new
    if (keys := _KEYS.get(str(path[-1]))) is None:
        raise ValueError(f"{dotted(path)} is an atomic list, which an apply configuration may not set; use JSONPatch")
    items = {repr(_identity(item, keys)): item for item in old or ()}
    for at, item in enumerate(new):
        identity = repr(_identity(item, keys))
        items[identity] = _merged(items.get(identity), item, (*path, at))
    return list(items.values())


def _configure(obj: Obj, configuration: Any) -> Any:
    if not isinstance(configuration, dict):
        raise ValueError("it must give an Object")
    return _merged(obj, configuration, ())


def _patch(obj: Obj, operations: Any) -> Any:
    if not (isinstance(operations, list) and all(isinstance(one, dict) for one in operations)):
        raise ValueError("it must give a list of JSONPatch")
    try:
        return jsonpatch.apply_patch(obj, operations)
    except jsonpatch.JsonPatchTestFailed:
        return obj  # a test is how a patch says when it applies
    except jsonpatch.JsonPointerException:
        raise ValueError("the patch names a path that the object does not have") from None
    except (jsonpatch.JsonPatchException, TypeError) as error:
        raise ValueError(str(error)[:200]) from None


APPLY = {"ApplyConfiguration": _configure, "JSONPatch": _patch}
