//! Clusters of real nodes, on real NATS servers.

mod faults;
#[allow(dead_code, unused_imports, reason = "it serves the end-to-end tests too")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
#[path = "../e2e/model.rs"]
mod model;
mod nats;
mod nodes;
mod starting;

use std::cell::Cell;
use std::ops::{Deref, Range};

use harness::{Broker, Setup, http, soon};
use motemq_client::Client;
use nats::Nats;
use serde_json::Value;

const IS_CLUSTER: bool = true;

/// Two nodes on one NATS server. Each client goes to the other than the last.
struct Site {
    nodes: [Broker; 2],
    nats: Nats,
    turn: Cell<usize>,
}

impl Site {
    fn start(settings: &str) -> Self {
        let nats = Nats::start(1, "");
        let nodes = ["a", "b"]
            .map(|name| nats.node(&format!("cluster.node = '{name}'\n{settings}")).start());
        Self { nodes, nats, turn: Cell::new(0) }
    }

    /// Another node.
    fn beside(&self, settings: &str) -> Setup {
        self.nats.node(settings)
    }

    async fn clients(&self) -> (Client, Client) {
        (self.nodes[0].client().await, self.nodes[1].client().await)
    }
}

impl Deref for Site {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.nodes[self.turn.replace(self.turn.get() + 1) % 2]
    }
}

impl Broker {
    /// Calls the API, with a line like `GET /status`.
    fn api(&self, line: &str) -> Value {
        let (method, route) = line.split_once(' ').unwrap();
        let mut command = std::process::Command::new("curl");
        command.args([
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "-u",
            "admin:sesame",
            "-X",
            method,
        ]);
        let body = harness::Process::spawn(
            command.arg(format!("http://{}/api/v1{route}", self.setup.http)),
        )
        .wait()
        .success();
        serde_json::from_str(&body).unwrap_or_default()
    }

    fn metrics(&self) -> String {
        http(self.setup.http, "/metrics", "Authorization: Basic YWRtaW46c2VzYW1l\r\n").1
    }

    /// What the API says of a group, or null.
    fn group(&self, name: &str) -> Value {
        let groups = self.api("GET /queues?kind=group");
        groups["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    async fn worker(&self) -> Client {
        soon(Client::builder().window(4).connect(&self.url("tcp"))).await.unwrap()
    }
}

fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}
