import subprocess
import sys

IMPORTS = """
import sys
from concurrent.futures import ThreadPoolExecutor

import numba

from headwater.core.kernel import kernel


def one():
    return 1


sys.setswitchinterval(1e-5)
before, usual = numba.config.CACHE_DIR, kernel(one)._cache.cache_path
with ThreadPoolExecutor(8) as threads:
    assert set(threads.map(lambda _: kernel(one)._cache.cache_path, range(200))) == {usual}
assert numba.config.CACHE_DIR == before
"""


def test_kernels_that_threads_import_at_once_get_their_usual_cache(tmp_path):
    (file := tmp_path / "imports.py").write_text(IMPORTS)
    subprocess.run([sys.executable, file], check=True)
