"""The model problems. Each takes about how many rows to have, and gives the same matrix every time."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from pyamg import gallery


def poisson(rows: int) -> sp.csr_array:
    """The 5-point Laplacian on a square."""
    side = round(rows**0.5)
    return sp.csr_array(gallery.poisson((side, side), format="csr"))


def finite_volumes(conductivity: NDArray[np.float64]) -> sp.csr_array:
    """Diffusion on a grid of cells with harmonic means, held at zero on every wall."""
    cells = np.arange(conductivity.size, dtype=np.int32).reshape(conductivity.shape)
    diagonal = np.zeros(conductivity.shape)
    first, second, weights = [], [], []
    for axis in range(conductivity.ndim):
        c, number, total = (np.moveaxis(array, axis, 0) for array in (conductivity, cells, diagonal))
        face = 2 * c[1:] * c[:-1] / (c[1:] + c[:-1])
        total[1:] += face
        total[:-1] += face
        total[[0, -1]] += 2 * c[[0, -1]]
        first.append(number[1:].ravel())
        second.append(number[:-1].ravel())
        weights.append(-face.ravel())
    places = np.concatenate(first), np.concatenate(second)
    half = sp.csr_array((np.concatenate(weights), places), shape=(cells.size, cells.size))
    return sp.csr_array(half + half.T + sp.diags_array(diagonal.ravel()))


def gaussian_field(rows: int, seed: int) -> NDArray[np.float64]:
    """Independent standard Gaussians on a cube of cells."""
    return np.random.default_rng(seed).standard_normal((round(rows ** (1 / 3)),) * 3)


def lognormal(rows: int) -> sp.csr_array:
    """7-point diffusion on a cube, with cell coefficients exp(1.5·N(0, 1))."""
    return finite_volumes(np.exp(1.5 * gaussian_field(rows, 0)))


def contrast(rows: int) -> sp.csr_array:
    """7-point diffusion on a cube, with smooth random inclusions that conduct a million times better."""
    from scipy.ndimage import gaussian_filter

    field = gaussian_filter(gaussian_field(rows, 1), 2.0)
    return finite_volumes(np.where(field > np.quantile(field, 0.8), 1e6, 1.0))


def unstructured(rows: int) -> sp.csr_array:
    """Linear elements on the Delaunay mesh of a jittered square grid, numbered at random."""
    import skfem
    from scipy.spatial import Delaunay
    from skfem.models import laplace

    rng, side = np.random.default_rng(2), round(rows**0.5) + 2
    points = np.indices((side, side)).astype(float)
    points[:, 1:-1, 1:-1] += rng.uniform(-0.45, 0.45, (2, side - 2, side - 2))
    points = points.reshape(2, -1)
    mesh = skfem.MeshTri(points, np.ascontiguousarray(Delaunay(points.T).simplices.T))
    stiffness = laplace.assemble(skfem.Basis(mesh, skfem.ElementTriP1()))
    inner = rng.permutation(np.flatnonzero(((points > 0) & (points < side - 1)).all(axis=0)))
    return sp.csr_array(stiffness[inner][:, inner])


def anisotropy(rows: int) -> sp.csr_array:
    """Bilinear elements for diffusion that is 1000 times weaker across a direction of 30 degrees."""
    side = round(rows**0.5)
    stencil = gallery.diffusion_stencil_2d(epsilon=1e-3, theta=np.pi / 6, type="FE")
    return sp.csr_array(gallery.stencil_grid(stencil, (side, side), format="csr"))


def convection(rows: int) -> sp.csr_array:
    """Upwind differences for −0.001·Δu + v·∇u on the unit cube, with v a vortex that turns about two axes."""
    side = round(rows ** (1 / 3))
    x, y, z = np.pi * (np.indices((side,) * 3) + 1) / (side + 1)
    velocity = np.sin(x) * np.cos(y), np.sin(y) * (np.cos(z) - np.cos(x)), -np.cos(y) * np.sin(z)
    matrix = 1e-3 * (side + 1) * sp.csr_array(gallery.poisson((side,) * 3, format="csr"))
    for axis, speed in enumerate(velocity):
        for sign in (1, -1):
            step = sp.eye_array(side) - sp.eye_array(side, k=-sign)
            along = sp.kron(sp.kron(sp.eye_array(side**axis), step), sp.eye_array(side ** (2 - axis)), "csr")
            matrix = matrix + sp.diags_array(np.maximum(sign * speed, 0).ravel()) @ along
    return sp.csr_array(matrix)


def elasticity(rows: int) -> sp.csr_array:
    """Linear tetrahedra on a beam five times as long as it is wide, clamped at one end."""
    import skfem
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    side = round((rows / 15) ** (1 / 3))
    across = np.linspace(0, 1, side)
    mesh = skfem.MeshTet.init_tensor(np.linspace(0, 5, 5 * side), across, across)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementTetP1()), intorder=1)
    free = basis.complement_dofs(basis.get_dofs(lambda x: x[0] == 0))
    return sp.csr_array(linear_elasticity(*lame_parameters(1.0, 0.3)).assemble(basis)[free][:, free])


def stokes(rows: int) -> sp.csr_array:
    """Taylor-Hood elements on a square with three walls and an outlet."""
    import skfem
    from skfem.models import vector_laplace
    from skfem.models.general import divergence

    across = np.linspace(0, 1, round((rows / 9) ** 0.5) + 1)
    velocity = skfem.Basis(
        skfem.MeshTri.init_tensor(across, across), skfem.ElementVector(skfem.ElementTriP2())
    )
    B = -divergence.assemble(velocity, velocity.with_element(skfem.ElementTriP1()))
    matrix = sp.block_array([[vector_laplace.assemble(velocity), B.T], [B, None]], format="csr")
    walls = velocity.get_dofs(lambda x: (x[0] == 0) | (x[1] == 0) | (x[1] == 1)).all()
    free = np.setdiff1d(np.arange(matrix.shape[0]), walls)
    return sp.csr_array(matrix[free][:, free])


def helmholtz(rows: int) -> sp.csr_array:
    """The 5-point Helmholtz operator on a square, at twelve points to a wavelength."""
    laplacian = poisson(rows)
    return sp.csr_array(laplacian - (2 * np.pi / 12) ** 2 * sp.eye_array(laplacian.shape[0]))


def graph(rows: int) -> sp.csr_array:
    """The Laplacian plus 0.01·I of a Chung-Lu graph with mean degree 10 and degree exponent 2.5."""
    rng = np.random.default_rng(3)
    weights = rng.permutation(np.arange(1.0, rows + 1) ** (-2 / 3))
    ends = rng.choice(rows, (2, 5 * rows), p=weights / weights.sum()).astype(np.int32)
    half = sp.csr_array((np.ones(5 * rows), (ends[0], ends[1])), shape=(rows, rows))
    adjacency = half + half.T
    return sp.csr_array(sp.diags_array(adjacency.sum(axis=1) + 0.01) - adjacency)


FAMILIES: dict[str, Callable[[int], sp.csr_array]] = {
    family.__name__: family
    for family in (
        poisson,
        lognormal,
        contrast,
        unstructured,
        anisotropy,
        convection,
        elasticity,
        stokes,
        helmholtz,
        graph,
    )
}
