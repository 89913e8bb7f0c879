import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from torchlin import InputError, LinearClassifier, LinearRegressor, load
from torchlin.data import Preparation, TableDataModule


def reviews(rows=120, vocabulary=30):
    """Stars rise with "great" and with the price, and fall with "awful"."""
    generator = np.random.default_rng(0)
    is_good, price = generator.random(rows) < 0.5, generator.normal(size=rows)
    filler = [" ".join(f"w{k}" for k in generator.integers(vocabulary, size=9)) for _ in range(rows)]
    text = [f'{"Great" if good else "awful"}, "{words}"\nthe end' for good, words in zip(is_good, filler, strict=True)]
    shop = generator.choice(["north", "south"], rows)
    return pd.DataFrame({"price": price, "review": text, "shop": shop, "stars": 4 * is_good + price})


def prepared(source, **options):
    data = TableDataModule(source, "stars", **options)
    data.setup()
    return data


def dense(features):
    return features.toarray() if scipy.sparse.issparse(features) else np.asarray(features)


@pytest.mark.parametrize(("vocabulary", "on_disk"), [(30, False), (400, False), (400, True)])
def test_the_features_are_scikit_learns_from_the_training_rows(tmp_path, vocabulary, on_disk):
    frame = reviews(200, vocabulary)
    frame.loc[::17, "review"] = None
    frame.to_csv(tmp_path / "reviews.csv", index=False)
    data = prepared(tmp_path / "reviews.csv", text="review", degree=2, on_disk=on_disk)
    text = frame.review.fillna("")
    vectoriser = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(text[data.rows["train"]])
    words = [f"review: {word}" for word in vectoriser.get_feature_names_out()]
    assert data.feature_names == ["price", *words, "shop=north", "shop=south", "price^2"]
    expected = np.column_stack(
        [
            frame.price,
            vectoriser.transform(text).toarray(),
            frame.shop == "north",
            frame.shop == "south",
            frame.price**2,
        ]
    )
    for name, rows in data.rows.items():
        assert scipy.sparse.issparse(data.splits[name].features) == (vocabulary == 400)
        np.testing.assert_allclose(dense(data.splits[name].features), expected[rows], atol=1e-14)
    stored = Preparation.from_dict(json.loads(json.dumps(data.preparation.to_dict())))
    np.testing.assert_allclose(dense(stored.transform(frame)), expected, atol=1e-14)
    assert any(re.fullmatch(r'Cells without a word .*"review" \(12\).', notice) for notice in data.notices)


def test_a_checkpoint_predicts_from_raw_sentences(torchlin):
    reviews().to_csv("reviews.csv", index=False)
    run = torchlin("train -c ridge.yaml --data.source=reviews.csv --data.target=stars --data.text=review")
    assert "higher stars: great" in run.out
    assert run.summary["strongest_words"]["review"]["lower stars"][0] == "awful"
    checkpoint = run.folder / "checkpoints/best.ckpt"
    torch.load(checkpoint, weights_only=True)
    new = reviews(4).assign(price=0.0, review=["GREAT w1 w2 w3", "awful w1 w2 w3", "unheard of", None])
    new.to_csv("new.csv", index=False)
    assert '"review" (2)' in torchlin("predict", checkpoint, "new.csv").out
    found = pd.read_csv("predictions.csv").prediction
    assert found[0] - 2 > found[2] - 1 > found[1]
    np.testing.assert_allclose(found, load(checkpoint).predict(new))


def test_a_model_of_text_alone_takes_a_list_of_sentences():
    frame = reviews()
    labels = np.where(frame.review.str.startswith("Great"), "good", "bad")
    model = LinearClassifier(alpha=0.1).fit(frame[["review"]], labels, text="review")
    for sentences in (["so great", "so awful"], pd.Series(["so great", "so awful"]), np.array(["great", "awful"])):
        assert model.predict(sentences).tolist() == ["good", "bad"]
    assert model.predict("great").tolist() == ["good"]
    assert model.evaluate(frame.review.tolist(), labels)["accuracy"] == 1
    assert re.search(r"\n  bad: awful.*\n  good: great", str(model.summary()))


@pytest.mark.parametrize(
    ("distinct", "options", "levels", "advice"),
    [
        (120, {}, 0, True),
        (60, {}, 60, True),
        (60, {"min_level_rows": 5}, 0, True),
        (120, {"features": ["price", "review"]}, 120, True),
        (120, {"categorical": "review"}, 120, False),
        (5, {}, 5, False),
    ],
)
def test_sentences_that_are_not_named_keep_their_kind_and_draw_advice(distinct, options, levels, advice):
    frame = reviews()
    frame["review"] = np.resize(frame.review[:distinct], len(frame))
    data = prepared(frame, val_fraction=0, test_fraction=0, **options)
    assert sum(name.startswith("review") for name in data.feature_names) == levels
    assert any("data.text" in notice for notice in data.notices) == advice
    assert not any("identifier" in notice for notice in data.notices)


def test_the_advice_in_python_names_the_keyword():
    with pytest.warns(UserWarning, match=r'Left out "review": free text \(text='):
        LinearRegressor().fit(reviews(), "stars")


def test_text_that_cannot_serve_is_explained():
    frame = reviews().assign(code=[f"c{k}" for k in range(120)])
    assert 'Left out "code": without a word that occurs in 2 training rows.' in prepared(frame, text="code").notices
    for options in ({"text": "stars"}, {"text": "review", "categorical": "review"}):
        with pytest.raises(InputError, match=r"data.text and .* both name"):
            prepared(frame, **options)


def test_the_examples_of_the_page_run_and_reach_their_accuracy(torchlin, reference_data):
    page = (Path(__file__).parents[2] / "docs/text.md").read_text(encoding="utf-8")
    (commands,), (code,) = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("sh", "python"))
    train, predict = (shlex.split(line)[1:] for line in commands.splitlines())
    news = (reference_data / "text/ag_news.csv").read_bytes()
    Path("ag_news.csv").write_bytes(news)
    assert torchlin(*train).summary["metrics"]["val"]["accuracy"] >= 0.86
    Path("ag_news.csv").write_bytes(b"".join(news.splitlines(keepends=True)[:300]))
    torchlin(*predict)
    exec(code, names := {})
    assert (pd.read_csv("topics.csv").prediction == names["news"].topic).mean() > 0.9
    assert names["model"].predict(["The team won the last game of the season."]).tolist() == [2]
