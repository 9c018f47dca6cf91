//! The password, the cookie, and who is kept out.

use std::os::unix::fs::PermissionsExt;

use futures_util::{SinkExt, StreamExt};
use motemq_test_support::harness::{
    Broker, Exited, Process, Setup, Signal, assert_has, motemq, soon,
};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use super::request::{DESCRIPTION, Response, admin, basic};
use super::{AdminApi, PASSWORD, start};

const ACCOUNT: &str = "[account.sensor]\nsecret = 'a secret that is long enough'";

fn log_in(broker: &Broker, password: &str) -> Response {
    broker.request("POST /api/v1/login", "", json!({ "password": password }).to_string().as_bytes())
}

fn cookie(broker: &Broker, password: &str) -> String {
    let response = log_in(broker, password);
    response.ok();
    format!("Cookie: other=1; {}\r\n", response.header("set-cookie").split(';').next().unwrap())
}

fn is_in(broker: &Broker, headers: &str) -> bool {
    broker.request("GET /api/v1/login", headers, b"").status == 204
}

fn generated(broker: &Broker) -> Option<String> {
    let banner = broker.process.stdout();
    Some(banner.split_once("password  ")?.1.split(' ').next()?.into())
        .filter(|_| banner.contains("once"))
}

fn reset(setup: &Setup) -> Exited {
    let mut command = motemq(&["reset-password", "--config", "motemq.toml", "--data-dir", "data"]);
    Process::spawn(command.current_dir(setup.path(""))).wait()
}

