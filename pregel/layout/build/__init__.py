"""The collective steps that turn input batches into a layout."""
