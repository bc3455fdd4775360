"""The classic tutorial: a frozen model's vectors for 2,000 sentences, into logistic regression.

    python examples/frozen_features.py distilbert/distilbert-base-uncased sst2/train.tsv

MODEL is any XLNet, BERT or DistilBERT, by hub id or folder. It needs scikit-learn.
"""

import argparse
from itertools import islice

from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import xlnet_ref
from xlnet_ref.text.readers import read_labelled


def accuracies(source: str, path: str, count: int = 2000) -> dict[str, float]:
    rows = list(islice(read_labelled(path), count))
    # The model knows where its summary token stands: first in BERT, and last in XLNet.
    features = xlnet_ref.load(source).embed(
        [row.text for row in rows], pooling="cls", progress=True
    )
    train_x, test_x, train_y, test_y = train_test_split(
        features, [row.labels[0] for row in rows], random_state=0
    )
    classifiers = {
        "logistic regression": LogisticRegression(max_iter=1000),
        "always the commonest label": DummyClassifier(),
    }
    return {
        name: each.fit(train_x, train_y).score(test_x, test_y) for name, each in classifiers.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", metavar="FILE", help="texts with their labels, in a mixed order")
    args = parser.parse_args()
    for name, accuracy in accuracies(args.model, args.file).items():
        print(f"{name}: {accuracy:.3f}")
