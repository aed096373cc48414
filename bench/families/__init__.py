"""One module a family. Its `CASES` are functions that take `quick` and yield `Row`s."""
