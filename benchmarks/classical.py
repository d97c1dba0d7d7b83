"""Forests and boosted trees, as their exporters write them by default, at one row and at 10,000.

python benchmarks/race.py --source classical --engines onnxruntime,tileweld --min-mean 2
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from workloads import CACHE

FEATURES, TRAINING_ROWS = 30, 5000


@dataclass(frozen=True)
class Ensemble:
    estimator: str  # the full name of its class
    classes: int  # 0 for a regression
    keywords: dict[str, Any]

    suite, precision, max_error = "classical", "exact", 5e-5
    sizes = ({"rows": 1}, {"rows": 10_000})

    def feeds(self, size: dict[str, int], seed: int) -> dict[str, np.ndarray]:
        return {"X": np.random.default_rng(seed).standard_normal((size["rows"], FEATURES), np.float32)}

    def onnx_path(self, name: str) -> Path:
        if not (path := CACHE / f"{name}.onnx").exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._export().SerializeToString())
        return path

    def _export(self) -> Any:
        import onnxmltools
        import skl2onnx
        from onnxmltools.convert.common.data_types import FloatTensorType

        x, rng = self.feeds({"rows": TRAINING_ROWS}, 0)["X"], np.random.default_rng(1)
        y = np.tanh(x @ rng.normal(0, 0.3, (FEATURES, 8))).sum(1) + x[:, 0] * x[:, 1] + rng.normal(0, 0.3, len(x))
        if self.classes:
            y = np.digitize(y, np.quantile(y, np.arange(1, self.classes) / self.classes))
        library, _, kind = self.estimator.rpartition(".")
        trained = getattr(importlib.import_module(library), kind)(random_state=0, **self.keywords).fit(x, y)
        if library.startswith("sklearn"):
            return skl2onnx.to_onnx(trained, x[:1])
        convert = getattr(onnxmltools, f"convert_{library}")
        return convert(trained, initial_types=[("X", FloatTensorType([None, FEATURES]))])


# An odd number of trees leaves no tied vote, which ONNX Runtime breaks by how its threads share the trees.
WORKLOADS = {
    "forest_classifier": Ensemble("sklearn.ensemble.RandomForestClassifier", 2, {"n_estimators": 101}),
    "forest_regressor": Ensemble("sklearn.ensemble.RandomForestRegressor", 0, {"max_depth": 12, "max_features": 0.3}),
    "boosting_regressor": Ensemble("sklearn.ensemble.GradientBoostingRegressor", 0, {"max_features": 0.3}),
    "xgboost_binary": Ensemble("xgboost.XGBClassifier", 2, {"n_estimators": 300, "n_jobs": 1}),
    "xgboost_classes": Ensemble("xgboost.XGBClassifier", 5, {"n_jobs": 1}),
    "lightgbm_binary": Ensemble("lightgbm.LGBMClassifier", 2, {"n_jobs": 1, "verbose": -1}),
    "lightgbm_regressor": Ensemble("lightgbm.LGBMRegressor", 0, {"n_estimators": 300, "n_jobs": 1, "verbose": -1}),
}
