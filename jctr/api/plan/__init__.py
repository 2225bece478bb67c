"""From a config to its encoding, and from those to a `Spec`."""

from jctr.api.plan.encoding import fit
from jctr.api.plan.spec import make_spec, scoring_spec, sized_for, with_first_rows, with_precision
from jctr.api.plan.tables import table_settings

__all__ = [
    "fit",
    "make_spec",
    "scoring_spec",
    "sized_for",
    "table_settings",
    "with_first_rows",
    "with_precision",
]
