"""The digest that names a run: a hash of its settings' values, independent of class and attribute names."""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
import pandas as pd

from ordmark.spec import Section

RUN_DIGEST_LENGTH = 16  # hexadecimal digits of SHA-256


def compute_run_digest(settings: Mapping[str, object]) -> str:
    """Return the digest of ``settings``, which are all that a run's tasks depend on, and of ordmark's version."""
    text = json.dumps([version("ordmark"), settings], default=_encode_setting)
    return hashlib.sha256(text.encode()).hexdigest()[:RUN_DIGEST_LENGTH]


def _encode_setting(value: object) -> object:
    """Return the JSON form of a ``value`` that JSON has no type for."""
    if isinstance(value, Section):  # encoded by its keys in the TOML file
        specified = value.model_dump(exclude_defaults=True)
        return {key: getattr(value, key) for key in sorted(specified)}
    if isinstance(value, pd.DataFrame):
        return [list(value.columns), pd.util.hash_pandas_object(value, index=False).to_numpy()]
    if isinstance(value, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(value).tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A run's settings cannot hold a {type(value).__name__}.")
