"""Mixtures of Student-t densities, fitted to particles by expectation-maximisation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from covey.methods.population.weights import log_sum
from covey.problem.arrays import Array, Indices, Matrix, Vector, record

MOST_COMPONENTS = 16
PATCHES, PATCH_SHARE = 6, 0.15  # components added where a mixture is thinnest, and their share together
EM_STEPS = 3  # after each doubling of the components


@record
class StudentMixture:
    log_shares: Vector  # (component,)
    means: Matrix  # (component, dimension)
    roots: Array  # (component, dimension, dimension): the scale matrix is root @ root.T
    df: float

    @cached_property
    def inverses(self) -> Array:
        return np.asarray(np.linalg.inv(self.roots))

    @cached_property
    def _heights(self) -> Vector:
        size, df = self.means.shape[1], self.df
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        return np.asarray(self.log_shares + constant - np.linalg.slogdet(self.roots)[1])

    def distances(self, z: Matrix) -> Matrix:
        """Squared Mahalanobis distances, (component, point)."""
        white = self.inverses @ z.T
        white -= self.inverses @ self.means[:, :, None]
        return np.asarray(np.einsum("kin,kin->kn", white, white))

    def log_terms(self, distances: Matrix) -> Matrix:
        """Each component's share of the density, (component, point)."""
        power = (self.df + self.means.shape[1]) / 2
        return np.asarray(self._heights[:, None] - power * np.log(distances * (1 / self.df) + 1))

    def log_density(self, z: Matrix) -> Vector:
        return log_sum(self.log_terms(self.distances(z)))

    def choose(self, rng: np.random.Generator, count: int) -> Indices:
        edges = np.cumsum(np.exp(self.log_shares))
        return np.asarray(np.searchsorted(edges, rng.random(count) * edges[-1]))

    def coloured(self, labels: Indices, white: Matrix, transpose: bool = False) -> Matrix:
        """Each row times the root of its component."""
        roots = self.roots if transpose else self.roots.transpose(0, 2, 1)
        if len(roots) == 1:
            return np.asarray(white @ roots[0])
        if white.shape[1] <= 8 and len(roots) > 2:
            return np.asarray(np.einsum("ni,nij->nj", white, roots.take(labels, axis=0)))
        rows = white @ roots[0]
        for label in np.flatnonzero(np.bincount(labels)[1:]) + 1:
            own = np.flatnonzero(labels == label)
            rows[own] = white[own] @ roots[label]
        return np.asarray(rows)

    def sample(self, rng: np.random.Generator, count: int, labels: Indices | None = None) -> Matrix:
        labels = self.choose(rng, count) if labels is None else labels
        white = rng.standard_normal((count, self.means.shape[1])) * np.sqrt(
            self.df / rng.chisquare(self.df, (count, 1))
        )
        return np.asarray(self.means.take(labels, axis=0) + self.coloured(labels, white))


def degrees(size: int) -> float:
    """Tails as heavy as they can be without wasting many draws on a Gaussian target."""
    return 6.0 + 4 * size


def equal_mixture(means: Matrix, roots: Array) -> StudentMixture:
    return StudentMixture(np.full(len(means), -np.log(len(means))), means, roots, degrees(means.shape[1]))


def combined(first: StudentMixture, second: StudentMixture, share: float) -> StudentMixture:
    """The second has this share."""
    shares = np.append(first.log_shares + np.log1p(-share), second.log_shares + np.log(share))
    return StudentMixture(
        shares, np.vstack([first.means, second.means]), np.vstack([first.roots, second.roots]), first.df
    )


def equal_parts(mixtures: Sequence[StudentMixture]) -> StudentMixture:
    whole = mixtures[0]
    for count, mixture in enumerate(mixtures[1:], 2):
        whole = combined(whole, mixture, 1 / count)
    return whole


def _root(covariance: Array, mean: Array) -> Array:
    """A Cholesky factor, even of points that coincide or lie in a plane."""
    size, diagonal = mean.shape[-1], np.einsum("...ii->...i", covariance)
    extra = 1e-13 * size * diagonal + 1e-24 * (1 + mean**2)
    return np.asarray(np.linalg.cholesky(covariance + extra[..., None] * np.eye(size)))


def _maximised(z: Matrix, memberships: Matrix) -> StudentMixture:
    """`memberships` (component, point) sum to the effective number of points."""
    counts, size = memberships.sum(axis=1), z.shape[1]
    shares = memberships / counts[:, None]
    means = shares @ z
    centred = z.T - means[:, :, None]
    covariances = (centred * shares[:, None]) @ centred.transpose(0, 2, 1)
    diagonal = np.einsum("kii->ki", covariances)
    # Too few points for a full covariance leave it close to its diagonal.
    diagonal *= 1 + np.maximum(1 - counts / (size + 2), 0)[:, None]
    roots = _root(covariances * (1 + 2 / counts)[:, None, None], means)
    return StudentMixture(np.log(counts / counts.sum()), means, roots, degrees(size))


