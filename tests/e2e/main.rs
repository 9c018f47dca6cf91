//! End-to-end tests: the real binary, on real sockets, with a module for each topic.

mod accounts;
mod admin;
mod bad_input;
mod commands;
mod crashes;
mod damage;
mod devices;
mod disk;
mod examples;
mod fixtures;
#[cfg(feature = "folkmq")]
mod folkmq;
mod harness;
#[cfg(all(feature = "folkmq", feature = "mqtt", feature = "quic"))]
mod logins;
mod model;
mod queues;
mod snapshots;
mod startup;
mod stock;
#[cfg(feature = "tls")]
mod tls;
mod transports;
mod typed;
mod udp;

/// What `model` runs against.
type Site = harness::Broker;
const IS_CLUSTER: bool = false;

impl Site {
    /// Another broker of the same site.
    fn beside(&self, settings: &str) -> harness::Setup {
        harness::Setup::new(settings)
    }
}
