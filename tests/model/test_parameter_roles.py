"""A parameter's role comes from where it is declared, and not from its name or bounds."""

from studies import make_mctmm_model, simulate_mctmm_data

from ordmark.fits.loading import prepare_problem
from ordmark.spec.parameter_roles import ParameterRole


def test_prepare_assigns_a_role_to_each_parameter():
    # The coefficient b_arm has the bounds of an increment, and a similar name.
    model = make_mctmm_model(
        effect="slope * X + b_arm * ARM + eta_logit",
        parameters={"slope": 0.8, "b_arm": {"value": -1, "upper": 0}, "met": {"value": 2, "fixed": True}},
        random={"eta_logit": {"block": "subject"}, "eta_met": {"block": "subject"}},
        met="met * exp(eta_met)",
    )

    space = prepare_problem(model, simulate_mctmm_data(subject_count=5)).parameter_space

    assert dict(zip(space.names, space.roles, strict=True)) == {
        "alpha_1": ParameterRole.INTERCEPT,
        "b_2": ParameterRole.INCREMENT,
        "met": ParameterRole.STRUCTURAL,
        "slope": ParameterRole.COEFFICIENT,
        "b_arm": ParameterRole.COEFFICIENT,
        "sd(eta_logit)": ParameterRole.SD,
        "sd(eta_met)": ParameterRole.SD,
        "corr(eta_logit,eta_met)": ParameterRole.CORRELATION,
    }
    assert space.has_role(ParameterRole.INCREMENT).tolist() == [name == "b_2" for name in space.free_names]
