import os
import signal

# No test may reach this machine's own Docker or Podman, or use its owner's logins. Pilots give Podman a store of its
# own, and never run it as root.
os.environ.update(
    DOCKER_HOST="unix:///nonexistent/docker.sock",
    DOCKER_CONFIG="/nonexistent",
    CONTAINER_HOST="unix:///nonexistent/podman.sock",
)
for name in ("DOCKER_CONTEXT", "REGISTRY_AUTH_FILE", "TOWLINE_RUNTIME"):
    os.environ.pop(name, None)

# Nor may one ask a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# The tests start thousands of Pythons, and each would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell's `&` and `nohup` start the suite with these ignored, which the commands that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGHUP, signal.SIGQUIT):
    signal.signal(number, signal.SIG_DFL)

pytest_plugins = [
    "support.commands",
    "support.containers",
    "support.mpi",
    "support.postgres",  # before support.order, which imports it
    "support.order",
    "support.pilots",
    "support.pool",
    "support.slurm",
    "support.ssh",
]
