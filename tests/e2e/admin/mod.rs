//! The HTTP API, and all else on the HTTP port.

mod accounts;
#[cfg(feature = "history")]
mod alerts;
mod clients;
mod commands;
mod dashboards;
#[cfg(feature = "console")]
mod files;
mod logins;
mod metrics;
mod publishing;
mod queues;
#[cfg(feature = "history")]
mod readings;
mod request;
mod status;
mod topics;

use motemq_client::Client;
use motemq_test_support::harness::{Broker, eventually, next, publish_all, soon};
use serde_json::Value;

pub use request::AdminApi;

const PASSWORD: &str = "correct horse";
/// Markup, quotes, escapes, control characters and Chinese.
const ODD: &str = "<img src=x onerror=\"a('b')\">\\ \u{1b}[2J\r\n\t温度&a=%";

fn start(settings: &str) -> Broker {
    Broker::start(&format!("admin.password = '{PASSWORD}'\n{settings}"))
}

fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// One field of each item.
fn column(items: &[Value], field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    items.iter().map(|item| text(&item[field])).collect()
}

/// Fails each payload once in the group `g` on `jobs`, which is left with no member.
async fn fail_once(broker: &Broker, client: &Client, payloads: &[&str]) -> String {
    let mut jobs = soon(client.subscribe("jobs").group("g").manual_ack()).await.unwrap();
    publish_all(client, "jobs", payloads).await;
    for _ in payloads {
        next(&mut jobs).await.nack();
    }
    let queue = broker.queue_route("g");
    eventually("the nacks", || broker.get(&queue)["in_flight"] == 0).await;
    soon(jobs.unsubscribe()).await.unwrap();
    queue
}
