"""A made-up /sys/class/powercap."""


def write_zones(folder, zones, wraps_at=262_143):
    """`zones` gives a name and joules for each folder."""
    for zone, (name, joules) in zones.items():
        (folder / zone).mkdir(parents=True, exist_ok=True)
        (folder / zone / "name").write_text(f"{name}\n")
        (folder / zone / "max_energy_range_uj").write_text(f"{wraps_at * 10**6}\n")
        (folder / zone / "next").write_text(f"{round(joules * 10**6)}\n")
        (folder / zone / "next").replace(folder / zone / "energy_uj")
