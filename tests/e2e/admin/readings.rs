//! The history's readings: the routes, the command, the Rust client and the files.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use motemq_client::{Code, ReadingsQuery};
use motemq_test_support::harness::*;
use serde_json::{Value, json};

use super::request::basic;
use super::{AdminApi, ODD, PASSWORD, column, encode, start};

const SECRET: &str = "Kq3vT9xLm2Rw7ZpB4nYc";
const FOR_EVER: &str = "history.retention = '100years'\nhistory.interval = '0s'";
/// 2026-01-01.
const NEW_YEAR: u64 = 1_767_225_600_000;

fn publish(broker: &Broker, topic: &str, payload: &str, taken_at: u64) {
    run(&["pub", "--taken-at", &taken_at.to_string(), &broker.url("tcp"), "--", topic, payload])
        .success();
}

fn rows(broker: &Broker, query: &str) -> Vec<Value> {
    broker.get(&format!("readings?{query}")).as_array().unwrap().clone()
}

fn http(broker: &Broker) -> String {
    format!("http://{}", broker.setup.http)
}

fn command(broker: &Broker, args: &[&str]) -> Exited {
    run(&[&["readings", &http(broker)], args].concat())
}

#[tokio::test]
async fn readings_need_no_set_up_and_outlast_a_restart() {
    let broker = start("");
    assert_has(&broker.process.stdout(), &["history   numbers on all topics", "turns it off"]);
    let client = broker.client().await;
    publish_all(&client, "freezer", &[r#"{"t":-18.50,"door":"OFF","name":"left"}"#]).await;
    publish_all(&client, ODD, &["1e3"]).await;
    let before = rows(&broker, "topic=%23");
    assert_eq!(column(&before, "topic"), [ODD, "freezer", "freezer"]);
    assert_eq!(column(&before, "value"), ["1000", "-18.5", "false"]);

    let broker = broker.stop().start();
    assert_eq!(rows(&broker, "topic=%23"), before);
    assert_eq!(rows(&broker, "topic=%2B&field=t&from=-1h"), before[1..2]);
    assert_eq!(column(&broker.list("series?"), "fields"), [r#"[""]"#, r#"["t","door"]"#]);
    let table = command(&broker, &["#"]).success();
    assert!(table.lines().count() == 3 && !table.contains('\u{1b}'), "{table}");
    assert_eq!(broker.get("status")["history"]["series"], 3);
}

#[tokio::test]
async fn with_no_topics_nothing_is_recorded() {
    let broker = start("history.topics = []");
    publish_all(&broker.client().await, "t", &["1"]).await;
    assert!(rows(&broker, "topic=%23").is_empty());
    assert_eq!(fs::read_dir(broker.stop().path("data/history")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_kill_loses_nothing_that_is_older_than_the_flush() {
    let broker = start("history.flush = '1s'");
    publish_all(&broker.client().await, "t", &["1"]).await;
    eventually("the write", || broker.get("status")["history"]["used_bytes"] != 0).await;
    assert_eq!(column(&rows(&broker.end(Signal::KILL).start(), "topic=t"), "value"), ["1"]);
}

#[cfg(feature = "mqtt")]
#[test]
fn every_way_to_give_a_time_is_heard() {
    let broker = start(&format!("{FOR_EVER}\nhistory.time_field = 'meta.at'"));
    publish(&broker, "t", r#"{"v":3}"#, NEW_YEAR + 3);
    run(&["pub", &broker.url("tcp"), "t", r#"{"v":1,"meta":{"at":1767225600}}"#]).success();
    let (mut mosquitto, address) = (std::process::Command::new("mosquitto_pub"), broker.setup.tcp);
    mosquitto.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    mosquitto.args(["-V", "5", "-q", "1", "-t", "t", "-m", r#"{"v":2}"#, "-D", "publish"]);
    mosquitto.args(["user-property", "taken_at", "2026-01-01T01:00:00.002+01:00"]);
    Process::spawn(mosquitto).wait().success();
    let expected = "time,topic,field,value\r\n\
        2026-01-01T00:00:00.000Z,t,v,1\r\n\
        2026-01-01T00:00:00.002Z,t,v,2\r\n\
        2026-01-01T00:00:00.003Z,t,v,3\r\n";
    assert_eq!(command(&broker, &["t", "--from", "0", "--csv"]).success(), expected);
    let range = format!("topic=t&from=2026-01-01T01:00:00.001+01:00&to={}", NEW_YEAR + 2);
    assert_eq!(column(&rows(&broker, &range), "value"), ["2"]);
}

#[test]
fn a_cell_stays_text_in_a_spreadsheet() {
    let broker = start(FOR_EVER);
    publish(&broker, "=1,\"x\"", r#"{"@a":-1}"#, NEW_YEAR);
    let response = broker.call("GET readings?topic=%23&from=0&format=csv", "");
    assert_eq!(response.header("content-type"), "text/csv; charset=utf-8");
    let row = r#"2026-01-01T00:00:00.000Z,"'=1,""x""",'@a,-1"#;
    assert_eq!(response.text().lines().nth(1), Some(row));
}

#[test]
fn a_bad_query_names_its_parameter() {
    let broker = start("");
    for (query, field) in [
        ("", "topic"),
        ("topic=a/%23/b", "topic"),
        ("topic=t&from=yesterday", "from"),
        ("topic=t&from=-1h&to=-2h", "to"),
        ("topic=t&step=0", "step"),
        ("topic=t&format=xml", "format"),
    ] {
        broker.call(&format!("GET readings?{query}"), "").fails(400, field);
    }
    command(&broker, &["t", "--step", "often"]).failure(&["like 5m"]);
}

#[tokio::test]
async fn a_long_answer_is_streamed_whole() {
    let broker = start(&format!("{FOR_EVER}\nhistory.time_field = 'at'"));
    let payloads = (0..5_000).map(|n| json!({"at": NEW_YEAR + n * 1_000, "n": n}).to_string());
    publish_all(&broker.client().await, "t", &Vec::from_iter(payloads)).await;
    let broker = broker.stop().start();
    let query = || ReadingsQuery::new(&http(&broker), "#").from(UNIX_EPOCH);
    let mut readings = soon(query()).await.unwrap();
    for n in 0..5_000 {
        let reading = soon(readings.recv()).await.unwrap().unwrap();
        let time = UNIX_EPOCH + Duration::from_millis(NEW_YEAR + n * 1_000);
        assert_eq!((reading.time, reading.value), (time, Some(n as f64)));
    }
    assert_eq!(readings.recv().await.unwrap(), None);

    let hourly = query().field("n").to(SystemTime::now()).step(Duration::from_secs(3_600));
    let hour = soon(hourly).await.unwrap().recv().await.unwrap().unwrap();
    assert_eq!([hour.min, hour.value, hour.max], [0.0, 1_799.5, 3_599.0].map(Some));
    let mut curl = std::process::Command::new("curl");
    curl.args(["-sf", &format!("{}/api/v1/readings?topic=t&from=0", http(&broker))]);
    let all: Vec<Value> = serde_json::from_str(&Process::spawn(curl).wait().success()).unwrap();
    assert_eq!(all.len(), 5_000);
    assert_eq!(command(&broker, &["t", "--from", "0"]).success().lines().count(), 5_000);
}

#[tokio::test]
async fn an_account_reads_only_what_it_may_subscribe_to() {
    let rights = "subscribe = ['s/#']\ndeny_subscribe = ['s/safe']";
    let broker = start(&format!("[account.a]\nsecret = '{SECRET}'\n{rights}"));
    for topic in ["s/room", "s/safe", "other"] {
        broker.call(&format!("POST publish?topic={}", encode(topic)), "1").ok();
    }
    let ask = |line: &str, login: &str| broker.request(line, login, b"");
    let login = basic("a", SECRET);
    let own = ask("GET /api/v1/readings?topic=s/%23", &login).ok();
    assert_eq!(column(own.as_array().unwrap(), "topic"), ["s/room"]);
    assert_eq!(ask("GET /api/v1/series?topic=s/%23", &login).ok()["total"], 1);
    ask("GET /api/v1/readings?topic=%23", &login).fails(403, "topic");
    assert_eq!(ask("GET /api/v1/readings?topic=s/%23", "").status, 401);
    assert_eq!(ask("GET /api/v1/readings?topic=s/%23", &basic("a", PASSWORD)).status, 401);
    assert_eq!(ask("DELETE /api/v1/series?topic=s/%23", &login).status, 401);

    let url = format!("{}?ak=a&sk={SECRET}", http(&broker));
    let mut readings = soon(ReadingsQuery::new(&url, "s/+")).await.unwrap();
    assert_eq!(readings.recv().await.unwrap().unwrap().topic, "s/room");
    let refused = soon(ReadingsQuery::new(&url, "other")).await.unwrap_err();
    assert_eq!(refused.code(), Some(Code::NOT_ALLOWED));
}

#[test]
fn a_foreign_page_cannot_read_through_a_visitors_browser() {
    let broker = start("");
    let ask = |headers| broker.request("GET /api/v1/readings?topic=t", headers, b"").status;
    assert_eq!(ask(""), 200);
    assert_eq!(ask("Origin: https://example.com\r\n"), 401);
    assert_eq!(ask("Host: rebound.example.com\r\n"), 401);
}

#[test]
fn deleted_series_stay_gone_and_make_room() {
    let broker = start(&format!("{FOR_EVER}\nhistory.max_series = 3"));
    publish(&broker, "a", r#"{"x":1,"y":2}"#, NEW_YEAR);
    let broker = broker.stop().start();
    publish(&broker, "b", r#"{"x":3}"#, NEW_YEAR);
    publish(&broker, "c", "4", NEW_YEAR);
    let skipped = &broker.get("status")["history"]["skipped"][0];
    assert_eq!((&skipped["cause"], &skipped["count"]), (&json!("too-many-series"), &json!(1)));
    assert_eq!(broker.call("DELETE series?topic=%2B&field=x", "").ok()["count"], 2);
    let broker = broker.end(Signal::KILL).start();
    publish(&broker, "c", "5", NEW_YEAR);
    assert_eq!(column(&rows(&broker, "topic=%23&from=0"), "value"), ["2", "5"]);
}

#[test]
fn the_data_commands_cover_the_history() {
    let broker = start(FOR_EVER);
    publish(&broker, "t", "[1,2]", NEW_YEAR);
    broker.call("POST snapshot", "").ok();
    let copy = Setup::new(&format!("admin.password = '{PASSWORD}'\n{FOR_EVER}"));
    broker.setup.data(&["backup", copy.path("data").to_str().unwrap()]).success();
    assert_has(&copy.data(&["check"]).success(), &["history: 2 readings in 2 series"]);
    let restored = copy.start();
    assert_eq!(rows(&restored, "topic=t&from=0").len(), 2);

    let copy = restored.stop();
    let file = fs::read_dir(copy.path("data/history")).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&file).unwrap();
    bytes[20] ^= 1;
    fs::write(file, bytes).unwrap();
    let checked = copy.data(&["check"]);
    assert_ne!(checked.code, Some(0));
    assert_has(&checked.stdout, &["readings is damaged at byte 0"]);
    let damaged = copy.start();
    assert_eq!(damaged.get("status")["history"]["damaged"], 1);
    assert_has(&damaged.log(), &["the rest of the history is used"]);
}

#[test]
fn history_format_1_opens_whole() {
    let setup = Setup::new(&format!("admin.password = '{PASSWORD}'\n{FOR_EVER}"));
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/history-1");
    fs::create_dir_all(setup.path("data/history")).unwrap();
    for file in fs::read_dir(format!("{fixture}/history")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), setup.path("data/history").join(file.file_name())).unwrap();
    }
    let broker = setup.start();
    let csv = command(&broker, &["#", "--from", "0", "--csv"]).success();
    let expected = fs::read_to_string(format!("{fixture}/readings.csv")).unwrap();
    assert_eq!(Vec::from_iter(csv.lines()), Vec::from_iter(expected.lines()));
    let alert = &broker.get("alerts")["items"][0];
    assert_eq!((&alert["name"], &alert["silent_for_ms"]), (&json!("quiet"), &json!(86_400_000)));
    assert_eq!(broker.get("status")["history"]["damaged"], 0);
}
