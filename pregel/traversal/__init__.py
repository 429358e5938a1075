"""The gather phase of one partition: runs `send` over its edges, as Ligra's edgeMap does."""
