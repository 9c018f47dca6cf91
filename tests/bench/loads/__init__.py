"""The loads that `overload` plays. Each is a function of a `Run`, with its title as docstring."""
