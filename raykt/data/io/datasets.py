"""Download the benchmark data sets that can be passed by name."""

import logging
import os
from pathlib import Path

from raykt.errors import UserError

logger = logging.getLogger(__name__)

BASE_URL = "https://raw.githubusercontent.com/arghosh/AKT/01b7e8d7d7c862cabc9467108e3e7f2555653a88/data/"

# Name → its directory under BASE_URL, which also prefixes its file names, and the SHA-256 of each fold's file.
DATASETS: dict[str, tuple[str, list[str]]] = {
    "assist2009": (
        "assist2009_pid",
        [
            "7a1cb2bc8045dbe1016253fdd1dc831b26580638e15a7b7b99c5d7c73d3c3915",
            "547c17ad179e850edc7a8a8a1e74a2e371e5eaeafcb2c375b7ae53248e733db0",
            "deb07f638f84e391c170ca3bdc87eb07001c8034e6f5b87817876378b20ff3ee",
            "b6a8edbe565cfae154ccae93584d69d7bd99a8341ac3e481ea1c569b9239ecc3",
            "be0b93bd7f94c4d489f2950eb818d2a6d96ebd5ddb2342ee152695d504c40fa5",
        ],
    ),
    "assist2015": (
        "assist2015",
        [
            "7d3155b38d5753a111412467c7f7e00d66b2f56979393c948612e43a7b12ce49",
            "042debf8136c6b9ff0f61dc44941bf4e804fdf35cf0ecb7bab59595a32be77dd",
            "df56f8dbd0f9315089006defdc6435a6ea045f4cf46591e56b4d058af63426e8",
            "80cdfcfc11996ad88c37b335b4257ade2068545cea85629d48451c6aa03a3d42",
            "6fa99680187ccdc8b220427e79eea3ab5bb9928e78d0db4987571c913e37323d",
        ],
    ),
    "statics2011": (
        "statics",
        [
            "2e3e30e98fe1b502345939bc83354f3dd86006b3deb227799da2772d963b1b3d",
            "860acb365312bb0fda43f913edd31d1d2441681a82371af69abaaf1b7f18405f",
            "5e7b4719b40b0fff2862412b01c7a462540f178baa380b4335b406aa7387be8c",
            "99f42de6ec9a10132654a376cdd7778bba61efc299b58ee4d634a710f26d2fb5",
            "9f99602c491ec01b1cb93912b6c5ce607883d446346bb1c6108647557bfc2cc9",
        ],
    ),
    "assist2017": (
        "assist2017_pid",
        [
            "32d1580467edb4b87ec9773fada2e3439c820c0640d5e618a80f49b2a9bcd582",
            "c40e2eb18e3079cedc92af1a0a9eeceebd3a5d43fc9da4df8f16009e96197857",
            "504ce41c75545f2f43ea1a6c228ef032596a0d8bd3819fa013aab4c558d2c2a4",
            "fe758a0e545eb51594e5ee8cee01ae1898d7f3a8ef5f87c86df4bacfa6ea8800",
            "7659d973bf2517105070b573444d39e7899323fee28cf93bf3c921363eaedc5c",
        ],
    ),
}


def fetch_fold_files(name: str) -> list[Path]:
    """Locate a data set in `RAYKT_DATA`, or else in the cache, downloading the files that are missing there.

    Args:
        name: A key of `DATASETS`.

    Returns:
        The files of the five folds.

    Raises:
        UserError: A download fails or has the wrong checksum.
    """
    directory, digests = DATASETS[name]
    registry = {f"{directory}_test{fold}.csv": digest for fold, digest in enumerate(digests, start=1)}
    data_root = os.environ.get("RAYKT_DATA")
    if data_root:
        paths = [Path(data_root).expanduser() / name / file for file in registry]
        if all(path.is_file() for path in paths):
            return paths

    import pooch

    pooch.get_logger().setLevel("WARNING")
    cache = Path(os.environ.get("RAYKT_CACHE") or pooch.os_cache("raykt")) / name
    downloader = pooch.create(cache, f"{BASE_URL}{directory}/", registry=registry)
    try:
        if not all((cache / file).is_file() for file in registry):
            logger.info("Downloading %s to %s", name, cache)
        return [Path(downloader.fetch(file, progressbar=True)) for file in registry]
    except OSError as error:  # including every exception of `requests`
        cause = type(error).__name__
    except ValueError:
        cause = "a file does not match its checksum"
    raise UserError(
        f"{name} could not be downloaded from {BASE_URL}{directory} ({cause}).\n"
        f"Try again, or put its five {directory}_test*.csv files in $RAYKT_DATA/{name}."
    )
