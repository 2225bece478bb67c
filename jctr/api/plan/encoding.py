"""Fits a config's encoding to its training rows."""

from collections.abc import Mapping

from jctr._util.console import note, warn
from jctr.api.plan.tables import table_settings
from jctr.config import Config
from jctr.data.features import profile
from jctr.data.features.columns import labels
from jctr.data.features.encoding import Encoding
from jctr.data.features.fitting import fit_encoding
from jctr.data.io.cells import Column
from jctr.data.io.source import Source


def fit(
    config: Config, train: Source, columns: Mapping[str, Column], earlier: Encoding | None = None
) -> Encoding:
    # A graph's weights alone must give its scores, as in HugeCTR.
    running = labels.RunningTotals(config.features, config.data.negative_sampling)
    totals = None if config.model.name == "graph" else running
    encoding = fit_encoding(
        train, config.features, columns, table_settings(config), earlier, totals
    )
    stated = {column.name: column.max_length for column in config.features.categorical or ()}
    for field in (own for own in encoding.schema.fields_of("sequence") if own.leader is None):
        if field.longest == 1:
            warn(
                f"column {field.name!r} is a sequence, but no row has more than one id in it. If "
                "its cells hold several, give it their `separator`."
            )
        elif stated[field.name] is None or (field.longest or 0) > field.length:
            note(
                f"Column {field.name!r} has lists of up to {field.longest:,} ids. In training and "
                f"scoring, a list is cut to its last {field.length:,}; `max_length` changes that."
            )
    if totals is None:
        return encoding
    sums, before = totals.of(train), earlier.schema.labels if earlier else ()
    found = {
        "totals": sums,
        "labels": labels.with_scales(encoding.schema.labels, sums, before),
        "profile": profile.fit(encoding, train),
    }
    return encoding.changed(schema=encoding.schema.model_copy(update=found))
