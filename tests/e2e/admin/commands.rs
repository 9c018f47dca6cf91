//! `motemq status`, `queues` and `clients`.

use motemq_test_support::harness::{
    Broker, Exited, HELLO, Process, Raw, assert_has, create_group, motemq, publish_all,
};
use motemq_wire::Hello;
use serde_json::Value;

use super::{ODD, PASSWORD, start};

fn ask(broker: &Broker, password: &str, args: &[&str]) -> Exited {
    let mut command = motemq(args);
    command.arg(format!("http://{}", broker.setup.http)).env("MOTEMQ_ADMIN_PASSWORD", password);
    Process::spawn(command).wait()
}

#[tokio::test]
async fn they_print_tables_that_a_name_cannot_break() {
    let broker = start("");
    let client = broker.client().await;
    create_group(&client, ODD, "温度").await;
    publish_all(&client, ODD, &["1", "2"]).await;
    let _door = Raw::hello(&broker, Hello { name: "door", ..HELLO });

    let status = ask(&broker, PASSWORD, &["status"]).success();
    assert_has(&status, &["2 published", "2 online", "2 waiting", "of 64.0 MiB"]);
    let queues = ask(&broker, PASSWORD, &["queues"]).success();
    let [head, row] = Vec::from_iter(queues.lines()).try_into().unwrap();
    assert!(head.starts_with("KIND   NAME  MEMBERS  WAITING"), "{head}");
    assert!(row.starts_with("group  温度  0        2") && !row.contains(char::is_control), "{row}");
    let clients = ask(&broker, PASSWORD, &["clients", "--search", "door"]).success();
    assert_eq!(clients.lines().count(), 2);
    assert_has(&clients, &["online  door", "native"]);
    let json = ask(&broker, PASSWORD, &["queues", "--json"]).success();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()[0]["filters"][0], ODD);
}

#[test]
fn a_list_takes_every_page_and_the_settings_say_where_to_ask() {
    let broker = start("");
    let _clients = Vec::from_iter((0..510).map(|_| Raw::hello(&broker, HELLO)));
    let mut command = motemq(&["clients", "--config"]);
    command.arg(broker.setup.path("motemq.toml"));
    command.env("MOTEMQ_SERVER_HTTP", broker.setup.http.to_string());
    assert_eq!(Process::spawn(command).wait().success().lines().count(), 511);
}

#[test]
fn each_failure_says_how_to_fix_it() {
    let broker = start("");
    ask(&broker, "wrong", &["status"]).failure(&["password is wrong"]);
    let run = |url: String| Process::spawn(motemq(&["status", &url])).wait();
    run(broker.setup.http.to_string()).failure(&["MOTEMQ_ADMIN_PASSWORD"]);
    run(broker.url("tcp")).failure(&["http://pi.local:8602"]);
    let with_password = |url: String| {
        Process::spawn(motemq(&["status", &url]).env("MOTEMQ_ADMIN_PASSWORD", PASSWORD)).wait()
    };
    with_password(broker.setup.tcp.to_string()).failure(&["not MoteMQ's API", "HTTP port"]);
    with_password(broker.stop().http.to_string()).failure(&["cannot reach", "start the broker"]);
}
