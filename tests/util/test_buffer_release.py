import weakref

import numpy as np
import pytest

from semiring_hmm._util.gc import pause_collector
from semiring_hmm._util.threads import parallel_map


def test_failed_parallel_map_releases_buffers_without_the_collector():
    references = []

    def fail(_):
        buffer = np.empty(8)
        references.append(weakref.ref(buffer))
        raise ValueError("expected")

    with pause_collector():
        with pytest.raises(ValueError, match="expected"):
            parallel_map(fail, range(4))
        assert references
        assert all(reference() is None for reference in references)
