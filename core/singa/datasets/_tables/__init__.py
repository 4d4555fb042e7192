"""Tables. A file or a DataFrame becomes a `Sheet` of cells, whose columns are encoded as the inputs and the target."""
