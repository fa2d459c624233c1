"""Imported once by the process from which the local cluster's scheduler and workers are forked."""

import gc
from importlib import import_module

gc.disable()
for module in (
    "twinaudit.flows.audit",
    "prefect.task_engine",
    "torch.fx.experimental.symbolic_shapes",  # or else each worker does, at its first gradient
):
    import_module(module)
gc.freeze()  # a collection would otherwise touch, and so copy, the pages that the forks share
gc.enable()
