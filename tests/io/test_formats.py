import csv
import io

from ccr_ray.io.formats import to_csv


def test_a_plain_number_is_no_formula_though_a_sum_is():
    numbers = ["-1", "+3", "-0.5", "-.5", "-1,5", "-1e-3", " -2"]
    formulas = ["-1+2", "-1-1", "-", "=1", "-e1", "-inf", "+1|cmd", "-1\n=2", "\t1"]
    (written,) = csv.reader(io.StringIO(to_csv([*numbers, *formulas], []), newline=""))
    assert written == [*numbers, *(f"'{formula}" for formula in formulas)]
