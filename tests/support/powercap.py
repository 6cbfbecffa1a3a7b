"""A made-up /sys/class/powercap."""


def write_zones(folder, zones, wraps_at=262_143):
    """`zones` gives a name and joules for each folder."""
    for zone, (name, joules) in zones.items():
        (folder / zone).mkdir(parents=True, exist_ok=True)
        files = {"name": name, "max_energy_range_uj": wraps_at * 10**6, "energy_uj": round(joules * 10**6)}
        for file, content in files.items():
            # A pilot may be reading, and must never find one empty.
            (folder / zone / "next").write_text(f"{content}\n")
            (folder / zone / "next").replace(folder / zone / file)
