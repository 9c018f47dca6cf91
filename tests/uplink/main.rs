//! Uplinks against Debian's Mosquitto, MoteMQ and stand-ins for clouds, through links that fail.

mod bad_links;
mod cloud;
mod clouds;
mod limits;
mod link;
mod mosquitto;
mod origins;
mod outages;
mod released;
mod settings;
mod sites;
mod to_motemq;
mod topics;

use std::net::SocketAddr;
use std::ops::Range;

use motemq::UplinkStatus;
use motemq_client::Client;
use motemq_test_support::harness::{Setup, eventually, soon, wait_until};

/// The settings for one uplink.
fn uplink(scheme: &str, address: SocketAddr, more: &str) -> String {
    format!("[[uplink]]\nurl = \"{scheme}://{address}\"\n{more}\n")
}

fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// `payloads` without repeats, in order of first arrival.
fn without_repeats(payloads: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    payloads.into_iter().filter(|payload| seen.insert(payload.clone())).collect()
}

/// A broker in the test's own process, so that its status can be read.
struct Gateway {
    broker: motemq::Broker,
    client: Client,
    setup: Setup,
}

impl Gateway {
    async fn start(settings: &str) -> Self {
        Self::resume(Setup::new(settings)).await
    }

    async fn resume(setup: Setup) -> Self {
        let broker = setup.embed();
        let client = soon(Client::connect(&broker.urls()[0])).await.unwrap();
        Self { broker, client, setup }
    }

    fn stop(self) -> Setup {
        self.broker.stop().unwrap();
        // A child that another test is starting shares the listener until it runs its program.
        wait_until("the port to close", || std::net::TcpStream::connect(self.setup.tcp).is_err());
        self.setup
    }

    fn status(&self) -> UplinkStatus {
        self.broker.status().unwrap().uplinks.remove(0)
    }

    async fn until(&self, what: &str, holds: impl Fn(&UplinkStatus) -> bool) -> UplinkStatus {
        eventually(what, || holds(&self.status())).await;
        self.status()
    }

    async fn connected(self) -> Self {
        self.until("a connection", |status| status.connected).await;
        self
    }

    async fn drained(&self) -> UplinkStatus {
        self.until("an empty backlog", |status| status.backlog == 0).await
    }

    async fn error(&self, part: &str) -> UplinkStatus {
        self.until(part, |status| status.last_error.as_ref().is_some_and(|it| it.contains(part)))
            .await
    }

    fn dead_letters(&self) -> Vec<String> {
        let letters = self.broker.dead_letters(self.status().queue, 0).unwrap();
        letters.into_iter().map(|letter| letter.topic).collect()
    }
}
