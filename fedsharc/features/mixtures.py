"""One Gaussian mixture for each class, in rank space, fitted by EM from sums.

Rows drawn from it are *synthetic samples*: with them a site can train on attacks that it has never seen. Sites
receive the mixtures, so they are a disclosure, and `maximise` limits how closely they may fit few rows.
"""

from collections.abc import Sequence

import numpy as np

from fedsharc.core.deferred import scipy
from fedsharc.core.limits import MIN_ROWS
from fedsharc.core.records import Arrays, Record, derived
from fedsharc.features.encoding import RankEncoding
from fedsharc.features.histograms import Distribution

# A full covariance of fewer rows than this for each feature would reveal the subspace they lie in.
_FULL_COVARIANCE_ROWS = 3
# A mixture of a whole class under this many for each feature, or in all, tells its members by their likelihood.
_CLASS_ROWS_PER_FEATURE, _CLASS_ROWS = 8, 200
_COMPONENT_ROWS = 6  # for each feature, on average
_MIN_VARIANCE = 0.0003
_CHUNK = 4096


class Mixture(Record):
    weights: np.ndarray  # [components], summing to 1
    means: np.ndarray  # [components, features]
    covariances: np.ndarray  # [components, features, features]

    def select(self, columns: Sequence[int]) -> "Mixture":
        """The marginal over those features, which is again a mixture."""
        chosen = list(columns)
        return self.replace(means=self.means[:, chosen], covariances=self.covariances[:, chosen][:, :, chosen])

    def placed(self, columns: Sequence[int]) -> "Mixture":
        """As `select`, where -1 stands for a further feature that is independent of all others."""
        chosen, is_known = self.select(columns), np.array(columns) >= 0
        covariances = np.where(np.outer(is_known, is_known), chosen.covariances, np.eye(len(columns)))
        return chosen.replace(means=chosen.means * is_known, covariances=covariances)

    def log_joint(self, ranks: np.ndarray) -> np.ndarray:
        """[rows, components]: the log of each component's weight times its density."""
        whitening, log_scale = self._whitening()
        whitened = (ranks - self.means[:, None]) @ whitening.transpose(0, 2, 1)
        return np.log(self.weights) + log_scale - np.einsum("crf,crf->cr", whitened, whitened).T / 2

    @derived
    def _roots(self) -> np.ndarray:
        return np.linalg.cholesky(self.covariances.astype(np.float64))

    @derived
    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """Each component's, and the log of its density's peak."""
        whitening = np.array([scipy.linalg.lapack.dtrtri(root, lower=True)[0] for root in self._roots()])
        return whitening, np.log(np.diagonal(whitening, axis1=1, axis2=2) / np.sqrt(2 * np.pi)).sum(axis=1)

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        counts, roots = rng.multinomial(rows, self.weights), self._roots()
        drawn = [
            mean + rng.standard_normal((count, len(mean))) @ root.T
            for count, mean, root in zip(counts, self.means, roots, strict=True)
        ]
        return rng.permutation(np.concatenate(drawn))


