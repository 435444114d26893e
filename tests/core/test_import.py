import pytest

from tests.processes import output_of


@pytest.mark.parametrize(("given", "expected"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_openmp_is_told_not_to_spin_before_it_loads(given, expected, monkeypatch):
    program = """
        import os, sys
        import ccr_ray

        print(os.environ["OMP_WAIT_POLICY"], "torch" in sys.modules)
    """
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    variables = {"OMP_WAIT_POLICY": given} if given else {}
    assert output_of(program, **variables).split() == [expected, "False"]