def _halved(z: Matrix, memberships: Matrix, mixture: StudentMixture, fewest: float) -> Matrix:
    """Split each component: across its skew if that is clear, as in a funnel, or else across its length."""
    centred, counts = z.T - mixture.means[:, :, None], memberships.sum(axis=1)
    white, size = mixture.inverses @ centred, z.shape[1]
    skew = (white @ (memberships * (white**2).sum(axis=1))[:, :, None])[..., 0] / counts[:, None]
    clear = (skew**2).sum(axis=1) > 2 * (size + 2) * (size + 4) * 2 / counts + 1
    longest = np.linalg.eigh(mixture.roots @ mixture.roots.transpose(0, 2, 1))[1][..., -1]
    side = np.where(clear[:, None], (skew[:, None] @ white)[:, 0], (longest[:, None] @ centred)[:, 0]) > 0
    halves = memberships * side, memberships * ~side
    split = np.minimum(halves[0].sum(axis=1), halves[1].sum(axis=1)) >= fewest
    return np.vstack([halves[0][split], halves[1][split], memberships[~split]])


def fit_mixture(z: Matrix, weights: Vector | None = None, most: int = MOST_COMPONENTS) -> StudentMixture:
    """The components are doubled for as long as Akaike's criterion improves, or nearly does."""
    size = z.shape[1]
    weights = np.ones(len(z)) if weights is None else weights * weights.sum() / weights.dot(weights)
    kept = (abs(z) < 1e50).all(axis=1) & (weights > 1e-3)
    if not kept.any():  # rounding has put every particle off this scale
        return equal_mixture(np.zeros((1, size)), np.eye(size)[None])
    z, weights, fewest = z[kept], weights[kept], 2.0 * size + 4
    memberships, best, best_score, misses = weights[None], None, -np.inf, 0
    while True:
        for _ in range(1 if len(memberships) == 1 else EM_STEPS):
            counts = memberships.sum(axis=1)
            mixture = _maximised(z, memberships[(counts >= fewest) | (counts == counts.max())])
            terms = mixture.log_terms(mixture.distances(z))
            total = log_sum(terms)
            memberships = np.exp(terms - total) * weights
        score = float(total @ weights) - len(terms) * (size + 1) * (size + 2) / 2
        best, best_score, misses = (
            (mixture, score, 0) if score > best_score else (best, best_score, misses + 1)
        )
        if misses > (size < 4) or 2 * len(terms) > most:
            return best or mixture
        halves = _halved(z, memberships + 1e-300, mixture, fewest)
        if len(halves) == len(memberships):
            return best or mixture
        memberships = halves


def fit_spiked(z: Matrix, root: Matrix) -> StudentMixture:
    """One component, with the covariance `root @ root.T` but for what the points show beyond chance.

    Chance spreads a sample's eigenvalues between the edges of Marchenko and Pastur's law.
    """
    z = z[(abs(z) < 1e50).all(axis=1)]
    mean, edge = z.mean(axis=0), np.sqrt(z.shape[1] / len(z))
    white = np.linalg.solve(root, (z - mean).T)
    values, vectors = np.linalg.eigh(white @ white.T / len(z))
    values = np.where(
        abs(np.sqrt(abs(values)) - 1) < 1.15 * edge, 1, np.maximum(values, 1e-8 if edge < 0.7 else 1)
    )
    return equal_mixture(mean[None], (root @ vectors * np.sqrt(values))[None])


def patched(mixture: StudentMixture, z: Matrix, log_density: Vector) -> StudentMixture:
    """With a component on each particle that it covers worst, shaped by that particle's neighbours.

    Moves then reach on along a ridge, or into a tail, that the fit cut short (Raftery and Bao 2010).
    """
    size, ratios = z.shape[1], np.nan_to_num(log_density - mixture.log_density(z), nan=-np.inf)
    usual, patches = np.median(ratios), list[Vector]()
    for _ in range(PATCHES):
        if not ratios[worst := int(ratios.argmax())] > usual + 1 + size / 4:
            break
        gaps = ((z - z[worst]) ** 2).sum(axis=1)
        distinct = np.unique(gaps)
        near = gaps <= distinct[min(3 * size + 3, len(distinct) - 1)]
        offsets, ratios[near] = z[near] - z[worst], -np.inf
        patches.append(np.vstack([z[worst], _root(1.5 * offsets.T @ offsets / len(offsets), z[worst])]))
    if not patches:
        return mixture
    stacked = np.array(patches)
    return combined(mixture, equal_mixture(stacked[:, 0], stacked[:, 1:]), PATCH_SHARE)
