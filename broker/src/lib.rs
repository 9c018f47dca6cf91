//! A message broker for the edge.
