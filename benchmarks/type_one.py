"""The type I error and power of the test of a drug effect on Markov data, under the mCTMM and proportional odds.

    python benchmarks/type_one.py --studies 400

Each study has 60 subjects in two arms, with 29 daily grades from 0 to 2, a MET of 7 days and one random effect. The
drug's effect grows with time, so a random intercept cannot replace the serial dependence that proportional odds lacks.
"""

import argparse

import ordmark

TRUE_VALUES = {"alpha_1": -1, "b_2": -1.2, "met": 7, "drug": 1.5}
DESIGN = ordmark.Design(horizon=28, patients=30, regimen={"placebo": {"dose": 0}, "drug": {"dose": 1}})


def build_model(family, parameters):
    outcome = {"family": family, "levels": [0, 1, 2], "effect": "drug * DOSE * TIME / 28 + eta"}
    return ordmark.Model(parameters=parameters, random={"eta": {"sd": 1}}, outcome={"DV": outcome})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=400, help="the number of studies")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    analyses = {family: build_model(family, {"drug": 0}) for family in ("mctmm", "po")}
    true_model = build_model("mctmm", TRUE_VALUES)
    result = ordmark.power(
        true_model, DESIGN, test="drug", analyses=analyses, replicates=options.studies, seed=options.seed
    )
    print(result)


if __name__ == "__main__":
    main()