class Mixtures(Record):
    """What a site needs to draw synthetic samples."""

    features: tuple[str, ...]
    distribution: Distribution  # over the model's classes
    by_class: tuple[Mixture | None, ...]  # None for a class of too few rows to describe

    @property
    def described(self) -> np.ndarray:
        return np.array([mixture is not None for mixture in self.by_class])

    def completed(self) -> "Mixtures":
        """With independent features for each class that has histograms but no mixture."""
        by_class = list(self.by_class)
        for label in np.flatnonzero(self.distribution.class_rows >= MIN_ROWS).tolist():
            by_class[label] = by_class[label] or independent(self.distribution, label)
        return self.replace(by_class=tuple(by_class))

    def select(self, features: Sequence[str]) -> "Mixtures":
        columns = [self.features.index(name) for name in features]
        return Mixtures(
            features=tuple(features),
            distribution=self.distribution.select(columns),
            by_class=tuple(mixture and mixture.select(columns) for mixture in self.by_class),
        )

    def draw(self, class_rows: Sequence[int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Synthetic samples as raw values [rows, features], and their labels. Undescribed classes get none.

        The mixture decides only the order of the rows in each column. The values follow the class's
        histogram, which restores what a Gaussian smears out, such as a time-to-live of exactly 64.
        """
        values, labels = [np.empty((0, len(self.features)), np.float32)], [np.empty(0, int)]
        for label, (mixture, rows) in enumerate(zip(self.by_class, class_rows, strict=True)):
            if mixture is not None and rows:
                order = mixture.draw(rows, rng).argsort(axis=0).argsort(axis=0)
                codes = np.sort(self.distribution.draw_codes(label, rows, rng), axis=0)
                values.append(self.distribution.values_of(np.take_along_axis(codes, order, axis=0)))
                labels.append(np.full(rows, label))
        return np.concatenate(values), np.concatenate(labels)


def can_fit(rows: float, features: int) -> bool:
    """Whether a class has the rows for a mixture of its own."""
    return rows >= max(_CLASS_ROWS_PER_FEATURE * features, _CLASS_ROWS)


def independent(distribution: Distribution, label: int) -> Mixture:
    """For a smaller class: uncorrelated features, which say nothing that its histograms do not."""
    ranks, counts = RankEncoding.fit(distribution).ranks.astype(np.float64), distribution.counts[label]
    means = np.average(ranks, axis=1, weights=counts)
    variances = np.average((ranks - means[:, None]) ** 2, axis=1, weights=counts)
    return Mixture(weights=np.ones(1), means=means[None], covariances=np.diag(variances + _MIN_VARIANCE)[None])


def first_guess(distribution: Distribution, label: int, most_components: int, rng: np.random.Generator) -> Mixture:
    """Where EM starts: broad components at made-up rows from the class's histograms."""
    rows, features = distribution.class_rows[label], len(distribution.typical)
    components = int(np.clip(rows // max(_COMPONENT_ROWS * features, 50), 1, most_components))
    ranks = RankEncoding.fit(distribution).apply(distribution.draw(label, 256, rng)).astype(np.float64)
    return Mixture(
        weights=np.full(components, 1 / components),
        means=(ranks[:components] + ranks.mean(axis=0)) / 2,
        covariances=np.tile(np.diag(ranks.var(axis=0) + _MIN_VARIANCE), (components, 1, 1)),
    )


def expect(mixture: Mixture, ranks: np.ndarray, fewest_rows: int = 0) -> Arrays:
    """The E step: each component's share of these rows, of their sum and of their outer products.

    A component with under `fewest_rows` gives its share to the others. Were it merely left out, it would be what
    the total lacks from the class's.
    """
    totals = _expect(mixture, ranks, np.ones(len(mixture.weights), bool))
    is_open = totals["rows"] >= min(fewest_rows, totals["rows"].max())
    return totals if is_open.all() else _expect(mixture, ranks, is_open)


def _expect(mixture: Mixture, ranks: np.ndarray, is_open: np.ndarray) -> Arrays:
    components, features = mixture.means.shape
    rows, first = np.zeros(components), np.zeros((components, features))
    second = np.zeros((components, features, features))
    for start in range(0, len(ranks), _CHUNK):
        chunk = ranks[start : start + _CHUNK].astype(np.float64)
        log_joint = np.where(is_open, mixture.log_joint(chunk), -np.inf)
        shares = scipy.special.softmax(log_joint, axis=1).T
        rows += shares.sum(axis=1)
        first += shares @ chunk
        second += (shares[:, None] * chunk.T) @ chunk
    return {"rows": rows, "first": first, "second": second}


def maximise(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> Mixture:
    """The M step, from one class's totals. A small component is diagonal, and a tiny one is dropped."""
    kept = rows >= min(MIN_ROWS, rows.max())
    rows, features = rows[kept], first.shape[1]
    means = first[kept] / rows[:, None]
    covariances = second[kept] / rows[:, None, None] - means[:, :, None] * means[:, None]
    covariances[rows < _FULL_COVARIANCE_ROWS * features] *= np.eye(features)
    # Each site rounds its sums, and among many sites that can leave a variance below zero.
    floors = np.maximum(_MIN_VARIANCE, _MIN_VARIANCE / 2 - np.linalg.eigvalsh(covariances)[:, :1, None])
    return Mixture(weights=rows / rows.sum(), means=means, covariances=covariances + floors * np.eye(features))
