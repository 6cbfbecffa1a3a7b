"""Show that the suite notices a broker without its grant check. It changes a copy, and passes its arguments on."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import towline_broker
from chaos.faults import VOIDED_RESULT

GRANT_CHECK = " or task.pilot_id != session.id or task.grants != grant[2]"
# Under load a lease lapses by itself, and the result that is late then may reach a task that has already ended.
SYMPTOMS = (VOIDED_RESULT, "a done task cannot be succeeded")


def main():
    with tempfile.TemporaryDirectory(prefix="towline-mutant-") as folder:
        copy = shutil.copytree(Path(towline_broker.__file__).parent, Path(folder, "towline_broker"))
        reports = copy / "pilots/reports.py"
        if reports.read_text().count(GRANT_CHECK) != 1:
            sys.exit(f"pilots/reports.py no longer holds `{GRANT_CHECK}` once. Update GRANT_CHECK in {__file__}.")
        reports.write_text(reports.read_text().replace(GRANT_CHECK, ""))
        env = {**os.environ, "PYTHONPATH": os.pathsep.join([folder, os.environ["PYTHONPATH"]]), "TMPDIR": folder}
        run = subprocess.run([sys.executable, "-m", "chaos", *sys.argv[1:]], env=env, stdout=subprocess.PIPE, text=True)
    print(run.stdout.partition(". All is kept in")[0])
    if run.returncode != 1 or not any(symptom in run.stdout for symptom in SYMPTOMS):
        sys.exit("The suite did not catch the missing grant check.")
    print("Without the grant check the suite fails, as it must.")


main()
