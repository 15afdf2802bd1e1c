"""Write a Classifier's or a CrossValidation's parts, with what `load` needs to know the user's code again."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxclass.storage import archive
from jaxclass.storage.encoding import Encoder
from jaxclass.storage.probes import probe_functions


def save_parts(
    path: str | os.PathLike[str],
    kind: str,
    plain: dict[str, Any],
    with_code: dict[str, Any],
    probed_scores: Callable[[], np.ndarray] | None = None,
) -> None:
    """Only the parts `with_code` may hold the user's functions and classes."""
    encode = Encoder()
    content = {name: encode(value) for name, value in plain.items()}
    if encode.foreign:
        raise TypeError(
            f"labels and column names of the type {next(iter(encode.foreign))} cannot be saved; "
            "use texts, numbers or dates"
        )
    content |= {name: encode(value) for name, value in with_code.items()}
    needs = {name: len(alike) for name, alike in encode.foreign.items()}
    index = {"kind": kind, "needs": needs, "content": content}
    if needs:
        scores = probed_scores() if probed_scores else None
        index["probes"] = encode({"functions": probe_functions(encode.foreign), "scores": scores})
    archive.write(path, index, encode.arrays)
