"""Gaussian EM in each library. Each takes rows and a start, and gives `fit(iterations)`."""

import ctypes
import importlib
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import data
from ..cases import Start
from .timing import ran, refit

Fit = Callable[[int], Start]
Library = Callable[[np.ndarray, Start], Fit]
SIDES = ["fastem", "scikit-learn"]


def estimator(side: str, *args: Any, **settings: Any) -> Any:
    module = importlib.import_module("fastem" if side == "fastem" else "sklearn.mixture")
    return module.GaussianMixture(*args, **settings)


def textbook(side: str, **settings: Any) -> Any:
    """Plain EM from given values, with no ridge and no k-means that would be thrown away."""
    if side == "fastem":
        return estimator(side, algorithm="em", **settings)
    return estimator(side, **{"reg_covar": 0, "init_params": "random_from_data"} | settings)


def estimator_em(side: str, X: Any, start: Start, **settings: Any) -> Fit:
    model = textbook(side, **start.arguments() | settings)

    def fit(iterations: int) -> Start:
        refit(model, X, iterations)
        return Start(start.covariance, model.weights_, model.means_, model.covariances_)

    return fit


fastem_em = partial(estimator_em, "fastem")
sklearn_em = partial(estimator_em, "scikit-learn")


def prototype_em(X: np.ndarray, start: Start) -> Fit:
    os.environ["NUMBA_CACHE_DIR"] = str(data.SCRATCH / "prototype")
    sys.path.append(str(data.SHARED / "prototype"))
    from fused_pass import em_step
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # spinning BLAS threads would slow Numba's

    def fit(iterations: int) -> Start:
        parameters = start[1:]
        for _ in range(iterations):
            parameters = em_step(X, *parameters)[:3]
        return Start(start.covariance, *parameters)

    return fit


def armadillo_library() -> ctypes.CDLL:
    source, built = Path(__file__).with_name("armadillo.cpp"), data.SCRATCH / "armadillo.so"
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        probe = ["g++", "-M", str(source)]
        if not shutil.which("g++") or subprocess.run(probe, capture_output=True).returncode:
            raise ModuleNotFoundError("needs g++ and Armadillo's headers")
        flags = ["-O3", "-march=native", "-fopenmp", "-DARMA_NO_DEBUG", "-shared", "-fPIC"]
        subprocess.run(["g++", *flags, source, "-larmadillo", "-o", built], check=True)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its OpenMP threads each call BLAS
    return ctypes.CDLL(str(built))


def armadillo_em(X: np.ndarray, start: Start) -> Fit:
    em = armadillo_library()[f"{start.covariance}_{X.dtype}"]

    def fit(iterations: int) -> Start:
        parameters = [np.array(p, X.dtype, order="C") for p in start[1:]]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (X, *parameters)]
        ran(em(*pointers, *X.shape, len(start.weights), iterations), iterations)
        return Start(start.covariance, *parameters)

    return fit


def pomegranate_em(X: np.ndarray, start: Start) -> Fit:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    def fit(iterations: int) -> Start:
        weights, means, covariances = (torch.tensor(p.astype(X.dtype)) for p in start[1:])
        parts = [Normal(*p, start.covariance, check_data=False) for p in zip(means, covariances)]
        model = GeneralMixtureModel(parts, weights, check_data=False)
        model.to(weights.dtype)  # or it sums in float32
        for _ in range(iterations):
            for batch in torch.from_numpy(X).split(20_000):
                model.summarize(batch)
            model.from_summaries()
        fitted = model.priors, torch.stack([p.means for p in parts])
        return Start(start.covariance, *fitted, torch.stack([p.covs for p in parts]))

    return fit


def torchgmm_em(X: np.ndarray, start: Start) -> Fit:
    """Its estimator takes no starting covariances, so this drives the module beneath."""
    import torch
    from pytorch_lightning import Trainer
    from torchgmm.bayes.core import cholesky_precision, covariance
    from torchgmm.bayes.gmm import GaussianMixtureModel, GaussianMixtureModelConfig
    from torchgmm.bayes.gmm.lightning_module import GaussianMixtureLightningModule

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    weights, means, covariances = (torch.tensor(p.astype(X.dtype)) for p in start[1:])
    kind = start.covariance
    one_batch = torch.utils.data.DataLoader([torch.from_numpy(X)], batch_size=None)

    def fit(iterations: int) -> Start:
        model = GaussianMixtureModel(GaussianMixtureModelConfig(*means.shape, kind))
        model.component_probs.copy_(weights)
        model.means.copy_(means)
        model.precisions_cholesky.copy_(cholesky_precision(covariances, kind))
        trainer = Trainer(accelerator="cpu", max_epochs=iterations, **dict.fromkeys(quiet, False))
        trainer.fit(GaussianMixtureLightningModule(model, 0, 0), one_batch)
        fitted = covariance(model.precisions_cholesky, kind)
        return Start(kind, model.component_probs, model.means, fitted)

    return fit


def gmmx_em(X: np.ndarray, start: Start) -> Fit:
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    rows, fitter = jax.numpy.asarray(X), EMFitter(reg_covar=0)
    first = GaussianMixtureModelJax.from_squeezed(
        start.means, start.covariances, start.weights, start.covariance
    )
    # Its own loop is compiled anew for each `max_iter`; this is that loop's body.
    step = jax.jit(lambda x, model: fitter.m_step(x, model, fitter.e_step(x, model)[1]))
    compiled = step.lower(rows, first).compile()

    def fit(iterations: int) -> Start:
        model = first
        for _ in range(iterations):
            model = compiled(rows, model)
        fitted = model.weights_numpy, model.means_numpy, model.covariances.values_numpy
        return Start(start.covariance, *fitted)

    return fit


EM: dict[str, Library] = {
    "fastem": fastem_em,
    "prototype": prototype_em,
    "scikit-learn": sklearn_em,
    "Armadillo": armadillo_em,
    "pomegranate": pomegranate_em,
}
FLOAT32_EM = EM | {"TorchGMM": torchgmm_em, "gmmx": gmmx_em}
