"""Private networks and user databases, which last as long as a test and touch nothing outside it."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def namespace(kind):
    """Gives its path. `kind` is net or mnt."""
    if os.getuid() or [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.skip("only root gets namespaces, within the private network of tools/with-components")
    command = ["unshare", {"net": "--net", "mnt": "--mount"}[kind], "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield f"/proc/{holder.pid}/ns/{kind}"


def connect(*ends):
    """A cable between two (namespace, address) ends. Nothing is routed beyond them."""
    names = [f"v{os.urandom(4).hex()}" for _ in ends]
    subprocess.run(["ip", "link", "add", names[0], "type", "veth", "peer", "name", names[1]], check=True)
    for name, (network, address) in zip(names, ends, strict=True):
        subprocess.run(["ip", "link", "set", name, "netns", network.split("/")[2]], check=True)
        script = f"link set lo up\naddress add {address}/24 dev {name}\nlink set {name} up\n"
        subprocess.run(["nsenter", f"--net={network}", "ip", "-batch", "-"], input=script, text=True, check=True)


@contextmanager
def accounts(folder, *names):
    """Gives a command that enters a namespace in which these accounts exist, and `folder/sudoers.d` is sudo's."""
    with namespace("mnt") as mounts:
        enter = ("nsenter", f"--mount={mounts}")
        (folder / "sudoers.d").mkdir()
        entries = {"passwd": "", "group": "", "shadow": ""}
        for number, name in enumerate(names, 61000):
            (folder / name).mkdir(mode=0o700)
            shutil.chown(folder / name, number, number)
            entries["passwd"] += f"{name}:x:{number}:{number}::{folder / name}:/bin/bash\n"
            entries["group"] += f"{name}:x:{number}:\n"
            entries["shadow"] += f"{name}:*:20000::::::\n"
        for file, text in entries.items():
            (folder / file).write_text(text + ("" if file == "shadow" else Path("/etc", file).read_text()))
        for file in (*entries, "sudoers.d"):
            subprocess.run([*enter, "mount", "--bind", folder / file, f"/etc/{file}"], check=True)
        yield enter
