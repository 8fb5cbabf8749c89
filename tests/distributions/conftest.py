import jax
import pytest


@pytest.fixture
def quick_compilation():
    """For small programs that take longer to optimise than to run. Not for tests of rounding error."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
