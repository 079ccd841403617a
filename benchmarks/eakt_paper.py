"""Repeat the experiments of the EAKT paper with raykt's sweeps.

    python benchmarks/eakt_paper.py [--only states settings table] [--trials-per-model 1] [--answers N] [--keep DIR]

table     Table 3 with the ablations, on the authors' files in $RAYKT_DATA/eakt-paper and on the benchmark sets
states    states and Q-matrices compared with a simulation's true ones, and Figure 3
settings  the effect of each of EAKT's settings, on validation students only

Real data is split by its published folds. With --keep, a second call resumes the sweeps of the first.
"""

import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from eakt_figure import save_figure
from measure import create_parser, format_table

import raykt
from raykt.data.ingest.log import read_log
from raykt.data.ingest.options import ReadOptions
from raykt.data.splits import PUBLISHED
from raykt.evaluation.state_comparison import compute_q_matrix_recovery
from raykt.inference.trained_model import TrainedModel
from raykt.runs.status import TrialStatus

type Families = dict[str, dict[str, object]]

AUTHORS_DIRECTORY = Path(os.environ.get("RAYKT_DATA", ""), "eakt-paper")
AUTHORS_KC_COUNTS = {"assist2009_updated": 30, "assist2015": 10, "assist2017": 10, "simu": 10}  # as in Table 3
AUTHORS_READ_OPTIONS = {"columns": {"fold": "fold"}, "keep_repeats": True, "split": PUBLISHED}
BENCHMARK_KC_COUNTS = {"assist2009": 30, "assist2015": 10, "statics2011": 30, "assist2017": 10}
TRAINING_FRACTION = 0.6
PAPER_ARCHITECTURE = {"recency": False, "recurrent": False, "evidence": False}
PAPER_SIGMOID = {"m": 6.9, "k": 10}
BASELINE_SETTINGS = {"head": "projection", "m": 1, "k": 3, "kc_count": 30}
SETTING_CHANGES: list[dict[str, object]] = [
    {},
    *({"m": m} for m in (0, 6.9)),
    *({"k": k} for k in (1, 10)),
    *({"head": head} for head in ("sum", "product")),
    *({"head": head} | PAPER_SIGMOID for head in ("projection", "sum", "product")),
    *({"kc_count": count} for count in (5, 10, 64)),
    *({key: False} for key in PAPER_ARCHITECTURE),
]


def build_families(kc_count: int) -> Families:
    paper_settings = PAPER_ARCHITECTURE | {"kc_count": kc_count, "head": "projection"}
    families = {
        "dkt": {},
        "sakt": {},
        "eakt_q": PAPER_ARCHITECTURE | {"kc_count": kc_count},
        "eakt_p": paper_settings | PAPER_SIGMOID,
        "eakt_o": paper_settings,
        "eakt_published": {"model": "eakt"} | paper_settings | PAPER_SIGMOID,
        "eakt": {},
    }
    return {name: settings | {"default_ranges": True} for name, settings in families.items()}


def read_authors_log(name: str) -> pd.DataFrame:
    """Assign the authors' test file to fold 1, and distribute their training students over folds 2 to 5."""
    frames = []
    for subset in ("train", "test"):
        path = next(path for path in (AUTHORS_DIRECTORY / name).glob(f"*_{subset}*") if "steps" not in path.name)
        answers = read_log(path, ReadOptions(keep_repeats=True)).answers
        fold = 1 if subset == "test" else 2 + answers["student"].cat.codes % 4
        frames.append(answers.assign(student=subset + answers["student"].astype("str"), fold=fold))
    return pd.concat(frames, ignore_index=True)[["student", "skill", "correct", "fold"]]


def format_test_auc(model: TrainedModel) -> str:
    return f"{model.metrics['test']['auc']:.4f}"


