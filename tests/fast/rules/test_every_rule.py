import importlib.util
from pathlib import Path

import pytest

import upgrades
from vllm_compat._rules._engine import rule_names


@pytest.mark.parametrize("name", rule_names())
def test_each_rule_has_cases_that_run_through_both_commands(name):
    spec = importlib.util.spec_from_file_location(name, Path(__file__).with_name(f"test_{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.CASES
    assert module.test_check_and_scan_agree is upgrades.test_check_and_scan_agree
