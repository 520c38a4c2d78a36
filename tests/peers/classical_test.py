"""Models that scikit-learn has fitted."""

import numpy as np
import pytest
from graphs import real, single
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

X = real(200, 6)
LEVELS = X[:, 0] + X[:, 1] ** 2
TWO, THREE = (LEVELS > 1).astype(int) * 7, np.digitize(LEVELS, [0, 1.5])
FEEDS = {"X": real(41, 6)}

CLASSIFIERS = [
    make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    make_pipeline(preprocessing.Normalizer(), linear_model.RidgeClassifier()),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(kernel="poly", probability=True, random_state=0),
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(9, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=9, random_state=0),
]
OTHERS = [
    linear_model.LinearRegression(),
    svm.SVR(kernel="sigmoid"),
    ensemble.ExtraTreesRegressor(9, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=9, random_state=0),
    preprocessing.MinMaxScaler(),
    preprocessing.Binarizer(threshold=0.2),
]


@pytest.mark.parametrize("classes", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
def test_classifiers(commands, estimator, classes):
    commands.agrees(to_onnx(estimator.fit(X, classes), X[:1]), FEEDS)


@pytest.mark.parametrize("estimator", OTHERS, ids=repr)
def test_regressors_and_scalers(commands, estimator):
    commands.agrees(to_onnx(estimator.fit(X, LEVELS), X[:1]), FEEDS)


def test_missing_values_and_categories(commands):
    holes = np.where(X > 1, np.nan, X.round())
    steps = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.OneHotEncoder())
    commands.agrees(to_onnx(steps.fit(holes), X[:1]), {"X": holes})


@pytest.mark.parametrize(
    "estimator", [CLASSIFIERS[0], neural_network.MLPClassifier(4, solver="lbfgs", random_state=0)]
)
def test_a_text_label_is_its_index_and_the_description_has_the_names(commands, estimator):
    names = np.array(["ant", 'b"ee', "cow"])
    flags = commands.save(to_onnx(estimator.fit(X, names[THREE]), X[:1]), FEEDS)
    got = commands.run(*flags)
    assert list(names[got["output_label"]]) == list(estimator.predict(FEEDS["X"]))
    wanted = estimator.predict_proba(FEEDS["X"])
    np.testing.assert_allclose(got["output_probability"], wanted, atol=1e-4)
    lines = commands.call("net_runner", flags[0], "--describe_model").splitlines()
    assert lines[0] == 'input "X": float32[?,6]'
    assert lines[1] == r'output "output_label": int64[?], for the classes "ant", "b\"ee", "cow"'
    assert 'metadata "producer_name": "skl2onnx"' in lines


def stump(mode="BRANCH_LEQ", threshold=0.5, feature=0, child=2):
    return single(
        "ai.onnx.ml.TreeEnsembleRegressor",
        [np.float32([[0.5], *np.nextafter(np.float32(0.5), np.float32([[0], [1]])), [np.nan]])],
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[feature, 0, 0],
        nodes_values=[threshold, 0.0, 0.0],
        nodes_modes=[mode, "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[child, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[1.0, 2.0],
    )


@pytest.mark.parametrize("test", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_each_comparison_is_exact_around_its_threshold(commands, test):
    commands.agrees(*stump(f"BRANCH_{test}"))


@pytest.mark.parametrize("fault", [{"feature": 1}, {"child": 0}, {"child": 9}])
def test_an_unsound_tree_is_refused(commands, fault):
    assert "tree" in commands.call("net_runner", *commands.save(*stump(**fault)), status=1)
