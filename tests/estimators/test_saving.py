import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl_mixtures as ppm
from tests.simulation import separated

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def table():
    x = separated(0, 2, 6, positive=True)[1][:200]
    return pd.DataFrame(x, columns=["a", "b $c$", "<d>", "é", "it's", "f"])


@pytest.fixture(scope="module")
def fit(table):
    return ppm.InvertedBetaLiouvilleMixture(random_state=0).fit(table)


def test_a_loaded_fit_is_the_same_fit(fit, table, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = ppm.load(str(tmp_path / "fit.json"))
    np.testing.assert_array_equal(loaded.predict_proba(table), fit.predict_proba(table))
    np.testing.assert_array_equal(loaded.history_, fit.history_)
    pd.testing.assert_frame_equal(loaded.moves_, fit.moves_)
    assert (loaded.tree_, loaded.get_params(), loaded.bic_) == (fit.tree_, fit.get_params(), fit.bic_)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.json"]


def test_every_kind_of_setting_is_kept(table, tmp_path):
    settings = {
        "n_components": np.int64(2),
        "tree": ppm.Tree.cascade(table.columns),
        "prior": ppm.Prior(0.5, 0.01),
        "detection_limit": pd.Series({"a": 1e-4}),
        "annealing": np.array([0.5, 0.9]),
        "random_state": np.random.RandomState(3),
    }
    fit = ppm.NestedDirichletMixture(**settings).fit(table)
    fit.save(tmp_path / "fit")
    loaded = ppm.load(tmp_path / "fit")
    assert (loaded.tree, loaded.prior, loaded.detection_limit) == (fit.tree, fit.prior, {"a": 1e-4})
    np.testing.assert_array_equal(loaded.fit(table).concentration_, fit.fit(table).concentration_)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.stem)
def test_files_of_every_released_format_open(path):
    expected = pd.read_csv(path.with_suffix(".csv"))
    loaded, x = ppm.load(path), expected.drop(columns=["label", "score"])
    np.testing.assert_array_equal(loaded.predict(x), expected["label"])
    if "lost" not in loaded.result_.parameters:
        np.testing.assert_allclose(loaded.score_samples(x), expected["score"], rtol=1e-9)
        return
    # Where format 1 stored 0, it gave a zero a dropout chance of 0.001, and charged no other row for it.
    stored = np.array(json.loads(path.read_text())["parameters"]["lost"])
    np.testing.assert_array_equal(loaded.lost_, np.where(stored == 0, 1e-3, stored))
    change = loaded.score_samples(x) - expected["score"] - 4 * np.log1p(-1e-3)
    np.testing.assert_allclose(change[x.all(axis=1)], 0, atol=1e-9)
    np.testing.assert_allclose(change, 0, atol=0.05)


def changed(text, **changes):
    return json.dumps(json.loads(text) | changes).encode()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: b"", "not a fit"),
        (lambda text: b"a,b\n1,2\n", "not a fit"),
        (lambda text: b"[1, 2]", "not a fit"),
        (lambda text: pickle.dumps({"a": 1}), "not a fit"),
        (lambda text: changed(text, version=3), "format 3.*upgrade"),
        (lambda text: changed(text, parameters={}), "damaged"),
        (lambda text: changed(text, detection_limit=[1.0]), "damaged"),
    ],
)
def test_a_spoiled_file_is_named(fit, tmp_path, spoil, message):
    fit.save(path := tmp_path / "fit.json")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        ppm.load(path)


def test_a_failed_save_leaves_the_old_file(fit, tmp_path, monkeypatch):
    (path := tmp_path / "fit.json").write_text("old")

    def disk_full(_):
        raise OSError("no space")

    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        fit.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda saved: saved["parameters"].update(weights=[50, 50]),
        lambda saved: saved["parameters"]["weights"].append(0),
        lambda saved: saved["parameters"]["alpha"].pop(),
        lambda saved: saved["parameters"]["beta"].__setitem__(0, -1),
        lambda saved: saved["parameters"]["concentration"][0].__setitem__(0, 10**400),
        lambda saved: saved["parameters"]["concentration"][0].__setitem__(0, "1"),
        lambda saved: saved["columns"]["names"].reverse(),
        lambda saved: saved["tree"]["parents"].__setitem__(0, 99),
        lambda saved: saved["settings"].update(n_components=7),
        lambda saved: saved["summary"].update(n_rows=-1),
        lambda saved: saved["summary"].update(log_likelihood=float("nan")),
        lambda saved: saved["detection_limit"].__setitem__(0, -1),
        lambda saved: saved.update(estimator="NestedDirichletMixture"),
        lambda saved: saved.update(version="1"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_a_file_that_contradicts_itself_is_refused(fit, tmp_path, edit, version):
    fit.save(path := tmp_path / "fit.json")
    saved = json.loads((path if version == 2 else SAVED / "format_1_liouville.json").read_text())
    edit(saved)
    path.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="damaged"):
        ppm.load(path)


@pytest.mark.parametrize("classes", [["no", "yes"], [3, 7]])
def test_a_loaded_classifier_is_the_same_classifier(table, tmp_path, classes):
    y = np.array(classes)[(table["a"] > table["a"].median()).to_numpy(int)]
    prior = dict(zip(classes, [1, 3], strict=True))
    classifier = ppm.MixtureClassifier(ppm.InvertedBetaLiouvilleMixture(1), class_prior=prior).fit(table, y)
    classifier.save(tmp_path / "fit.json")
    loaded = ppm.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.predict_proba(table), classifier.predict_proba(table))
    np.testing.assert_array_equal(loaded.predict(table), classifier.predict(table))
    assert (loaded.class_prior, loaded.estimator.get_params()) == (prior, classifier.estimator.get_params())


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.stem)
def test_a_format_1_fit_keeps_its_selection(path):
    moves = pd.DataFrame(json.loads(path.read_text())["moves"])
    assert ppm.load(path).selection_.to_dict() == moves.groupby("n_components")["length"].min().to_dict()


def test_a_format_1_fit_with_zeros_has_a_posterior(tmp_path):
    random = np.random.default_rng(0)
    x = np.vstack([random.dirichlet([30, 10, 10, 3], 60), random.dirichlet([10, 10, 30, 5], 40)])
    x = 100 * x * (x > 0.03)
    ppm.load(SAVED / "with_zeros" / "format_1.json").save(tmp_path / "again.json")
    loaded = ppm.load(tmp_path / "again.json")
    weights = loaded.to_arviz(x, 200, predictive_draws=0)["posterior"]["weights"]
    np.testing.assert_allclose(weights.mean(["chain", "draw"]), [0.6, 0.4], atol=0.03)
    with pytest.raises(ValueError, match="pass the X"):
        loaded.to_arviz(x[:80])


def test_a_fit_whose_size_was_set_anew_still_opens(table, tmp_path):
    fit = ppm.NestedDirichletMixture(2, tree="flat").fit(table)
    fit.set_params(n_components=3).save(tmp_path / "fit.json")
    np.testing.assert_array_equal(ppm.load(tmp_path / "fit.json").weights_, fit.weights_)
