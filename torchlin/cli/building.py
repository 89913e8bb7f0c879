"""From a config's settings to its model and its data."""

import inspect
from typing import Any

from torchlin.cli.class_paths import construct, resolve
from torchlin.cli.forecasting import window_module
from torchlin.cli.loss_file import import_losses
from torchlin.data import TableDataModule, WindowDataModule
from torchlin.data.foreign_module import ForeignDataModule
from torchlin.data.split_module import SplitDataModule
from torchlin.errors import InputError
from torchlin.models import LinearClassifier, LinearRegressor
from torchlin.models.settings import SEARCHES
from torchlin.objective.losses import LOSSES
from torchlin.wording import listing

MODELS = {model.task: model for model in (LinearRegressor, LinearClassifier)}


def build_data(settings: dict[str, Any], model: LinearRegressor | LinearClassifier) -> SplitDataModule:
    options: dict[str, Any] = dict(settings.get("data", {}))
    theirs = {key: options.pop(key, None) for key in ("class_path", "init_args")}
    if theirs["class_path"]:
        is_common = settings.get("trainer", {}).get("use_distributed_sampler") is not False
        data = construct(theirs, "data")
        if not isinstance(data, WindowDataModule):
            data = ForeignDataModule(data, model.settings.batch_keys, model.task, is_common)
        data.notices = [f"Ignored data.{key}, since data.class_path gives the rows." for key in options]
        return data
    if options.get("source") is None:
        raise InputError(
            "data.source is not set. Name a file or a bundled data set there, as in --data.source=diabetes."
        )
    if data := window_module(options, model):
        return data
    options["task"] = model.task
    return TableDataModule(**options)


def build_model(settings: dict[str, Any], loss: str = "mse", **defaults: Any) -> LinearRegressor | LinearClassifier:
    """`loss` and the `defaults` are the command's. A `class_path` has its own default loss."""
    if settings.get("loss_file"):
        import_losses(settings["loss_file"])
    options, data = dict(settings.get("model", {})), settings.get("data", {})
    path, own = options.pop("class_path", None), options.pop("init_args", None) or {}
    if own and not path:
        raise InputError("model.init_args needs model.class_path. Set that, or move the arguments up into model.")
    model = resolve(path, "model") if path else None
    if path and not (isinstance(model, type) and issubclass(model, LinearRegressor | LinearClassifier)):
        raise InputError(f'model.class_path "{path}" must be a subclass of LinearRegressor or LinearClassifier.')
    options = defaults | ({} if path else {"loss": loss}) | own | options
    if "loss" in options and (not isinstance(loss := options["loss"], str) or loss not in LOSSES):
        raise InputError(
            f'model.loss is "{loss}", which is not a loss. Choose one of {listing(list(LOSSES))}, '
            "or set loss_file to the Python file that defines it."
        )
    model = model or MODELS[LOSSES[loss].task]
    for name in options.keys() - arguments_of(model) - own.keys():
        raise InputError(f'model.{name} does not apply to the {model.task} loss "{loss}". Remove it.')
    if sections := {key: settings[key] for key in ("optimizer", "lr_scheduler") if settings.get(key)}:
        if options.get("solver") != "autograd":
            raise InputError(f"The {next(iter(sections))} section needs model.solver=autograd. Set that, or remove it.")
        options["solver_options"] = (options.get("solver_options") or {}) | sections
    if options.get("alpha") in SEARCHES and options.get("cv_split") == "grouped" and not data.get("groups"):
        raise InputError('model.cv_split is "grouped". Set data.groups to the column that names the groups.')
    if options.get("alpha") in SEARCHES and (data.get("time") or data.get("split") == "time"):
        options.setdefault("cv_split", "time")
    return construct({"class_path": path, "init_args": options}, "model") if path else model(**options)


def unused_settings(given: dict[str, Any], model: LinearRegressor | LinearClassifier) -> list[str]:
    """A notice for each key of the `model` section that has no effect."""
    settings = model.settings
    needs = {
        "quantile": ("model.loss=quantile", settings.loss == "quantile"),
        "delta": ("model.loss=huber", settings.loss == "huber"),
        "alpha": ("a model.penalty", settings.penalty != "none"),
        "l1_ratio": ("model.penalty=elasticnet", settings.penalty == "elasticnet"),
        "lr": ("a solver with a learning rate", not model.exact),
    } | dict.fromkeys(("cv", "alphas", "cv_split", "cv_rule"), ("model.alpha=cv or auto", settings.chooses_alpha))
    unused = [(name, need) for name, (need, met) in needs.items() if given.get(name) is not None and not met]
    replaced = [name for name in given.get("init_args") or {} if name in given]
    notices = [f"Ignored model.init_args.{name}, since model.{name} is set." for name in replaced]
    return notices + [f"Ignored model.{name}, which needs {need}." for name, need in unused]


def arguments_of(model: type) -> set[str]:
    """The constructor's arguments, with those that it passes on to its bases."""
    constructors = [vars(base)["__init__"] for base in model.__mro__ if "__init__" in vars(base) and _is_ours(base)]
    parameters = [parameter for each in constructors for parameter in inspect.signature(each).parameters.values()]
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("torchlin.")
