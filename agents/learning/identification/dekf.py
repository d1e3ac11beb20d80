"""The decoupled extended Kalman filter of Puskorius and Feldkamp, which estimates a network's weights as its state.

Each neuron i has its own covariance block Pᵢ, and those between neurons are taken as zero. With Hᵢ the derivatives of
the measurements by its weights, e the innovations, and r and q the variances of measurement and process noise:

    S = r I + Σᵢ Hᵢᵀ Pᵢ Hᵢ        Kᵢ = Pᵢ Hᵢ S⁻¹        Δwᵢ = Kᵢ e        Pᵢ ← Pᵢ − Kᵢ Hᵢᵀ Pᵢ + q I
"""

from collections.abc import Sequence

import torch
from torch import Tensor


class DecoupledKalmanFilter:
    """The filter for `layers`, each (neurons, weights of a neuron). Every weight starts with the same `variance`."""

    def __init__(self, layers: Sequence[Tensor], variance: float) -> None:
        self.covariances = [
            (variance * torch.eye(layer.shape[1], dtype=layer.dtype)).repeat(len(layer), 1, 1) for layer in layers
        ]

    def update(self, derivatives: Sequence[Tensor], innovations: Tensor, noise: float, drift: float) -> list[Tensor]:
        """The change of each layer's weights. `derivatives` are (neurons, measurements, weights of a neuron).

        `noise` is r and `drift` is q. Nothing changes if S is not positive definite, as after a run that diverged.
        """
        products = [h @ p for h, p in zip(derivatives, self.covariances, strict=True)]
        total = sum((hp @ h.mT).sum(0) for hp, h in zip(products, derivatives, strict=True))
        identity = torch.eye(len(innovations), dtype=innovations.dtype)
        root, failed = torch.linalg.cholesky_ex(total + noise * identity)
        if failed or not root.isfinite().all():
            return [torch.zeros_like(h[:, 0]) for h in derivatives]
        # With S = L Lᵀ and G = L⁻¹ Hᵀ P, the covariance falls by Gᵀ G, which keeps it symmetric.
        inverse = torch.linalg.solve_triangular(root, identity, upper=False)
        gains = [inverse @ hp for hp in products]
        for covariance, gain in zip(self.covariances, gains, strict=True):
            covariance.baddbmm_(gain.mT, gain, alpha=-1).diagonal(dim1=1, dim2=2).add_(drift)
        return [(inverse @ innovations) @ gain for gain in gains]
