import io
import shutil
import subprocess
import zipfile

import pytest

from towline_pilot.zipapp import build_zipapp


def test_it_is_reproducible_and_holds_only_the_nodes_packages():
    archive = zipfile.ZipFile(io.BytesIO(build_zipapp()))
    assert {info.date_time for info in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
    tops = {name.partition("/")[0] for name in archive.namelist()}
    assert tops == {"__main__.py", "towline_wire", "towline_containers", "towline_pilot"}


@pytest.mark.components
def test_it_needs_only_the_standard_library_of_python_3_9(tmp_path):
    (tmp_path / "pilot.pyz").write_bytes(build_zipapp())
    argv = [shutil.which("python3.9"), "-I", "-S", tmp_path / "pilot.pyz", "--help"]
    assert "--token-file" in subprocess.run(argv, capture_output=True, text=True, check=True).stdout
