"""The study's results as a table and as a page of plots."""

import base64
import io

import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

_PLOTTED = {
    "accuracy": "Accuracy: the share of held-out pairs that are rightly called near or far",
    "mcc": "Matthews correlation",
    "fn": "Near pairs called far, as a share of all pairs",
    "fp": "Far pairs called near, as a share of all pairs",
    "mae": "Mean absolute error of the distance",
    "rmse": "Root mean square error of the distance",
}
_MARKERS = "osD^v<>"


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """For each form and net: means over seeds, then over conditions, and the worst accuracy of any."""
    figures = [*_PLOTTED, "ordered", "norm_term", "published"]
    conditions = results.groupby(["form", "net", "data", "radius"], sort=False)[figures].mean()
    table = conditions.groupby(["form", "net"], sort=False).agg(
        conditions=("accuracy", "size"),
        accuracy=("accuracy", "mean"),
        worst=("accuracy", "min"),
        published=("published", lambda values: values.mean(skipna=False)),
        **{name: (name, "mean") for name in figures[1:-2]},
        norm_term=("norm_term", "median"),
    )
    return table.round(3).assign(norm_term=table.norm_term.map("{:.1e}".format, "ignore")).reset_index()


def study_page(results: pd.DataFrame) -> str:
    template = Environment(loader=PackageLoader("twinaudit.report"), autoescape=True).get_template(
        "study.html"
    )
    return template.render(
        seeds=results.seed.nunique(),
        table=summary(results).to_html(index=False, na_rep="", border=0),
        plots={caption: _plot(results, name) for name, caption in _PLOTTED.items()},
    )


def _plot(results: pd.DataFrame, name: str) -> str:
    """One panel per form and radius, as SVG in base64. Bars span the seeds."""
    forms, radii, data, nets = (list(results[key].unique()) for key in ("form", "radius", "data", "net"))
    figure = Figure(figsize=(max(3.4 * len(radii), 6), 2 * len(forms) + 1), layout="constrained")
    panels = figure.subplots(len(forms), len(radii), sharex=True, sharey=True, squeeze=False)
    for (form, radius), rows in results.groupby(["form", "radius"]):
        panel = panels[forms.index(form), radii.index(radius)]
        for place, net in enumerate(nets):
            found = rows[rows.net == net].groupby("data")[name].agg(["mean", "min", "max"]).reindex(data)
            x = [k + 0.6 * ((place + 0.5) / len(nets) - 0.5) for k in range(len(data))]
            panel.vlines(x, found["min"], found["max"], color=f"C{place}")
            panel.plot(x, found["mean"], _MARKERS[place % len(_MARKERS)], color=f"C{place}", label=net, ms=5)
        if name == "accuracy":
            published = rows.groupby("data").published.first().reindex(data)
            panel.plot(range(len(data)), published, "k_", ms=22, label="published")
        panel.set(title=f"{form}, radius {radius}", xticks=range(len(data)), xticklabels=data)
        panel.set_xlim(-0.5, len(data) - 0.5)
        panel.grid(axis="y", alpha=0.3)
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(drawn.getvalue()).decode()
