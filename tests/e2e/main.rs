//! End-to-end tests: the real binary, on real sockets, with a module for each topic.

mod accounts;
mod admin;
mod bad_input;
mod commands;
mod config_changes;
mod crashes;
mod damage;
mod devices;
#[cfg(all(feature = "mdns", feature = "mqtt"))]
mod discovery;
mod disk;
mod embedded;
mod examples;
mod fixtures;
#[cfg(feature = "folkmq")]
mod folkmq;
#[cfg(all(feature = "hashes", feature = "mqtt"))]
mod hashes;
#[cfg(all(feature = "folkmq", feature = "mqtt"))]
mod large_messages;
#[cfg(all(feature = "folkmq", feature = "hashes", feature = "mqtt", feature = "quic"))]
mod logins;
mod proxies;
mod queues;
mod requests;
mod sample_data;
#[cfg(feature = "serial")]
mod serial;
mod small_devices;
mod snapshots;
mod startup;
#[cfg(feature = "tls")]
mod tls;
mod transports;
mod typed;
mod udp;

use motemq_test_support::harness::Broker;

motemq_test_support::model_tests!(Broker);
