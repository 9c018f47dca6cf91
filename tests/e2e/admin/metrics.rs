//! `/metrics`.

use std::process::Command;

use motemq_test_support::harness::{Process, assert_has, create_group, publish_all};

use super::request::admin;
use super::{AdminApi, ODD, start};

#[tokio::test]
async fn promtool_accepts_them_whatever_the_names() {
    let broker = start("queue.quota = 100");
    let client = broker.client().await;
    create_group(&client, ODD, "a\"b\\}").await;
    create_group(&client, "t", "g").await;
    publish_all(&client, "t", &["1", "2"]).await;
    broker.call("POST publish?topic=t&qos=0", "dropped").ok();

    let metrics = broker.request("GET /metrics", "", b"");
    let mut promtool = Command::new("promtool");
    Process::spawn_with_input(promtool.args(["check", "metrics"]), &metrics.body).wait().success();
    assert_has(
        metrics.text(),
        &[
            "\nmotemq_messages_published_total 3\n",
            "\nmotemq_messages_dropped_total{cause=\"queue-full\"} 1\n",
            "\nmotemq_group_messages{group=\"g\",filter=\"t\",state=\"waiting\"} 2\n",
            "\nmotemq_can_store 1\n",
            r#"motemq_group_members{group="a\"b\\}",filter="<img src=x onerror=\"a"#,
        ],
    );
}

#[tokio::test]
async fn the_number_of_series_is_bounded() {
    let broker = start("durability = 'snapshot'");
    let client = broker.client().await;
    let mut lines = Vec::new();
    for groups in [0..200, 200..210] {
        for number in groups {
            create_group(&client, &format!("t/{number}"), "g").await;
            publish_all(&client, &format!("t/{number}"), &["x"]).await;
        }
        lines.push(broker.request("GET /metrics", "", b"").text().lines().count());
    }
    assert!(lines[0] > 200 && lines[0] == lines[1], "{lines:?}");
}

#[test]
fn only_this_machine_needs_no_credentials() {
    let broker = start("");
    broker.request("GET /metrics", "Host: localhost:8602\r\n", b"").ok();
    for from_elsewhere in ["X-Forwarded-For: 192.0.2.1\r\n", "Host: rebound.example.com\r\n"] {
        broker.request("GET /metrics", from_elsewhere, b"").fails(401, "");
        broker.request("GET /metrics", &(admin() + from_elsewhere), b"").ok();
        broker.request("GET /healthz?probe=1", from_elsewhere, b"").ok();
    }
}
