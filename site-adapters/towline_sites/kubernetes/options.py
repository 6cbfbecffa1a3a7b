"""What a site file may say to Kubernetes."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from towline_core.site_values import Value
from towline_sites.cloud.checks import Vocabulary

_REMOVE = "Remove it."
_OUR_POD_FIELDS = dict.fromkeys(("containers", "restartPolicy"), _REMOVE) | {
    "activeDeadlineSeconds": "Set the shape's walltime instead."
}
_OUR_CONTAINER_FIELDS = dict.fromkeys(("name", "command", "args", "restartPolicy"), _REMOVE) | {
    "image": "Set the option image instead.",
    "env": "Export variables in setup, or use envFrom.",
}


def _file(value: Value) -> str:
    """The broker runs in another folder."""
    if not value.text('"~/.kube/lab"').startswith(("/", "~")):
        raise value.must_be("a path that starts with / or ~", '"~/.kube/lab"')
    return os.path.expanduser(value.text())


def _fields_but(ours: Mapping[str, str]) -> Callable[[Value], dict[str, Any]]:
    def check(table: Value) -> dict[str, Any]:
        for name in table.table():
            if name in ours:
                raise table.error(f"{table.key}.{name} would change how Towline runs the Job", ours[name])
        return dict(table.raw)

    return check


def _container(table: Value) -> dict[str, Any]:
    """The API server checks the rest. These tables are merged before it sees them."""
    resources = table.table().get("resources", Value({})).table()
    for key in resources.keys() & {"requests", "limits"}:
        resources[key].table()
    return _fields_but(_OUR_CONTAINER_FIELDS)(table)


VOCABULARY = Vocabulary(
    "Kubernetes",
    site_options={"kubeconfig": _file, "context": Value.filled_text, "namespace": Value.filled_text},
    shape_options={"image": Value.filled_text, "pod": _fields_but(_OUR_POD_FIELDS), "container": _container},
    meaningless={
        "account": "Remove it. The option namespace says whose quota is used.",
        "reservation": 'Remove it. Choose nodes with constraint = "label=value".',
        "directives": "Remove them. The options pod and container set further fields.",
    },
)
