import pytest

import leakrepro.probe.adapters.torch  # noqa: F401
from leakrepro.probe.inspection.traced_allocations import TracedAllocations
from leakrepro.probe.write_guard import redirects

# As torch 2.13 named it.
KERNEL = "lw/clwkmdpko3sb4xqea6rjqsuai5is37ar6i233i5dohiqt4x3nhtt.py"
CALLER = ("/project/train.py", 19)


@pytest.mark.parametrize("cache", ["/tmp/torchinductor_ada", "/project"])
def test_what_compiled_code_allocates_is_blamed_on_its_caller(cache):
    kernel = (f"{cache}/{KERNEL}", 104)
    assert TracedAllocations().site([kernel, CALLER]) == ((CALLER,), (kernel,))


def test_a_file_beside_the_cache_is_still_the_users():
    own = ("/project/lw/clw.py", 3)
    assert TracedAllocations().site([own, CALLER]) == ((own, CALLER), ())


def test_a_file_opened_through_the_write_guard_is_blamed_on_its_caller():
    assert TracedAllocations().site([(redirects.__file__, 1), CALLER]) == ((CALLER,), ())
