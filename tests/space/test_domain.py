"""Sampling, projection and row lookup in constrained domains and pools."""

import pytest
import torch

from fisher_design.randomness import create_generator
from fisher_design.space.domain import Domain
from fisher_design.space.pool import Pool

TENTHS = [k / 10 for k in range(11)]


def build_domain(*rows, **options):
    rows = torch.tensor(rows, dtype=torch.float64)
    cube = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, rows.shape[1] - 1)
    return Domain(cube, constraints=(rows[:, :-1], rows[:, -1]), **options)


DOMAINS = {
    "wide": build_domain([1, 1, 1, 2]),
    "slab": build_domain([1, -1, 0, 1e-6], [-1, 1, 0, 0]),
    "simplex": build_domain([1] * 10),
    "equality": build_domain([1] * 5, [-1] * 5),
    "lattice": build_domain([1] * 5, [-1] * 5, discrete=dict.fromkeys(range(4), TENTHS)),
    "half lattice": build_domain([1] * 4, [-1] * 4, discrete={0: TENTHS}),
    "fixed": build_domain([1] * 4, fixed={0: 0.99}),
    "single point": build_domain([1] * 4, fixed={0: 1.0}),
}


@pytest.mark.parametrize("name", DOMAINS)
def test_every_sampler_returns_feasible_points(name):
    domain, rng = DOMAINS[name], create_generator(0)
    candidates = domain.candidates(200, rng)
    X_outside = 3 * torch.rand(candidates.shape, generator=rng, dtype=torch.float64) - 1
    samples = [domain.sample(200, rng), domain.sample_sobol(20, seed=1, skip=5), candidates]
    X = torch.cat(
        [*samples, domain.sample_neighbors(candidates, 0.1, rng), domain.project_points(X_outside)]
    )
    A, b = domain.constraints
    assert (b + 1e-12 >= X @ A.T).all() and X.min() >= 0 and X.max() <= 1
    for column, values in domain.discrete.items():
        assert set(X[:, column].tolist()) <= set(values)
    for column, value in domain.fixed.items():
        assert (X[:, column] == value).all()


@pytest.mark.parametrize(("name", "part_count"), [("slab", 2), ("simplex", 10), ("equality", 4)])
def test_samples_of_a_thin_domain_are_uniform(name, part_count):
    """The first coordinate is then Beta(1, part_count - 1)."""
    x = DOMAINS[name].sample(4000, create_generator(0))[:, 0].sort().values
    assert (1 - (1 - x) ** (part_count - 1) - torch.linspace(0, 1, 4000)).abs().max() < 0.05


def test_candidates_include_the_vertices_of_a_mixture():
    assert (DOMAINS["equality"].candidates(1024, create_generator(0)).amax(0) > 0.999).all()


def test_neighbors_move_along_a_thin_domain():
    domain, rng = DOMAINS["slab"], create_generator(0)
    X = domain.sample(200, rng)
    assert (domain.sample_neighbors(X, 0.1, rng) - X)[:, 0].abs().mean() > 0.02


@pytest.mark.parametrize(
    "domain",
    [
        build_domain([1, 1, 0.5], [-1, -1, -0.6]),
        build_domain([1, 1, 0.5], fixed={0: 0.9}),
        build_domain([1, 1, 0.5], fixed={0: 0.4, 1: 0.4}),
        build_domain([1, 0, 0.58], [-1, 0, -0.52], discrete={0: TENTHS}),
    ],
)
def test_empty_domain_is_rejected(domain):
    with pytest.raises(ValueError, match="No point satisfies"):
        domain.sample(1, create_generator(0))


@pytest.mark.parametrize("row_count", [100, 20_000])
def test_pool_locates_its_rows(row_count):
    scales = torch.tensor([1, 1e6, 0])
    rows = torch.rand(row_count, 3, generator=create_generator(0), dtype=torch.float64) * scales
    pool = Pool(rows)
    assert torch.equal(pool.project_points(rows[:50] * (1 + 1e-7)), rows[:50])
    X = torch.stack([rows[7] * (1 + 1e-14), rows[7] + 0.01])
    assert pool.find_row_indices(X).tolist() == [7, -1]
