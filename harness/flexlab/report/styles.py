"""How each variant is drawn. Markers, dashes and hatches tell variants apart in greyscale."""

from typing import Any

from flexlab import variants

# No hatch has dots, which would add 250 kB to an SVG.
HATCHES = {"s": "", "^": "xxx", "o": "////", "D": "----", "P": "++", "v": "\\\\\\"}
DASHES = {"s": "--", "^": "-.", "o": "-", "D": ":", "P": "-", "v": "-"}
PLAIN = "{x:,.10g}"
GRID = "#e4e4e4"
PUBLISHED: dict[str, Any] = {
    **{"marker": "X", "markersize": 7, "linewidth": 1},
    **{"color": "black", "markeredgecolor": "white", "markeredgewidth": 0.7},
}
# The colours and hatches of a stack's parts, from the bottom.
LAYERS = [("#0072B2", "////"), ("#D55E00", "----"), ("#cccccc", ""), ("#009E73", "xxx")]


def of(variant: str) -> tuple[str, str]:
    """Returns a variant's colour and marker."""
    return variants.get(variant).colour, variants.get(variant).marker


def line(variant: str) -> dict[str, Any]:
    colour, marker = of(variant)
    return {"color": colour, "linestyle": DASHES[marker], "linewidth": 1.4}


def _filled(colour: str, hatch: str) -> dict[str, Any]:
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0}


def bar(variant: str) -> dict[str, Any]:
    colour, marker = of(variant)
    return _filled(colour, HATCHES[marker])


def layer(number: int) -> dict[str, Any]:
    return _filled(*LAYERS[number % len(LAYERS)])
