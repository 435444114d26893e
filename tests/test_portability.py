"""The laptop's path has to work on macOS, where no test here runs."""

import re
from pathlib import Path

import ccr_ray

LINUX_ONLY = re.compile(
    r"""["']/(proc|sys|dev/shm)\b|libc\.so|malloc_trim|prctl|\bMAP_POPULATE|\bcpu_affinity\("""
    r"|\bos\.(sched_\w+|posix_fa\w+|O_TMPFILE|O_DIRECT\b|memfd_create|pidfd_open|eventfd"
    r"|fdatasync|copy_file_range|splice|unshare|pipe2|[gs]etxattr)"
)


def test_the_source_uses_nothing_that_only_linux_has():
    files = Path(ccr_ray.__file__).parent.rglob("*.py")
    found = {f.name: m[0] for f in files if (m := LINUX_ONLY.search(f.read_text(encoding="utf-8")))}
    assert found == {}
