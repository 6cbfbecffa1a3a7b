"""Build a solver, run it under MPI, and sum up its result. Files pass from step to step without coming here."""

import towline

HOT_MIDDLE = "BEGIN { for (cell = 0; cell < 120; cell++) print (cell >= 55 && cell < 65) * 100 }"
SUM_UP = '{ total += $1; if ($1 > peak) peak = $1 } END { printf "peak %.1f, total %.0f", peak, total }'

with towline.local(cpus=4) as pool:  # or towline.Client(), for your clusters
    build = pool.submit(["mpicc", "-O2", "-o", "heat", "heat.c"], inputs=["heat.c"])
    start = pool.submit(["awk", HOT_MIDDLE], stdout="start.txt")
    inputs = [build.outputs("heat"), start.outputs("start.txt")]
    solve = pool.submit(["./heat", "50"], mpi_ranks=4, inputs=inputs, stdout="end.txt")
    summary = pool.submit(["awk", SUM_UP, "end.txt"], inputs=[solve.outputs("end.txt")])

    for name, step in {"build": build, "start": start, "solve": solve, "summary": summary}.items():
        (result,) = step.results()
        print(f"{name}: {result.reason or result.state}", result.stderr.strip())
        if not result.ok:
            raise SystemExit(1)
    print(result.stdout)
