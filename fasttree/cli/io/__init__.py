"""Reading and writing data files. The `parsing` package interprets the text that is read."""
