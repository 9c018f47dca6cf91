//! Clusters of real nodes, on real NATS servers.

mod faults;
mod nats;
mod nodes;
mod schedules;
mod servers;
mod starting;
mod upgrades;

use std::cell::Cell;
use std::ops::Range;

use motemq_client::Client;
use motemq_test_support::harness::{Broker, Process, Setup, http, soon};
use motemq_test_support::model::Deployment;
use nats::Nats;
use serde_json::Value;

motemq_test_support::model_tests!(Cluster);

/// Two nodes on one NATS server. Clients connect to them in turn.
struct Cluster {
    nodes: [Broker; 2],
    nats: Nats,
    turn: Cell<usize>,
}

impl Deployment for Cluster {
    const IS_CLUSTER: bool = true;

    fn start(settings: &str) -> Self {
        let nats = Nats::start(1, "");
        let nodes = ["a", "b"]
            .map(|name| nats.node(&format!("cluster.node = '{name}'\n{settings}")).start());
        Self { nodes, nats, turn: Cell::new(0) }
    }

    fn node(&self) -> &Broker {
        &self.nodes[self.turn.replace(self.turn.get() + 1) % 2]
    }

    fn extra_node(&self, settings: &str) -> Setup {
        self.nats.node(settings)
    }
}

impl Cluster {
    async fn clients(&self) -> (Client, Client) {
        (self.nodes[0].client().await, self.nodes[1].client().await)
    }
}

/// What these tests ask of a node.
trait NodeExt {
    /// Calls the API, with a line like `GET /status`.
    fn api(&self, line: &str) -> Value;
    fn metrics(&self) -> String;
    /// The API's description of a group, or null if there is no such group.
    fn group(&self, name: &str) -> Value;
    /// A client with a window of 4.
    async fn worker(&self) -> Client;
}

impl NodeExt for Broker {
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
        let body = Process::spawn(command.arg(format!("http://{}/api/v1{route}", self.setup.http)))
            .wait()
            .success();
        serde_json::from_str(&body).unwrap_or_default()
    }

    fn metrics(&self) -> String {
        http(self.setup.http, "/metrics", "Authorization: Basic YWRtaW46c2VzYW1l\r\n").1
    }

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
