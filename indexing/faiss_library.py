"""FAISS, imported so that it can share a process with torch."""

import os
import sys
from importlib import import_module
from typing import Any

# On macOS the wheels of torch and FAISS each bring an OpenMP, and abort together unless FAISS keeps to one thread.
if sys.platform == "darwin":
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

# Its type stubs lack the keyword arguments and array overloads that its wrappers add.
faiss: Any = import_module("faiss")

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)
