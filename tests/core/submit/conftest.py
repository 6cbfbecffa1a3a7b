import pytest

from support.submit_files import SubmitFolder


@pytest.fixture
def folder(tmp_path):
    return SubmitFolder(tmp_path)
