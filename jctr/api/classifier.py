"""jctr behind scikit-learn's interface. It needs no scikit-learn of its own."""

import dataclasses
from collections.abc import Mapping, Sized
from typing import Any, Self

import numpy as np
import scipy.sparse

from jctr._util.console import verbosity
from jctr.api import config_files, plan
from jctr.api.config_files import ConfigLike
from jctr.api.fit import fit
from jctr.api.run import Run
from jctr.errors import Error, show
from jctr.training.storage import snapshot

_LABEL, _WEIGHT = "(label)", "(weight)"


class Classifier:
    """A model of two classes, for `Pipeline`, `cross_val_score`, `clone` and `pickle`.

    `X` is a pandas, Polars or Arrow table of raw columns, or a matrix, whose columns are named
    `x0`, `x1` and so on.

    >>> model = jctr.Classifier().fit({"user": rows["user"]}, rows["click"])
    >>> model.predict_proba({"user": [0, 1, 2]}).shape
    (3, 2)

    Attributes:
        config: As for `jctr.fit`, but it needn't name a label. None is the defaults.
        classes_: The two values of `y`, in ascending order.
        run_: The `Run` that was trained.
    """

    def __init__(self, config: ConfigLike | None = None) -> None:
        self.config = config

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """What `clone` copies."""
        return {"config": self.config}

    def set_params(self, **params: Any) -> Self:
        """Sets `config`, or a key of it with `__` for each dot, as in `config__embedding__dim`."""
        if unknown := [key for key in params if key.partition("__")[0] != "config"]:
            raise ValueError(
                f"Classifier has no parameter {unknown[0]!r}. Use config or config__KEY."
            )
        self.config = params.pop("config", self.config)
        if changes := {".".join(key.split("__")[1:]): value for key, value in params.items()}:
            self.config = config_files.stated(self.config or {}, changes)[0]
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains on the rows, some of which it holds out in order to stop at its best."""
        _check_one_label(self.config or {}, y)
        classes, labels = _classes(y)
        targets, roles = {_LABEL: labels}, {"features.label": _LABEL}
        if sample_weight is not None:
            targets[_WEIGHT], roles["features.weight"] = np.ravel(sample_weight), _WEIGHT
        rows, self.classes_ = _columns(X), classes
        for name, own in zip(("y", "sample_weight"), targets.values(), strict=False):
            if other := {len(c) for c in rows.values() if isinstance(c, Sized)} - {len(own)}:
                raise Error(f"X has {other.pop():,} rows, and {name} has {len(own):,}.")
        self.run_ = fit(self.config or {}, train=rows | targets, overrides=roles, verbose=False)
        self.n_features_in_ = len(rows)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """For each row, the probability of each of `classes_`."""
        if not self.__sklearn_is_fitted__():
            raise Error("This Classifier isn't fitted yet. Call fit first.")
        rows = X if _is_table(X) else _columns(X)
        if rows is not X and len(rows) != self.n_features_in_:
            raise Error(f"X has {len(rows)} columns, and training had {self.n_features_in_}.")
        second = self.run_.predict(rows)
        return np.stack([1 - second, second], axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class of each row."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, as for any classifier. Clicks are rare, so prefer `scoring="roc_auc"`."""
        return float(np.average(self.predict(X) == np.ravel(y), weights=sample_weight))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(sparse=True, categorical=True, string=True, allow_nan=True)
        kind = ClassifierTags(multi_class=False)
        return Tags(
            "classifier", TargetTags(required=True), classifier_tags=kind, input_tags=inputs
        )

    def __repr__(self) -> str:
        return f"Classifier({'' if self.config is None else f'config={self.config!r}'})"

    def __getstate__(self) -> dict[str, Any]:
        """The model as arrays on the host, free of the devices and of the training rows."""
        if not self.__sklearn_is_fitted__():
            return dict(vars(self))
        run = self.run_
        arrays = snapshot.take(snapshot.for_scoring(run.spec), run.state)
        parts = {name: getattr(run, name) for name in ("config", "metrics", "history")}
        parts["_encoding"] = dataclasses.replace(run._encoding, sightings={})
        return vars(self) | {"run_": (parts, run.spec.model, arrays)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "run_" in state:
            parts, model, arrays = state["run_"]
            here = config_files.load_config(parts["config"], {"mesh": {}})
            with verbosity(False):
                spec = plan.scoring_spec(here, parts["_encoding"].schema, model)
            spec, restored = snapshot.restore(spec, arrays, "The pickle")
            self.run_ = Run(spec=spec, state=restored, **parts)


def _check_one_label(config: ConfigLike, y: Any) -> None:
    """`y` takes the place of the config's label. Any others would become inputs."""
    features = config_files.stated(config)[0].get("features", {})
    label = features.get("label") if isinstance(features, Mapping) else None
    labels = label if isinstance(label, list | tuple) else [label]
    regression = any(isinstance(own, Mapping) and own.get("task") == "regression" for own in labels)
    if len(labels) > 1 or regression or np.size(y) != len(y):
        raise Error("A Classifier has one binary label, which is y. For others, use jctr.fit.")


def _classes(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The two values of `y`, and which of them each row has."""
    wanted = "y must hold two classes and no missing value"
    try:
        classes, labels = np.unique(np.ravel(y), return_inverse=True)
    except TypeError:
        raise Error(f"{wanted}, but has a missing one, or values of several types.") from None
    if len(classes) != 2 or (classes != classes).any():
        raise Error(f"{wanted}, not {show(classes.tolist())}.")
    return classes, labels


def _is_table(X: Any) -> bool:
    dicts = isinstance(X, list) and all(isinstance(row, Mapping) for row in X)
    return dicts or isinstance(X, Mapping) or hasattr(X, "columns")


def _columns(X: Any) -> dict[str, Any]:
    if isinstance(X, list) and _is_table(X):
        names = dict.fromkeys(name for row in X for name in row)
        return {name: [row.get(name) for row in X] for name in names}
    if _is_table(X):
        return {name: X[name] for name in getattr(X, "column_names", getattr(X, "columns", X))}
    matrix = X.toarray() if scipy.sparse.issparse(X) else np.asarray(X, getattr(X, "dtype", object))
    if matrix.ndim != 2:
        raise Error(
            f"X has shape {matrix.shape}. Give a table, or a matrix with a row for each label."
        )
    return {f"x{at}": column for at, column in enumerate(matrix.T)}
