"""Compare each text encoder and both hybrids with models that read only ids, on the same answers.

    python benchmarks/text.py [--data cloze] [--rows dkt "nlp_dkt count"] [--seconds 60] [--jobs 2] [--results FILE]

`cloze` has real sentences. `assist2009` uses its skill names as text, and its published folds to hold out students.
Both are read from $RAYKT_DATA. Each model is trained with its defaults, with students and with items held out, on the
true texts and on texts shuffled among the items. Items that share a text still share one after shuffling, so a shuffled
text identifies its item as well as before, but has no meaning.
"""

import itertools
import json
import os
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import FitResult, call_in_subprocess, create_parser, format_table, format_test_auc, measure_fit, run_cases

from raykt.data.ingest.log import read_log
from raykt.data.parsing.cells import SKILL_JOIN
from raykt.data.splits import PUBLISHED
from raykt.models.text_settings import ENCODERS, TextSettings
from raykt.system.storage import Store
from raykt.training.prepared_dataset import PreparedDataset

THESIS_ENCODERS = "count,distilbert,word2vec"
# The model and settings of each table row.
ROWS: dict[str, tuple[str, dict[str, str]]] = {
    "dkt by item": ("dkt", {"by": "item"}),
    **{name: (name, {}) for name in ("dkt", "post", "tally")},
    **{f"nlp_dkt {encoder}": ("nlp_dkt", {"encoder": encoder}) for encoder in ENCODERS},
    **{name: (name, {"encoders": THESIS_ENCODERS}) for name in ("hybrid_sum", "hybrid_concat")},
    **{f"{name} sentence_transformer": (name, {"encoder": "sentence_transformer"}) for name in ("nlp_post", "tally")},
}
# The split and text variant of each table column.
COLUMNS = list(itertools.product(("students", "items"), ("true", "shuffled")))


def load_dataset(data: str, split: str, variant: str) -> PreparedDataset:
    data_directory = Path(os.environ["RAYKT_DATA"], data)
    log = read_log(data_directory if data == "cloze" else data)
    if data == "assist2009":
        skill_ids = json.loads((data_directory / "skill.json").read_text())
        names = {str(skill_id): name for name, skill_id in skill_ids.items()}
        texts = [", ".join(names[skill] for skill in skills.split(SKILL_JOIN)) for skills in log.answers["skill"]]
        log.answers["text"] = pd.Categorical(pd.array(texts, dtype="str"))
        if split == "students":
            split = PUBLISHED
    if variant == "shuffled":
        true_texts = log.answers["text"].array
        permutation = np.random.default_rng(0).permutation(len(true_texts.categories))
        log.answers["text"] = pd.Categorical.from_codes(permutation[true_texts.codes], true_texts.categories)
    return PreparedDataset.from_log(log, split)


def measure_model(data: str, row: str, split: str, variant: str, timeout: float, cache_directory: Path) -> FitResult:
    """Measure one cell. Fits on the same texts share their embeddings, as the trials of a sweep do."""
    dataset = load_dataset(data, split, variant)
    profile = dataset.profile.with_run_store(Store.from_path(cache_directory / f"{data}-{split}-{variant}"))
    model, settings = ROWS[row]
    return measure_fit(replace(dataset, profile=profile), model, settings, timeout)


def measure_encoding(data: str, encoder_name: str, cache_directory: Path) -> str:
    """Time the first encoding, including imports, and then a second one that reads the cached embeddings."""
    dataset = load_dataset(data, "students", "true")
    encoder = TextSettings(encoder=encoder_name).get_text_encoders()[0]
    durations = []
    for _ in range(2):
        cache = replace(dataset.profile.texts, fitted={}, store=Store.from_path(cache_directory / f"timed-{data}"))
        start_time = time.perf_counter()
        cache.get_embeddings(encoder, cache.texts, 64)
        durations.append(time.perf_counter() - start_time)
    return f"{durations[0]:.1f} s, {durations[1]:.3f} s"


def uses_text(row: str) -> bool:
    _, settings = ROWS[row]
    return "encoder" in settings or "encoders" in settings


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--data", nargs="+", default=["cloze", "assist2009"])
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seconds", type=float, default=60, help="no epoch starts after this many CPU seconds")
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent fits")
    parser.add_argument("--results", type=Path, help="a JSON file of finished fits, from which a rerun resumes")
    arguments = parser.parse_args()
    cases = [
        (data, row, split, variant)
        for data, row, (split, variant) in itertools.product(arguments.data, arguments.rows, COLUMNS)
        if variant == "true" or uses_text(row)
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = Path(temporary_directory)
        measure_case = partial(measure_model, timeout=arguments.seconds, cache_directory=cache_directory)
        results = run_cases(measure_case, cases, arguments.jobs, arguments.results, reuse_processes=True)
        cells = {case: format_test_auc(result) for case, result in results.items()}
        header = ["model", *(f"{split} held out, {variant} text" for split, variant in COLUMNS)]
        for data in arguments.data:
            rows = [[row, *(cells.get((data, row, *column), "") for column in COLUMNS)] for row in arguments.rows]
            print(f"Test AUC on {data}; * marks a fit that the time limit stopped\n\n{format_table(header, rows)}\n")
        rows = [
            [name, *(call_in_subprocess(measure_encoding, data, name, cache_directory) for data in arguments.data)]
            for name in ENCODERS
            if f"nlp_dkt {name}" in arguments.rows
        ]
    print(f"Encoding time of the first trial and of a later one\n\n{format_table(['encoder', *arguments.data], rows)}")


if __name__ == "__main__":
    main()
