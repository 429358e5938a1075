"""One reader for each family of formats. `pregel.io.opening` dispatches to them."""
