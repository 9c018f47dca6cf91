//! End-to-end tests: the real binary, on real sockets, with a module for each topic.

mod examples;
mod harness;
