"""Trains a model for each runtime, in MLServer's environment, and notes what each predicts."""

import json
import sys
from pathlib import Path

import joblib
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

folder = Path(sys.argv[1])
frame, y = load_iris(return_X_y=True, as_frame=True)
frame.columns = list("abcd")
x = frame.to_numpy()
species = load_iris().target_names[y]
frame["city"] = ["Zürich", "東京", "Lima"] * 50

encoder = make_column_transformer((OneHotEncoder(), ["city"]), ("passthrough", ["a"]))
by_name = make_pipeline(encoder, Ridge()).fit(frame[["city", "a"]], y)
logistic, pca = LogisticRegression(max_iter=500).fit(x, species), PCA(2).fit(x)
for name, model in {"sklearn": logistic, "pca": pca, "by-name": by_name}.items():
    joblib.dump(model, folder / f"{name}.joblib")
xgboost = XGBClassifier(n_estimators=3, n_jobs=1).fit(x, y)
xgboost.save_model(folder / "xgboost.json")
lightgbm = LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(x, y).booster_
lightgbm.save_model(folder / "lightgbm.bst")
catboost = CatBoostClassifier(3, verbose=False, allow_writing_files=False).fit(x, y)
catboost.save_model(str(folder / "catboost.cbm"))

predictions = {
    "sklearn predict": logistic.predict(x),
    "sklearn predict_proba": logistic.predict_proba(x),
    "pca transform": pca.transform(x),
    "by-name predict": by_name.predict(frame),
    "xgboost predict": xgboost.predict(x),
    "xgboost predict_proba": xgboost.predict_proba(x),
    "lightgbm predict": lightgbm.predict(x),
    "catboost predict": catboost.predict(x).ravel(),
}
expected = {name: values.tolist() for name, values in predictions.items()}
(folder / "expected.json").write_text(json.dumps(expected | {"data": frame.to_dict("list")}))
