"""The likelihood, `simulate`, `predict` and `trial` agree on random models.

The likelihood of every possible path is the reference. `benchmarks/agreement.py` runs further seeds.
"""

import pytest
from case_comparisons import compare_case
from random_models import draw_case

DEFAULT_SEEDS = (3, 17, 38, 97, 296)


@pytest.mark.slow
@pytest.mark.parametrize("seed", DEFAULT_SEEDS)
def test_simulate_predict_and_trial_match_likelihood(seed):
    case = draw_case(seed)
    result = compare_case(case, seed)
    assert result.rejections | result.disagreements == {}, sorted(case.features)
