//! FolkMQ's stock Python client, and frames built by hand for what that doesn't send.

mod by_hand;

use std::process::Command;

use motemq_test_support::harness::{Broker, Process, Signal, assert_has, motemq, python};

fn stock_client(scenario: &str, broker: &Broker, scheme: &str) -> Process {
    let mut command = Command::new(python());
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/folkmq/stock_client.py"));
    Process::spawn(command.args([scenario, &format!("{scheme}://{}/?ak=a&sk=s", broker.setup.tcp)]))
}

#[test]
fn the_stock_client_gets_the_whole_model() {
    for scheme in ["folkmq", "folkmq:ws"] {
        let broker = Broker::start("retry.ladder = ['20ms']");
        assert_has(&stock_client("model", &broker, scheme).wait().success(), &["passed"]);
    }
}

#[test]
fn the_stock_client_sends_five_megabytes_in_fragments() {
    let broker = Broker::start("");
    assert_has(&stock_client("fragments", &broker, "folkmq:ws").wait().success(), &["passed"]);
}

#[test]
fn the_stock_client_comes_back_after_a_restart_and_a_kill() {
    let mut broker = Broker::start("");
    let mut consumer = stock_client("consume", &broker, "folkmq:ws");
    consumer.wait_for_stdout("subscribed");
    let publish = |broker: &Broker, body| {
        Process::spawn(motemq(&["pub", &broker.url("folkmq"), "orders", body])).wait().success();
    };
    for (signal, body) in [(Signal::TERM, "restarted"), (Signal::KILL, "killed")] {
        broker = broker.end(signal).start();
        publish(&broker, body);
        consumer.wait_for_stdout(&format!("got {body}"));
    }
    publish(&broker, "end");
    assert_has(&consumer.wait().success(), &["passed"]);
}
