"""Bridges to hmmlearn, scikit-learn and PyTorch. Each library is imported only when it is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .conversion import from_hmmlearn, to_hmmlearn
from .lengths import row_index
from .openfst import from_openfst, to_openfst, to_openfst_symbols

if TYPE_CHECKING:
    from .estimator import HMMEstimator as HMMEstimator
    from .pytorch import entropy as entropy
    from .pytorch import log_partition as log_partition
    from .pytorch import marginals as marginals
    from .pytorch import to_trellis as to_trellis
    from .pytorch import total as total
    from .torch_crf import CRF as CRF
    from .torch_ctc import ctc_loss as ctc_loss

__all__ = [
    "from_hmmlearn",
    "from_openfst",
    "row_index",
    "to_hmmlearn",
    "to_openfst",
    "to_openfst_symbols",
]
_NEED_AN_EXTRA = {
    "CRF": "torch_crf",
    "HMMEstimator": "estimator",
    "ctc_loss": "torch_ctc",
    **dict.fromkeys(["entropy", "log_partition", "marginals", "to_trellis", "total"], "pytorch"),
}


def __getattr__(name: str) -> Any:
    if name not in _NEED_AN_EXTRA:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_NEED_AN_EXTRA[name]}", __name__), name)
