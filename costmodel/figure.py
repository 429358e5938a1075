"""A Matplotlib figure that a notebook shows inline."""

import io

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    """IPython draws a plain `Figure` only once pyplot has loaded its inline backend."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()
