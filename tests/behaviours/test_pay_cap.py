"""The cap on a seat's pay, in the contracts alone."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from consortium import Consortium
from pocl_chaincode.calls import Propose
from pocl_chaincode.encoding import BILLION, MONEY


def rewards(claims, **settings):
    """Each winner's true contribution is 0.01, which is worth 1."""

    class Stating(Consortium):
        def answer(self, view, contest, name):
            body = super().answer(view, contest, name)
            if isinstance(body, Propose):
                return replace(body, contribution=claims[int(name[1:]) - 1])
            return body

    return Stating(miners=len(claims), **settings).submit().play().round.rewards


def test_a_seat_is_paid_for_no_more_than_the_median_contribution():
    claims = [10_000_000, 10_000_000, 6_000_000, 2_000_000, 1_000_000]
    assert rewards(claims) == {"m1": 600_000, "m2": 600_000}  # 100 × 0.006
    assert rewards(claims, protocol="paper") == {"m1": MONEY, "m2": MONEY}


def test_stating_more_earns_no_more():
    assert rewards([BILLION] * 5) == {"m1": MONEY, "m2": MONEY}


@given(st.lists(st.none() | st.integers(0, 2**63 - 1), min_size=2, max_size=2))
def test_no_minority_can_move_the_cap_beyond_what_the_others_state(lies):
    assert 400_000 <= rewards([*lies, 4_000_000, 5_000_000, 6_000_000])["m1"] <= 600_000
