"""`usage`."""

from towline.cli.arguments import AsJson, connect
from towline.cli.output import print_json, print_table


def usage(as_json: AsJson = False) -> None:
    """Show what each user has used, and their standing for fair share. Only an admin sees others."""
    listing = connect()._api.get("usage")
    if as_json:
        print_json(listing)
        return
    rows = (
        (
            *(user["user"], user["group"], f"{user['weight']:g}", user["running"], user["queued"], user["attempts"]),
            *(f"{user[name] / 3600:.3f}" for name in ("core_seconds", "cpu_seconds", "gpu_seconds")),
            f"{user['recent_cores']:.3f}",
        )
        for user in listing
    )
    hours = ("CORE_HOURS", "CPU_HOURS", "GPU_HOURS")
    print_table(("USER", "GROUP", "WEIGHT", "RUNNING", "QUEUED", "ATTEMPTS", *hours, "RECENT_CORES"), rows)