@dataclass(frozen=True)
class Experiments:
    output_directory: Path
    trials_per_model: int
    answer_budget: int  # per fit, summed over its epochs

    def count_epochs(self, data: object) -> int:
        return max(1, round(self.answer_budget / (TRAINING_FRACTION * len(read_log(data).answers))))

    def find_best_trials(
        self, run_name: str, data: object, families: Families, trials_per_model: int, **options: object
    ) -> dict[str, TrialStatus]:
        """Run or resume a sweep, and return the trial with the best validation AUC in each family."""
        status = raykt.sweep(
            data,
            self.output_directory / run_name,
            space={"models": families},
            trials_per_model=trials_per_model,
            settings={"epochs": self.count_epochs(data)},
            resume_if_exists=True,
            **options,
        )
        complete_trials = [trial for trial in status["trials"] if trial["state"] == "complete"]
        best_trials = {trial["family"]: trial for trial in sorted(complete_trials, key=lambda trial: trial["value"])}
        return {family: best_trials[family] for family in families}

    def train_best_models(
        self, run_name: str, data: object, kc_count: int, **options: object
    ) -> dict[str, TrainedModel]:
        trials = self.find_best_trials(run_name, data, build_families(kc_count), self.trials_per_model, **options)
        run = self.output_directory / run_name
        return {family: raykt.export(run, trial=trial["number"]) for family, trial in trials.items()}

    def get_or_create_simulation(self) -> Path:
        directory = self.output_directory / "simulation"
        if not directory.exists():
            raykt.simulate(directory, students=6000)
        return directory

    def print_auc_table(self) -> None:
        results = {}
        for name, kc_count in AUTHORS_KC_COUNTS.items():
            log = read_authors_log(name)
            results[f"authors' {name}"] = self.train_best_models(
                f"authors-{name}", log, kc_count, **AUTHORS_READ_OPTIONS
            )
        for name, kc_count in BENCHMARK_KC_COUNTS.items():
            results[name] = self.train_best_models(name, name, kc_count, split=PUBLISHED)
        rows = [[name, *map(format_test_auc, models.values())] for name, models in results.items()]
        print(f"Test AUC\n\n{format_table(['data', *build_families(0)], rows)}\n")
        true_matrix = np.loadtxt(next((AUTHORS_DIRECTORY / "simu").glob("*groundtruth*")), delimiter=",")
        self.print_q_matrix_recovery(
            "the authors' simu", results["authors' simu"], true_matrix, read_authors_log("simu"), **AUTHORS_READ_OPTIONS
        )

    def print_q_matrix_recovery(
        self, title: str, models: Mapping[str, TrainedModel], true_matrix: np.ndarray, data: object, **options: object
    ) -> None:
        def train_eakt(**settings: object) -> TrainedModel:
            settings["kc_count"] = true_matrix.shape[1]
            return raykt.train(data, model="eakt", settings=settings, progress=False, **options)

        compared_models = {
            "NMF and K-means": train_eakt(train_q=False, epochs=1),
            "then trained": train_eakt(epochs=self.count_epochs(data)),
            "eakt_published": models["eakt_published"],
            "eakt_p": models["eakt_p"],
        }
        rows = []
        for label, model in compared_models.items():
            learned_matrix = model.q_matrix.sort_index(key=lambda ids: ids.astype(int)).to_numpy()
            recovery = compute_q_matrix_recovery(learned_matrix, true_matrix)
            rows.append([label, f"{recovery['correlation']:.2f}", f"{recovery['random']:.2f}"])
        header = ["matrix", "correlation with the true matrix", "with shuffled rows"]
        print(f"Q-matrix on {title}\n\n{format_table(header, rows)}\n")

    def print_state_accuracy(self) -> None:
        simulation = self.get_or_create_simulation()
        models = self.train_best_models("states", simulation / "log.csv", 10)
        metrics = {name: raykt.interpret(model, simulation) for name, model in models.items()}
        metrics["constant"] = metrics["eakt"]["constant_baseline"]
        rows = []
        for name, values in metrics.items():
            auc = format_test_auc(models[name]) if name in models else ""
            rows.append([name, auc, *(f"{values[key]:.3f}" for key in ("wmd_mean", "wrs_mean", "correlation"))])
        print(f"States\n\n{format_table(['model', 'test AUC', 'WMD', 'WRS', 'correlation'], rows)}\n")
        true_matrix = pd.read_csv(simulation / "q_matrix.csv", index_col="item").to_numpy()
        self.print_q_matrix_recovery("raykt's simulation", models, true_matrix, simulation / "log.csv")
        figure_path = Path("eakt-figure3.png")
        plotted_models = {name: models[name] for name in ("eakt", "eakt_published", "eakt_o", "sakt", "dkt")}
        save_figure(plotted_models, simulation, figure_path)
        print(f"Wrote {figure_path}.")
        print_simulation_times(models["eakt"])

    def print_setting_effects(self) -> None:
        families = {
            f"change{index}": {"model": "eakt"} | BASELINE_SETTINGS | change
            for index, change in enumerate(SETTING_CHANGES)
        }
        real_trials = self.find_best_trials("settings-assist2009", "assist2009", families, 1, split=PUBLISHED)
        simulated_log = self.get_or_create_simulation() / "log.csv"
        simulated_trials = self.find_best_trials("settings-simulation", simulated_log, families, 1, objective="auc,wmd")
        rows = []
        for family, change in zip(families, SETTING_CHANGES, strict=True):
            label = ", ".join(f"{key}={value}".lower() for key, value in change.items()) or "none"
            scores = [real_trials[family]["value"], *simulated_trials[family]["values"].values()]
            rows.append([label, *(f"{score:.4f}" for score in scores)])
        header = ["change", "AUC, assist2009", "AUC, simulated", "WMD, simulated"]
        print(f"Validation scores\n\n{format_table(header, rows)}\n")


def print_simulation_times(model: TrainedModel) -> None:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        raykt.simulate(directory)
        print(f"Simulating a million answers takes {time.perf_counter() - start_time:.1f} s (target: 5 s).")
        start_time = time.perf_counter()
        student_count = raykt.interpret(model, directory)["students"]
        print(f"Interpreting {student_count:,} students takes {time.perf_counter() - start_time:.1f} s.\n")


def main() -> None:
    sections = {
        "states": Experiments.print_state_accuracy,
        "settings": Experiments.print_setting_effects,
        "table": Experiments.print_auc_table,
    }
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument("--trials-per-model", type=int, default=1, help="the first trial uses the model's defaults")
    parser.add_argument("--answers", type=int, default=1_360_000, help="training answers per fit, over all epochs")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        experiments = Experiments(output_directory, arguments.trials_per_model, arguments.answers)
        for name in arguments.only:
            sections[name](experiments)


if __name__ == "__main__":
    main()
