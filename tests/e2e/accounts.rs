//! Where accounts come from, how they change under a running broker, and the limits on peers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use motemq_client::{Client, Code, Status};
use motemq_test_support::harness::*;

const SECRET: &str = "Kq3vT9xLm2Rw7ZpB4nYc";

fn account(setup: &Setup, args: &[&str]) -> Exited {
    run(&[&["account"], args, &["--data-dir", setup.path("data").to_str().unwrap()]].concat())
}

fn publish_as(broker: &Broker, login: &str, topic: &str) -> Exited {
    run(&["pub", &format!("{}?{login}", broker.url("tcp")), topic, "hello"])
}

pub async fn closed(client: &Client) -> motemq_client::Error {
    let mut status = client.status();
    let closed = soon(status.wait_for(|status| matches!(status, Status::Closed(_)))).await;
    let Status::Closed(error) = closed.unwrap().clone() else { unreachable!() };
    error
}

#[tokio::test]
async fn the_command_adds_and_removes_accounts_under_a_running_broker() {
    let broker = Broker::start("");
    let anonymous = broker.client().await;
    let url = account(&broker.setup, &["add", "pump", "--publish", "s/{key}/#"]).success();
    let login = url.trim().split_once('?').unwrap().1;
    assert_has(&closed(&anonymous).await.to_string(), &["needs an account"]);
    publish_as(&broker, login, "s/pump/t").success();
    publish_as(&broker, login, "s/fan/t").failure(&["may not publish"]);

    let secret = login.split_once("sk=").unwrap().1;
    let list = account(&broker.setup, &["list"]).success();
    assert!(list.contains("s/{key}/#") && !list.contains(secret), "{list}");
    let mode = broker.setup.path("data/accounts.toml").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
    account(&broker.setup, &["add", "pump"]).failure(&["exists already"]);
    account(&broker.setup, &["add", "fan", "--publish", "s/*"]).failure(&["wildcards are +"]);

    let over_udp = soon(Client::connect(&format!("{}?{login}", broker.url("udp")))).await.unwrap();
    account(&broker.setup, &["remove", "pump"]).success();
    assert_eq!(closed(&over_udp).await.code(), Some(Code::NOT_ALLOWED));
    account(&broker.setup, &["remove", "pump"]).failure(&["no account"]);
    assert!(!broker.log().contains(secret));
    // Removing the last account does not let anonymous clients in, not even after a restart.
    publish_as(&broker.stop().start(), "", "t").failure(&["needs an account"]);
}

#[tokio::test]
async fn the_config_file_is_followed_and_a_mistake_in_it_changes_nothing() {
    let settings = |rule| format!("[account.a]\nsecret = '{SECRET}'\nsubscribe = ['{rule}']");
    let mut broker = Broker::start(&settings("#"));
    let url = format!("{}?ak=a&sk={SECRET}", broker.url("tcp"));
    let client = soon(Client::connect(&url)).await.unwrap();
    let mut watch = soon(client.subscribe("keys/#")).await.unwrap();
    fs::write(broker.setup.path("motemq.toml"), "[account.a]\nsecret = ").unwrap();
    broker.process.wait_for_stderr("line 2");
    let _still_allowed = soon(client.subscribe("keys/door")).await.unwrap();
    fs::write(broker.setup.path("motemq.toml"), settings("s/#")).unwrap();
    assert_eq!(soon(watch.recv()).await.unwrap_err().code(), Some(Code::NOT_ALLOWED));
}

#[test]
fn secrets_can_come_from_the_environment_and_a_weak_one_is_warned_of() {
    let setup = Setup::new("");
    let mut command = setup.command();
    command.env("folkmq.access.old-app", "hunter2").env("MOTEMQ_ACCOUNT_pump", SECRET);
    let mut broker = setup.start_with(command);
    assert_has(&broker.process.stdout(), &["2 accounts; nobody without one"]);
    broker.process.wait_for_stderr("\"old-app\" is guessable");
    publish_as(&broker, "ak=old-app&sk=hunter2", "t").success();
    let mut command = motemq(&["pub", &format!("{}?ak=pump", broker.url("udp")), "t", "hello"]);
    Process::spawn(command.env("MOTEMQ_SECRET", SECRET)).wait().success();
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn unreadable_accounts_stop_the_start() {
    let setup = Setup::new("");
    account(&setup, &["add", "pump"]).success();
    fs::write(setup.path("data/accounts.toml"), "[account.pump]\nsecrte = 'x'").unwrap();
    Process::spawn(setup.command())
        .wait()
        .failure(&["accounts.toml, line 2", "did you mean secret"]);
}

#[test]
fn a_backup_keeps_the_accounts() {
    let setup = Broker::start("").stop();
    let url = account(&setup, &["add", "pump"]).success();
    let restored = Setup::new("");
    setup.data(&["backup", restored.path("data").to_str().unwrap()]).success();
    let broker = restored.start();
    publish_as(&broker, "", "t").failure(&["needs an account"]);
    publish_as(&broker, url.trim().split_once('?').unwrap().1, "t").success();
}

#[test]
fn each_limit_on_peers_refuses_by_its_name_and_frees_up_again() {
    for (limit, greeted) in
        [("connections", true), ("connections_per_address", true), ("handshakes", false)]
    {
        let broker = Broker::start(&format!("limit.{limit} = 2"));
        let open =
            |()| if greeted { Raw::hello(&broker, HELLO) } else { Raw::connect(broker.setup.tcp) };
        let held = [(); 2].map(open);
        for transport in ["tcp", "ws", "udp"] {
            run(&["pub", &broker.url(transport), "t", "hello"])
                .failure(&[&format!("limit.{limit} (2)")]);
        }
        drop(held);
        wait_until("room", || publish_as(&broker, "", "t").code == Some(0));
    }
}

#[test]
fn guesses_are_limited_and_a_repeated_mistake_is_no_guess() {
    let broker = Broker::start("limit.failed_logins = 3\naccount.a.secret = 'weak'");
    for _ in 0..5 {
        publish_as(&broker, "ak=a&sk=old", "t").failure(&["the secret is wrong"]);
    }
    publish_as(&broker, "ak=a&sk=weak", "t").success();
    let guess = |n| publish_as(&broker, &format!("ak=a&sk={n}"), "t").stderr;
    assert!((0..8).any(|n| guess(n).contains("limit.failed_logins")));
}