async fn socket(broker: &Broker, headers: &str) -> Result<WebSocketStream<TcpStream>, u16> {
    let mut request =
        format!("{}/api/v1/socket", broker.url("http")).into_client_request().unwrap();
    for (name, value) in headers.lines().filter_map(|line| line.split_once(": ")) {
        let name: hyper::header::HeaderName = name.parse().unwrap();
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    match soon(client_async(request, TcpStream::connect(broker.setup.http).await.unwrap())).await {
        Ok((socket, _)) => Ok(socket),
        Err(Error::Http(response)) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

async fn receive(socket: &mut WebSocketStream<TcpStream>) -> Value {
    serde_json::from_str(soon(socket.next()).await.unwrap().unwrap().to_text().unwrap()).unwrap()
}

#[test]
fn every_route_that_is_not_open_needs_the_admin() {
    let broker = start(ACCOUNT);
    let mut guarded = 0;
    for (path, item) in DESCRIPTION["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            if operation["security"] == json!([]) || path == "/metrics" {
                continue;
            }
            guarded += 1;
            for headers in
                ["", &basic("admin", "wrong"), &basic("admin", ""), "Cookie: motemq=x\r\n"]
            {
                assert_eq!(broker.request(&line, headers, b"").status, 401, "{line} {headers}");
            }
            let by_account =
                broker.request(&line, &basic("sensor", "a secret that is long enough"), b"");
            let for_accounts = [
                "POST /api/v1/publish",
                "GET /api/v1/readings",
                "GET /api/v1/series",
                "GET /api/v1/me",
                "GET /api/v1/socket",
                "GET /api/v1/topics",
                "GET /api/v1/topic",
                "GET /api/v1/dashboards",
            ];
            assert_eq!(by_account.status != 401, for_accounts.contains(&&*line), "{line}");
            assert!(![401, 405].contains(&broker.request(&line, &admin(), b"").status), "{line}");
        }
    }
    assert!(guarded > 20);
    broker.request("GET /api/v1/nothing", "", b"").fails(401, "");
    assert!(is_in(&broker, &format!("Authorization: Bearer {PASSWORD}\r\n")));
    assert!(!(broker.process.stdout() + &broker.log()).contains(PASSWORD));
}

#[test]
fn a_generated_password_is_shown_once_and_can_be_reset() {
    let broker = Broker::start("");
    let first = generated(&broker).unwrap();
    let login = cookie(&broker, &first);
    for file in [broker.setup.files("admin-password"), broker.setup.files("admin-logins")].concat()
    {
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(!text.contains(&first) && !text.contains(login.trim().rsplit('=').next().unwrap()));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }

    let broker = broker.end(Signal::KILL).start();
    assert_eq!(generated(&broker), None);
    assert!(is_in(&broker, &basic("admin", &first)) && is_in(&broker, &login));
    let second = reset(&broker.setup).success();
    assert!(is_in(&broker, &basic("admin", second.trim())));
    assert!(!is_in(&broker, &basic("admin", &first)) && !is_in(&broker, &login));
}

#[test]
fn a_set_password_outranks_a_generated_one() {
    let broker = Broker::start("");
    let old = generated(&broker).unwrap();
    let mut setup = broker.stop();
    for name in ["folkmq.admin", "MOTEMQ_ADMIN_PASSWORD"] {
        let mut command = setup.command();
        command.env(name, "密码 1");
        let broker = setup.start_with(command);
        assert!(
            is_in(&broker, &basic("admin", "密码 1")) && !is_in(&broker, &basic("admin", &old))
        );
        setup = broker.stop();
    }
    reset(&setup.configure("admin.password = 'x'")).failure(&["admin.password is set"]);
    reset(&Setup::new("")).failure(&["no MoteMQ data", "--data-dir"]);
}

#[test]
fn a_damaged_password_file_lets_nobody_in_and_stops_nothing() {
    let setup = Broker::start("").stop();
    std::fs::write(setup.path("data/admin-password"), "").unwrap();
    let broker = setup.start();
    assert_has(&broker.log(), &["damaged", "reset-password"]);
    assert!(!is_in(&broker, &basic("admin", "")));
    assert!(is_in(&broker, &basic("admin", reset(&broker.setup).success().trim())));
}

#[test]
fn a_logout_ends_only_its_own_login_and_for_good() {
    let broker = start("");
    let attributes = log_in(&broker, PASSWORD).header("set-cookie").to_owned();
    assert_has(&attributes, &["; HttpOnly", "; SameSite=Strict"]);
    let (one, other) = (cookie(&broker, PASSWORD), cookie(&broker, PASSWORD));
    assert_has(
        broker.request("DELETE /api/v1/login", &one, b"").header("set-cookie"),
        &["Max-Age=0"],
    );
    let broker = broker.end(Signal::KILL).start();
    assert_eq!((is_in(&broker, &one), is_in(&broker, &other)), (false, true));
}

#[test]
fn password_guessing_is_limited_and_existing_logins_still_work() {
    let broker = start("limit.failed_logins = 1");
    let login = cookie(&broker, PASSWORD);
    log_in(&broker, "a guess").fails(401, "password");
    let refused = log_in(&broker, PASSWORD);
    assert_eq!((refused.status, refused.header("retry-after")), (429, "60"));
    broker.call("GET status", "").fails(429, "");
    assert!(is_in(&broker, &login));
    assert!(broker.log().contains("wrong admin password") && !broker.log().contains("a guess"));
}

#[test]
fn another_origin_changes_nothing() {
    let broker = start("");
    let login = cookie(&broker, PASSWORD);
    let publish = |headers: &str| {
        broker.request("POST /api/v1/publish?topic=t", &format!("{login}{headers}\r\n"), b"x")
    };
    let other_port = format!("Origin: http://{}:1", broker.setup.http.ip());
    for headers in
        ["Origin: https://example.com", "Origin: null", &other_port, "Sec-Fetch-Site: same-site"]
    {
        publish(headers).fails(403, "Origin");
    }
    broker.request("POST /api/v1/login", "Origin: null\r\n", b"{}").fails(403, "Origin");
    assert_eq!(broker.get("status")["totals"]["published"], 0);
    publish(&format!("Origin: http://{}", broker.setup.http)).ok();
    publish("Origin: https://proxy.example.com\r\nSec-Fetch-Site: same-origin").ok();
}

#[tokio::test]
async fn the_consoles_socket_needs_no_account_and_ends_with_its_login() {
    let broker = start(ACCOUNT);
    let login = cookie(&broker, PASSWORD);
    assert_eq!(socket(&broker, "").await.err(), Some(401));
    assert_eq!(socket(&broker, &format!("{login}Origin: http://localhost")).await.err(), Some(403));

    let own = format!("{login}Origin: http://{}", broker.setup.http);
    let mut socket = socket(&broker, &own).await.unwrap();
    let subscribe = json!({ "type": "subscribe", "number": 1, "filter": "#" });
    socket.send(Message::text(subscribe.to_string())).await.unwrap();
    assert_eq!(receive(&mut socket).await["type"], "welcome");
    assert_eq!(receive(&mut socket).await["type"], "done");
    broker.call("POST publish?topic=t", "21.5").ok();
    assert_eq!(receive(&mut socket).await["payload"], "21.5");
    broker.request("DELETE /api/v1/login", &login, b"").ok();
    assert_eq!(receive(&mut socket).await["code"], "dismissed");
}

#[test]
fn a_reset_says_that_it_has_no_effect_if_the_broker_was_given_its_password() {
    let setup = start("").stop();
    // The command cannot see the broker's environment, and so has other settings than the broker had.
    std::fs::write(setup.path("motemq.toml"), "").unwrap();
    reset(&setup).failure(&["no effect", "MOTEMQ_ADMIN_PASSWORD"]);
    let setup = setup.start().stop();
    reset(&setup).success();
}

#[test]
fn an_accounts_login_stays_ended_when_the_account_gets_its_secret_back() {
    let broker = start("");
    let path = broker.setup.path("data/accounts.toml");
    let credentials = basic("sensor", "a secret that is long enough");
    let set = |text: &str, status: u16| {
        std::fs::write(&path, text).unwrap();
        let is_so = || broker.request("GET /api/v1/me", &credentials, b"").status == status;
        motemq_test_support::harness::wait_until("the change", is_so);
    };
    set(ACCOUNT, 200);
    let body = json!({ "account": "sensor", "password": "a secret that is long enough" });
    let response = broker.request("POST /api/v1/login", "", body.to_string().as_bytes());
    let cookie =
        format!("Cookie: {}\r\n", response.header("set-cookie").split(';').next().unwrap());
    assert_eq!(broker.request("GET /api/v1/me", &cookie, b"").ok()["account"], "sensor");
    broker.request("GET /api/v1/status", &cookie, b"").fails(403, "");
    set("", 401);
    set(ACCOUNT, 200);
    broker.request("GET /api/v1/me", &cookie, b"").fails(401, "");
}
