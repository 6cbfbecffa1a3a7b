"""A sweep whose every output can be checked, and a site file for the Slurm sandbox."""

SITE = """name = "sandbox"
kind = "slurm"
max_allocations = 3
{settings}

[[shapes]]
cpus = {cpus}
walltime = "{walltime}"
"""


def write_site(towline, settings="", cpus=4, walltime="10m"):
    towline.write("slurm.toml", SITE.format(settings=settings, cpus=cpus, walltime=walltime))
    return "slurm.toml"


def write_sweep(towline, count=200, settings="", extra=""):
    for index in range(count):
        towline.write(f"inputs/{index}.txt", f"{index}\n")
    script = (
        f'{extra}\nn=$(cat $1.txt); echo $((n * n)) >square$1.txt; echo "$TOWLINE_SITE $(cat /etc/image-name 2>&-)"'
    )
    transfers = "arguments = $(Process)\ntransfer_input_files = inputs/$(Process).txt\noutput = logs/$(Process).out"
    return towline.job(script, f"{transfers}\n{settings}", f"queue {count}", name="sweep")


def check_sweep(towline, count=200, image=""):
    assert [(towline.work / f"square{n}.txt").read_text() for n in range(count)] == [f"{n * n}\n" for n in range(count)]
    assert {(towline.work / "logs" / f"{n}.out").read_text() for n in range(count)} == {f"sandbox {image}\n"}
    assert list(towline.work.glob("slurm-*")) == []
