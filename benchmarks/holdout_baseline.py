"""The guarantee that scikit-learn alone gives on a table, for `benchmarks.tables` to beat.

Cross-validation on 60% of the rows chooses among a linear model, boosted trees and, if the table
is small enough, an RBF machine. A column called "text" gets TF-IDF and a linear SVM instead. The
other 40% give the exact binomial bound.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import compose, ensemble, impute, linear_model, model_selection, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline

_HELD_OUT = 0.4
_MOST_ROWS_FOR_A_KERNEL = 12_000


def bound(table: pd.DataFrame, seed: int, delta: float = 0.05) -> float:
    """The bound for one shuffle of a table whose last column is the label."""
    features, labels = table.iloc[:, :-1], table.iloc[:, -1].astype(str).to_numpy()
    train, held = model_selection.train_test_split(
        np.arange(len(table)), test_size=_HELD_OUT, random_state=seed
    )
    model = _for_text() if "text" in features else _for_a_table(features, len(train))
    model.fit(features.iloc[train], labels[train])
    mistakes = np.count_nonzero(model.predict(features.iloc[held]) != labels[held])
    return float(stats.beta.isf(delta, mistakes + 1, len(held) - mistakes))


def _for_text() -> Pipeline:
    counters = [
        (kind, TfidfVectorizer(analyzer=kind, ngram_range=lengths, sublinear_tf=True), "text")
        for kind, lengths in (("word", (1, 2)), ("char_wb", (2, 4)))
    ]
    return Pipeline([("ngrams", compose.ColumnTransformer(counters)), ("svm", svm.LinearSVC())])


def _for_a_table(features: pd.DataFrame, rows: int) -> model_selection.GridSearchCV:
    learners = [
        linear_model.LogisticRegression(max_iter=500),
        ensemble.HistGradientBoostingClassifier(random_state=0),
    ]
    if rows <= _MOST_ROWS_FOR_A_KERNEL:
        learners.append(svm.SVC(C=10))
    return model_selection.GridSearchCV(
        Pipeline([("columns", _encoder(features)), ("learner", learners[0])]),
        {"learner": learners},
        cv=model_selection.KFold(3),
    )


def _encoder(features: pd.DataFrame) -> compose.ColumnTransformer:
    numeric = list(features.select_dtypes("number"))
    scaling = Pipeline([("gaps", impute.SimpleImputer()), ("z", preprocessing.StandardScaler())])
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return compose.ColumnTransformer([("numbers", scaling, numeric)], remainder=one_hot)
