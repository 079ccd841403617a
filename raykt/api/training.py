"""Create an export, by training one model or from a sweep. This needs no Ray, and only `export` needs Optuna."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from raykt.api.data import resolve_log_split
from raykt.api.log_output import with_logging
from raykt.api.options import ExportOptions, ModelOptions, TrainOptions, document_options
from raykt.api.progress import log_data_summary, log_epoch
from raykt.data.ingest.log import read_log
from raykt.features.profile import Profile
from raykt.inference.export_format import read_config, save_export
from raykt.inference.predictor import Predictor
from raykt.inference.trained_model import TrainedModel
from raykt.models import registry, user_code
from raykt.models.config import build_config, get_input_notes, validate_setting
from raykt.models.data_defaults import DATA_DEFAULTS_KEY, AdaptiveSetting, DataDefaults
from raykt.models.registry import ModelFiles
from raykt.system.atomic import create_directory_atomically, validate_output_directory
from raykt.system.storage import PathLike
from raykt.system.versions import describe_version_changes, get_installed_versions
from raykt.training.causality import check_causality_on_log
from raykt.training.dataset_files import load_dataset
from raykt.training.model_building import refit_model, score_model, train_model
from raykt.training.prepared_dataset import PreparedDataset

if TYPE_CHECKING:
    from raykt.runs.directory import RunDirectory

logger = logging.getLogger(__name__)
_DEFAULT_MODEL = "tally"


@with_logging
@document_options(TrainOptions)
def train(
    data: object, out: PathLike | None = None, *, model_files: ModelFiles = None, progress: bool = True, **keywords: Any
) -> TrainedModel:
    """Train one model, and score it on the held-out answers.

    With one thread, a trial's config reproduces that trial's weights exactly. On a log of another size, the config's
    data-dependent settings adapt to that log.

    Args:
        data: The log, in any form that `inspect` accepts.
        out: A new directory to export the model to.
        model_files: The source files of user-defined models. If they define exactly one, it is the default model.
        progress: Whether to report the log and each epoch on stderr.

    Returns:
        The trained model. Its `metrics` hold the validation and test scores.

    Raises:
        UserError: If an option, a setting or the log is invalid, or `out` is not empty.
        TrainingFailed: If training produces no usable model.
    """
    options = TrainOptions.from_keywords(keywords)
    if out is not None:
        validate_output_directory(out)
    model_name, seed, settings = _read_base_config(options.model, model_files)
    model_class = registry.get_model_class(model_name)
    data_defaults = DataDefaults.parse(settings.pop(DATA_DEFAULTS_KEY, None))
    adaptive_keys = [key for key in data_defaults.get_adaptive_keys(settings) if key not in options.model.settings]
    settings |= options.model.settings
    config_split = str(settings.pop("split", ""))
    settings = {key: validate_setting(model_class, key, value) for key, value in settings.items()}

    log = read_log(data, options.read)
    dataset = PreparedDataset.from_log(log, resolve_log_split(options.split, options.read, log) or config_split)
    adapted_settings = data_defaults.compute_changes(model_class, settings, adaptive_keys, dataset.profile)
    settings |= adapted_settings
    config = build_config(model_class, settings, seed, dataset.profile)
    if not registry.is_built_in(model_class):
        check_causality_on_log(model_class, [settings], dataset.sequences, dataset.profile)
    log_data_summary(log, get_input_notes(model_class, dataset.profile))
    del log
    if adapted_settings:
        changes = ", ".join(f"{key}={value}" for key, value in adapted_settings.items())
        logger.info("Adapted to the size of this log: %s.", changes)
    logger.debug("Training %s with seed %d: %s", model_name, config.seed, config.settings)

    trained = score_model(dataset, train_model(dataset, config, options.model.threads, log_epoch))
    if options.refit.refit:
        trained = refit_model(dataset, trained, config.seed)
    data_defaults = _compute_data_defaults(trained, settings.keys() - adaptive_keys, dataset.profile)
    return _save_if_requested(replace(trained, data_defaults=data_defaults), out)


@with_logging
@document_options(ExportOptions)
def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    model_files: ModelFiles = None,
    progress: bool = True,
    **keywords: Any,
) -> Predictor:
    """Export a run's confirmed winner, or else its best trial, and score it on the test answers.

    Args:
        run: The output directory of `sweep`.
        out: A new directory to export the model to.
        model_files: The source files of user-defined models.
        progress: Whether to report notes, and the epochs of any retraining, on stderr.

    Returns:
        The model or the ensemble. Its `metrics` hold the validation and test scores.

    Raises:
        UserError: If the run has no such trial or no complete one, or `out` is not empty.
        TrainingFailed: If retraining produces no usable model.
    """
    from raykt.runs.directory import RunDirectory
    from raykt.selection import confirmation, ensemble_selection
    from raykt.selection.trial_models import load_or_train_model

    options = ExportOptions.from_keywords(keywords)
    if out is not None:
        validate_output_directory(out)
    run_directory = RunDirectory(run)
    trial = ensemble_selection.select_trial(run_directory, options.trials.trial)
    confirmation_result = confirmation.read_result(run_directory)
    sources = run_directory.manifest["code"]
    if not options.trials.ensemble:
        sources = {name: source for name, source in sources.items() if name == trial.config["model"]}
    user_code.restore_models(run_directory.path, sources, registry.load_files(model_files))
    was_confirmed = (run_directory.confirmation_directory / confirmation.RESULT_FILE).exists()
    if options.trials.trial is None and was_confirmed and not confirmation_result:
        logger.info("The sweep has found a better trial since raykt confirm, so the confirmation is not used.")
    version_changes = describe_version_changes(run_directory.get_versions(), get_installed_versions())
    if version_changes:
        logger.info("Exporting with %s. Scores may differ from the sweep's.", version_changes)
    dataset = load_dataset(run_directory.path, run_directory.manifest)

    if options.trials.ensemble:
        ensemble = ensemble_selection.select_ensemble(run_directory, dataset)
        if options.refit.refit:
            ensemble = ensemble_selection.refit_ensemble(ensemble, dataset)
        members = [
            (weight, _add_trial_data_defaults(member, run_directory, dataset.profile))
            for weight, member in ensemble.members
        ]
        return _save_if_requested(ensemble.with_members(members), out)

    trained = score_model(dataset, load_or_train_model(run_directory.store, dataset, trial, log_epoch))
    scores = confirmation_result["models"].get(confirmation.format_label(trial)) if confirmation_result else None
    trained.metrics["test_auc_over_folds"] = scores["auc"]["value"] if scores else None
    if options.refit.refit:
        trained = refit_model(dataset, trained, trained.config["seed"])
    return _save_if_requested(_add_trial_data_defaults(trained, run_directory, dataset.profile), out)


def _read_base_config(options: ModelOptions, model_files: ModelFiles) -> tuple[str, int, dict[str, Any]]:
    """Return the model's name, the seed, and the settings of the config file if there is one."""
    user_models = registry.load_files(model_files)
    if options.config:
        config_file = read_config(options.config)
        seed = cast(int, config_file.seed) if options.seed is None else options.seed  # `build_config` validates it
        return config_file.model_name, seed, config_file.settings
    default_model = user_models[0].name if len(user_models) == 1 else _DEFAULT_MODEL
    return options.model or default_model, options.seed or 0, {}


def _compute_data_defaults(trained: TrainedModel, pinned_keys: Collection[str], profile: Profile) -> DataDefaults:
    settings = trained.model.settings.model_dump(mode="json")
    return DataDefaults.from_settings(type(trained.model), settings, pinned_keys, profile)


def _add_trial_data_defaults(trained: TrainedModel, run: "RunDirectory", profile: Profile) -> TrainedModel:
    from raykt.search.space import Family

    trial = run.open_journal().get_trial(trained.metrics["trial"])
    pinned_keys = Family.parse(trial.family, run.manifest["space"]["models"][trial.family]).get_pinned_keys()
    data_defaults = _compute_data_defaults(trained, pinned_keys, profile)
    epochs = trained.config["epochs"]
    if epochs != trial.config["epochs"] and "epochs" not in pinned_keys:  # the pruner or the time limit stopped it
        data_defaults.settings["epochs"] = AdaptiveSetting(value=epochs, default=epochs)
    return replace(trained, data_defaults=data_defaults)


def _save_if_requested[P: Predictor](predictor: P, out: PathLike | None) -> P:
    if out is not None:
        with create_directory_atomically(out) as directory:
            save_export(predictor, directory)
    return predictor
