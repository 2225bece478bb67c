"""jctr, LightGBM and CatBoost on real data, each told only the label.

python benchmarks/accuracy.py FOLDER [SET ...] [--only jctr] [--seeds 3] [--record]

FOLDER has criteo/, avazu/, adult/, census/ and beauty/, each with train.*, valid.* and test.*.
Stopping and choices are made on the validation rows. The time is that of one model. A run of some
sets or contenders records only those rows.
"""

import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import results
from sklearn import metrics

sys.path.append(str(Path(__file__).resolve().parents[1]))  # a checkout needn't be installed

Splits = dict[str, pd.DataFrame]
SETS = "criteo", "criteo_rare", "avazu", "adult", "census", "beauty"
_CAUTIOUS = {"learning_rate": 0.05, "feature_fraction": 0.5, "lambda_l2": 10}
_LIGHTGBM = {}, _CAUTIOUS, _CAUTIOUS | {"cat_smooth": 200, "cat_l2": 100, "min_data_per_group": 500}
"""On its defaults it learns rare ids by heart, so it gets the best of these."""
_CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
_ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "label"),
]


def read(folder: Path, name: str) -> Splits:
    def frame(path: Path) -> pd.DataFrame:
        if name.startswith("criteo"):
            rows = pd.read_csv(
                path, sep="\t", names=_CRITEO, dtype=dict.fromkeys(_CRITEO[14:], str)
            )
            tenth = (rows["label"] == 0) | (rows["label"].cumsum() % 10 == 0)
            return rows[tenth] if name == "criteo_rare" else rows
        if name == "avazu":
            rows = pd.read_csv(path, dtype=str).drop(columns="id")
            return rows.assign(label=rows.pop("click").astype(int))
        if name == "adult":
            rows = pd.read_csv(path, names=_ADULT, skipinitialspace=True).drop(columns="fnlwgt")
            return rows.assign(label=rows["label"].str.startswith(">").astype(int))
        rows = pd.read_parquet(path).drop(columns="never_married", errors="ignore")
        return rows.rename(columns={"income": "label", "click": "label"})

    own = folder / name.removesuffix("_rare")
    return {s: frame(next(own.glob(f"{s}.*"))) for s in ("train", "valid", "test")}


def jctr_defaults(splits: Splits, seed: int) -> Callable[[pd.DataFrame], np.ndarray]:
    import jctr

    config = {"features": {"label": "label"}, "train": {"seed": seed}}
    return jctr.fit(config, train=splits["train"], valid=splits["valid"], verbose=False).predict


def jctr_tuned(splits: Splits, seed: int) -> Callable[[pd.DataFrame], np.ndarray]:
    import jctr

    config = {"features": {"label": "label"}, "train": {"seed": seed}}
    return jctr.tune(config, train=splits["train"], valid=splits["valid"], verbose=False).predict


def lightgbm(splits: Splits, seed: int) -> Callable[[pd.DataFrame], np.ndarray]:
    import lightgbm

    table, ids = _for_trees(splits["train"])
    kinds = {name: pd.CategoricalDtype(table(splits["train"])[name].unique()) for name in ids}

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        found = table(rows)
        return found.assign(
            **{n: found[n].where(found[n].isin(k.categories)).astype(k) for n, k in kinds.items()}
        )

    def trained(own: dict[str, float]) -> lightgbm.Booster:
        train, valid = (
            lightgbm.Dataset(inputs(splits[s]), splits[s]["label"]) for s in ("train", "valid")
        )
        settings = {"objective": "binary", "seed": seed, "verbose": -1, "early_stopping_round": 50}
        return lightgbm.train(settings | own, train, 2000, [valid])

    model = min(
        map(trained, _LIGHTGBM), key=lambda own: own.best_score["valid_0"]["binary_logloss"]
    )
    return lambda rows: np.asarray(model.predict(inputs(rows)))


def catboost(splits: Splits, seed: int) -> Callable[[pd.DataFrame], np.ndarray]:
    import catboost

    table, ids = _for_trees(splits["train"])
    train, valid = ((table(splits[s]), splits[s]["label"]) for s in ("train", "valid"))
    model = catboost.CatBoostClassifier(random_seed=seed, verbose=False, allow_writing_files=False)
    model.fit(*train, cat_features=ids, eval_set=valid, early_stopping_rounds=50)
    return lambda rows: model.predict_proba(table(rows))[:, 1]


def _for_trees(like: pd.DataFrame) -> tuple[Callable[[pd.DataFrame], pd.DataFrame], list[str]]:
    """What makes rows into numbers and text ids, and the names of the ids."""

    def columns(rows: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
        for name in rows.columns.drop("label"):
            values = rows[name]
            if isinstance(like[name].iloc[0], np.ndarray):
                yield f"{name}_length", values.map(len)
                yield f"{name}_last", values.str[-1].fillna(-1).astype(int).astype(str)
                yield f"{name}_before", values.str[-2].fillna(-1).astype(int).astype(str)
            elif name.endswith("_id") or not pd.api.types.is_numeric_dtype(values):
                yield name, values.fillna("").astype(str)
            else:
                yield name, values
        if "history_categories" in rows:
            pairs = zip(rows["history_categories"], rows["category_id"], strict=True)
            yield "matching", pd.Series([np.mean(a == b) for a, b in pairs], rows.index)

    def table(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(dict(columns(rows)))

    return table, list(table(like[:1]).select_dtypes(exclude="number"))


CONTENDERS = {"jctr": jctr_defaults, "tune": jctr_tuned, "LightGBM": lightgbm, "CatBoost": catboost}


def measure(contender: str, splits: Splits, seed: int) -> dict[str, float]:
    started = time.perf_counter()
    predict = CONTENDERS[contender](splits, seed)
    seconds, scores = time.perf_counter() - started, predict(splits["test"])
    return {
        "Test AUC": metrics.roc_auc_score(splits["test"]["label"], scores),
        "Test log loss": metrics.log_loss(splits["test"]["label"], scores),
        "Calibration": predict(splits["valid"]).mean() / splits["valid"]["label"].mean(),
        "Seconds": seconds,
    }


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument(
        "--only", nargs="+", default=["jctr", "LightGBM", "CatBoost"], choices=list(CONTENDERS)
    )
    parser.add_argument("--seeds", type=int, default=3, help="for jctr's defaults; others take one")
    arguments, figures = parser.parse_args(), results.Figures()
    for name in arguments.sets or SETS:
        splits = read(arguments.folder, name)
        for contender in arguments.only:
            seeds = range(arguments.seeds if contender == "jctr" else 1)
            found = pd.DataFrame([measure(contender, splits, seed) for seed in seeds])
            figures[f"`{name}`, {contender}"] = found.mean().to_dict()
            print(name, contender, found.round(4).to_dict("list"), file=sys.stderr, flush=True)
    table, device = "tuning" if arguments.only == ["tune"] else "accuracy", jax.devices()[0]
    results.report(
        table, "Set", figures, record=arguments.record, device=device.device_kind, merge=True
    )


if __name__ == "__main__":
    main()
