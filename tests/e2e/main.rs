//! End-to-end tests: the real binary, on real sockets, with a module for each topic.

mod bad_input;
mod commands;
mod crashes;
mod damage;
mod disk;
mod examples;
mod fixtures;
#[cfg(feature = "folkmq")]
mod folkmq;
mod harness;
mod queues;
mod snapshots;
mod startup;
mod stock;
mod transports;
mod udp;
