"""Format readers that convert a file or a DataFrame to a `Table` of cells."""
