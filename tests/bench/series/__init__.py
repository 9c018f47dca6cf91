"""The parts of the `history` benchmark: its stores, its readings, and a module for each figure."""
