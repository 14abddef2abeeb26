"""The figures that `explore` exports."""

from studies import simulate_mctmm_data

import ordmark


def test_export_writes_every_figure_even_with_one_score_per_subject(tmp_path):
    data = simulate_mctmm_data(subject_count=120, visit_count=12, sd=1, met=6)
    datasets = {
        "all_scores": data.assign(DOSE=data["ARM"]),
        "first_scores": data.groupby("ID").head(1).assign(TIME=0),
    }

    for name, dataset in datasets.items():
        paths = ordmark.explore(dataset).export(tmp_path / name, format="svg")

        figure_names = [path.name for path in paths if path.suffix == ".svg"]
        assert figure_names == ["lanes.svg", "prevalence.svg", "transitions.svg"]
