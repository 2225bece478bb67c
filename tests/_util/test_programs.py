import gc
import weakref

import jctr
from jctr.training.devices import dispatch, generic
from tests import helpers


def test_the_steps_of_models_that_are_long_gone_are_dropped():
    steps = []
    for rows in range(100, 106):
        settings = helpers.config(embedding={"ids": "hash", "rows": rows})
        spec, _ = jctr.prepare(settings, train=helpers.clicks())
        steps.append(weakref.ref(dispatch.stepper(generic.of(spec).spec, False).__wrapped__))
    gc.collect()
    assert steps[0]() is None and steps[-1]() is not None
