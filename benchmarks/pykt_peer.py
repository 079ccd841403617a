"""Trains in pyKT, with its own models, data loader and training loop, on the answers and folds that raykt uses.

Install pyKT into a separate directory, without dependencies, so that both libraries use the same torch kernels:

    pip install --no-deps --target .pykt pykt-toolkit==0.0.38 einops
"""

import contextlib
import io
import math
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, Subset

from raykt.data.sequences import Sequences
from raykt.data.splits import TRAIN, VALID

WINDOW = 200
WIDTHS = {"dkvmn": 32, "akt": 64, "saint": 64, "sakt": 64, "dkt": 200}  # slowest model first
_MAX_EPOCHS = 200
_HEAD_COUNT = 4
_MEMORY_SLOT_COUNT = 16


def _get_pykt_settings(model: str, width: int) -> dict[str, int]:
    """Return the pyKT settings that match raykt's model of that width."""
    attention = {"num_attn_heads": _HEAD_COUNT}
    return {
        "dkt": {"emb_size": width},
        "sakt": attention | {"emb_size": width, "seq_len": WINDOW, "num_en": 1},
        "saint": attention | {"emb_size": width, "seq_len": WINDOW, "n_blocks": 1},
        "akt": attention | {"d_model": width, "d_ff": 2 * width, "final_fc_dim": width, "n_blocks": 1},
        "dkvmn": {"dim_s": width, "size_m": _MEMORY_SLOT_COUNT},
    }[model]


def _write_sequence_file(sequences: Sequences, path: Path) -> None:
    """Write pyKT's sequence file. Each set of skills is one concept, so that no answer is repeated."""
    columns = {
        "questions": sequences["item"] + 1,
        "concepts": sequences["skill"] + 1,
        "responses": sequences["correct"],
        "selectmasks": np.ones(len(sequences), int),
    }
    window_starts = np.flatnonzero(sequences.position % WINDOW == 0)

    def format_window(values: np.ndarray) -> str:
        return ",".join(map(str, values.tolist() + [-1] * (WINDOW - len(values))))

    table = {name: list(map(format_window, np.split(values, window_starts[1:]))) for name, values in columns.items()}
    pd.DataFrame(table | {"fold": sequences["role"][window_starts]}).to_csv(path, index=False)


class PyktTrainer:
    """Keeps the data loaded across trials, which is faster than pyKT's usual process per trial."""

    def __init__(self, sequences: Sequences) -> None:
        for unused_module in ("turtle", "wandb"):
            sys.modules[unused_module] = mock.MagicMock()
        sys.path.append(str(Path(__file__).parents[1] / ".pykt"))
        if not torch.cuda.is_available():
            torch.cuda.FloatTensor = torch.FloatTensor
            torch.cuda.LongTensor = torch.LongTensor
        from pykt.datasets.data_loader import KTDataset

        self._directory = tempfile.TemporaryDirectory()
        path = Path(self._directory.name, "sequences.csv")
        _write_sequence_file(sequences, path)
        with contextlib.redirect_stdout(io.StringIO()):
            self._datasets = [KTDataset(str(path), ["questions", "concepts"], {role}) for role in (TRAIN, VALID)]
        self._vocabulary_sizes = {"num_q": len(sequences.names["item"]) + 1, "num_c": len(sequences.names["skill"]) + 1}

    def run_trial(
        self,
        model: str,
        lr: float,
        width: int,
        dropout: float,
        epochs: int = _MAX_EPOCHS,
        stride: int = 1,
        timeout: float = math.inf,
    ) -> tuple[float, int]:
        """Train until pyKT's early stopping, `epochs` or `timeout` seconds, on one of every `stride` sequences.

        Returns:
            The best validation AUC, and the number of completed epochs.
        """
        from pykt.models import init_model, train_model

        torch.manual_seed(0)
        deadline = time.monotonic() + timeout

        class DeadlineLoader(DataLoader):
            def __iter__(self) -> Iterator[object]:
                if time.monotonic() > deadline:
                    raise TimeoutError
                return super().__iter__()

        batch_size = 256 if model == "dkt" else 64  # as in pyKT's training scripts
        loaders = [DeadlineLoader(Subset(data, range(0, len(data), stride)), batch_size) for data in self._datasets]
        with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(TimeoutError):
            settings = _get_pykt_settings(model, width) | {"dropout": dropout}
            network = init_model(model, settings, self._vocabulary_sizes | {"emb_path": ""}, "qid")
            optimizer = torch.optim.Adam(network.parameters(), lr)
            train_model(network, *loaders, epochs, optimizer, self._directory.name, save_model=True)
        best_aucs = re.findall(r"best auc: ([\d.]+)", output.getvalue())
        return float(best_aucs[-1]), len(best_aucs)
