import numpy as np
import pytest

from xlnet_ref import XLNetError
from xlnet_ref.conformance.compare import first_departure

ONES = np.ones((2, 3))


def departure(reference, other, tolerance=1e-4):
    return first_departure(
        {"x": np.asanyarray(reference)}, {"x": np.array(other)}, tolerance=tolerance
    )


def test_the_first_is_by_the_references_order_among_shared_names():
    reference = {"absent": ONES, "z": ONES, "m": ONES, "a": ONES}
    other = {"a": ONES * 9, "m": ONES * 2, "z": ONES, "surplus": ONES}
    assert first_departure(reference, other, tolerance=0.5).name == "m"
    assert first_departure(reference, other, tolerance=1).name == "a"
    assert first_departure(reference, other, tolerance=8) is None


def test_error_is_absolute_below_one_and_relative_above():
    assert departure([0.0, 0.125], [0.25, 0.125]).error == 0.25
    assert departure([0.0, -8.0], [1.0, -8.0]).error == 0.125
    assert str(departure([0.0, -8.0], [1.0, -8.0])) == (
        "x departs by 1.2e-01: at [0] it is 1, expected 0"
    )


def test_token_ids_get_no_relative_allowance():
    assert departure([31000, 5], [31000, 6]).error == 1


@pytest.mark.parametrize("other", [ONES.T, ONES[0], ONES * np.nan, ONES * np.inf])
def test_a_wrong_shape_or_a_nan_departs_at_any_tolerance(other):
    assert departure(ONES, other, tolerance=1e30).error == np.inf


def test_a_reference_that_is_not_finite_hides_nothing():
    assert departure([np.nan], [np.nan])
    assert departure([-np.inf, 1.0], [-np.inf, 1.0]) is None
    assert departure([-np.inf, 1.0], [-np.inf, 2.0]).error == 1


def test_masked_entries_count_for_neither_error_nor_scale():
    reference = np.ma.masked_array([1e30, 1.0], [True, False])
    assert departure(reference, [np.nan, 1.0]) is None
    assert departure(reference, [1e30, 1.5]).error == 0.5


def test_a_comparison_that_could_not_fail_is_refused():
    with pytest.raises(XLNetError, match="share no tensor"):
        first_departure({"a": ONES}, {"b": ONES}, tolerance=1)
    with pytest.raises(XLNetError, match="tolerance"):
        departure(ONES, ONES, tolerance=np.nan)
