"""The list behind `make quick` stays true when tests are renamed."""

from pathlib import Path

import pytest
from conftest import QUICK


@pytest.mark.parametrize("file", QUICK)
def test_the_listed_tests_exist(file):
    source = Path(__file__).with_name(file).read_text("utf-8")
    names = [] if QUICK[file] == "all" else QUICK[file]
    assert "def test_" in source and [name for name in names if f"def {name}(" not in source] == []
