"""`python -m tests.devices OUT SUITE [PORT RANK]`: JAX fixes its devices once, so this needs a process."""

import functools
import os
import sys

import jax
import jaxlib._jax

import jaxclass  # noqa: F401  Importing it must leave the devices open.

os.environ["PJRT_NPROC"] = "9"  # An older JAX needs more threads than devices.
out, suite, *host = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_disable_most_optimizations", True)  # The jobs are too small to repay them.
jax.config.update("jax_num_cpu_devices", 2 if host else 8)
if host:  # Neither the coordinator nor the collectives may listen beyond this machine.
    gloo = jaxlib._jax.make_gloo_tcp_collectives
    jaxlib._jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    address = f"127.0.0.1:{host[0]}"
    jax.distributed.initialize(address, 2, int(host[1]), coordinator_bind_address=address)

from tests.devices.runs import main  # noqa: E402

main(out, suite)
