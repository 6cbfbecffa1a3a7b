"""Simulate an outbreak for each pair of parameters, and plot how many fall ill."""

from matplotlib.figure import Figure

import towline

R0 = (1.5, 2.5, 4)
VACCINATED = [tenths / 10 for tenths in range(10)]
grid = [{"r0": r0, "vaccinated": share} for r0 in R0 for share in VACCINATED]

with towline.local() as pool:  # or towline.Client(), for your clusters
    runs = pool.submit(["./outbreak.py", "$(r0)", "$(vaccinated)", "$(Process)"], items=grid)
    ill = {}
    for result in runs.results(progress=True):
        if not result.ok:
            raise SystemExit(f"{result.item}: {result.reason}\n{result.stderr}")
        ill[result.item["r0"], result.item["vaccinated"]] = float(result.stdout)

figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
for r0 in reversed(R0):
    percentages = [100 * ill[r0, share] for share in VACCINATED]
    axes.plot([100 * share for share in VACCINATED], percentages, marker="o", label=f"R0 = {r0}")
    print(f"R0 = {r0}:", *(f"{percentage:.0f}%" for percentage in percentages))
axes.set(title="How vaccination shrinks an outbreak", xlabel="Vaccinated (%)", ylabel="Fell ill (% of the town)")
axes.legend()
figure.savefig("outbreaks.png", dpi=150)
