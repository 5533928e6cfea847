"""`nisrun.NIS` as a scikit-learn estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nisrun
from benchmarks.systems import Planted, sample_autoregressive

LINEAR = {"train.steps": 0}


@pytest.mark.filterwarnings("ignore::nisrun.DataWarning")
@parametrize_with_checks([nisrun.NIS(q=1, train="quick", overrides={"train.steps": 4})])
def test_estimator_check(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def study():
    """Rows of 6 subjects, their subjects, and the first of two latent variables."""
    rng = np.random.default_rng(0)
    latent = sample_autoregressive(rng, (6, 400, 2), 0.9).reshape(-1, 2)
    x = latent @ Planted(rng, 2, 10).mixing + 0.5 * rng.standard_normal((2400, 10))
    return x, np.repeat(list("abcdef"), 400), latent[:, 0]


def test_pipeline_under_group_k_fold_decodes_latent_variable(study):
    x, groups, latent = study
    pipeline = make_pipeline(StandardScaler(), nisrun.NIS(2, overrides=LINEAR), LinearRegression())
    assert (
        cross_validate(pipeline, x, latent, groups=groups, cv=GroupKFold(3))["test_score"].min()
        > 0.9
    )


def test_routed_groups_reach_fit_and_score(study):
    x, groups, _ = study
    pipeline = make_pipeline(StandardScaler(), nisrun.NIS(overrides=LINEAR))
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"nis__q": [1, 2]}, cv=GroupKFold(3), error_score="raise")
        search.fit(x, groups=groups)
    assert search.best_params_ == {"nis__q": 2}
    expected = nisrun.fit(x.reshape(6, 400, 10), 2, groups=list("abcdef"), overrides=LINEAR)
    assert search.best_estimator_[-1].delta_j_ == pytest.approx(expected.delta_j, abs=1e-4)


def test_methods_equal_those_of_fit(study):
    x = study[0].reshape(6, 400, 10)
    fit, model = nisrun.fit(x, 2, overrides=LINEAR), nisrun.NIS(2, overrides=LINEAR).fit(x)
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.transform(x), fit.encode(x), atol=1e-5)
    np.testing.assert_allclose(
        model.inverse_transform(fit.encode(x)), fit.decode(fit.encode(x)), atol=1e-5
    )
    np.testing.assert_allclose(model.predict(x), fit.predict(x)[..., 0, :], atol=1e-5)
    assert model.score(x) == pytest.approx(fit.summary["skill"], abs=0.03)
    assert model.result_.attributions.shape == (2, 10)


def test_dataframe_keeps_names(study):
    table = pd.DataFrame(study[0], columns=list("abcdefghij"))
    model = nisrun.NIS(2, overrides=LINEAR).set_output(transform="pandas").fit(table)
    assert list(model.transform(table)) == ["nis0", "nis1"]
    assert list(model.result_.attributions) == list(table)


def test_short_input_warns_and_has_no_measures(study):
    with pytest.warns(nisrun.DataWarning, match="too short"):
        assert np.isnan(nisrun.NIS(1).fit(study[0][:20]).delta_j_)


@pytest.mark.parametrize(
    ("parameters", "groups", "message"),
    [
        ({"q": 11}, None, "q=11"),
        ({"overrides": {"sim.detrend": True}}, None, "sim.detrend does not apply"),
        ({"overrides": {"lag": 3}}, None, "lag is set by an argument"),
        ({}, [1, 2], "groups has shape"),
        ({}, np.arange(2400), "no two of a group"),
    ],
)
@pytest.mark.filterwarnings("ignore::nisrun.DataWarning")
def test_invalid_argument_raises_nisrun_error(study, parameters, groups, message):
    with pytest.raises(nisrun.NisrunError, match=message):
        nisrun.NIS(**parameters).fit(study[0], groups=groups)


def test_random_state_takes_the_forms_of_scikit_learn():
    x = np.random.default_rng(0).standard_normal((300, 3))

    def get_seed(random_state):
        estimator = nisrun.NIS(1, model="linear", random_state=random_state)
        return estimator.fit(x).result_.config["seed"]

    assert get_seed(np.int64(7)) == 7
    assert get_seed(np.random.RandomState(1)) == get_seed(np.random.RandomState(1))
    generator = np.random.default_rng(1)
    assert get_seed(generator) != get_seed(generator)
    assert get_seed(None) != get_seed(None)
    with pytest.raises(nisrun.NisrunError, match="seed"):
        get_seed("seven")
