"""A short form of fault_campaign.py."""

import pytest
from fault_campaign import KINDS, strike_job


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=[kind.__name__ for kind in KINDS])
def test_a_short_campaign(tmp_path, device, seed):
    assert strike_job(tmp_path, seed, faults=3, device=device)["faults"] > 0
