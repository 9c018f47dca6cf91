//! Accounts with a password hash. `logins` tries one in every protocol.

use std::io::{ErrorKind, Read};
use std::net::Shutdown;

use base64::prelude::{BASE64_STANDARD, Engine};
use motemq_client::Client;
use motemq_test_support::harness::*;

const PASSWORD: &str = "grüne Tür";

/// An account's table, with the hash that Mosquitto's own tool makes of `password`.
pub fn hashed_account(key: &str, password: &str, kind: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = server("mosquitto_passwd");
    command.args(["-H", kind, "-b"]).arg(file.path()).args(["user", password]);
    Process::spawn(command).wait().success();
    let line = std::fs::read_to_string(file.path()).unwrap();
    format!("[account.{key}]\npassword_hash = '{}'\n", line.trim().strip_prefix("user:").unwrap())
}

fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![first, parts.concat().len() as u8], parts.concat()].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&[0, text.len() as u8], text.as_bytes()].concat()
}

fn connect_packet(key: &str, password: &str) -> Vec<u8> {
    packet(0x10, &[&text("MQTT"), &[4, 0xC2, 0, 0], &text(""), &text(key), &text(password)])
}

fn log_in(broker: &Broker, key: &str, password: &str) -> Raw {
    let mut raw = Raw::connect(broker.setup.tcp);
    raw.write(&connect_packet(key, password));
    raw
}

fn connack_code(raw: &mut Raw) -> u8 {
    let mut connack = [0; 4];
    raw.socket.read_exact(&mut connack).unwrap();
    connack[3]
}

#[test]
fn both_of_mosquittos_hashes_admit_their_password_and_no_other() {
    let [old, new] = [("old", "sha512"), ("new", "sha512-pbkdf2")]
        .map(|(key, kind)| hashed_account(key, PASSWORD, kind));
    assert!(old.contains("'$6$") && new.contains("'$7$"));
    let broker = Broker::start(&(old + &new));
    // The second round meets the remembered password.
    for key in ["old", "new", "old", "new"] {
        for (password, code) in [("wrong", 5), ("", 5), (PASSWORD, 0)] {
            assert_eq!(connack_code(&mut log_in(&broker, key, password)), code, "{key} {password}");
        }
    }
    // An unknown key is checked against another account's hash, which must not let it in.
    assert_eq!(connack_code(&mut log_in(&broker, "nobody", PASSWORD)), 5);
}

#[test]
fn the_api_takes_a_hashed_login() {
    let broker = Broker::start(&hashed_account("pump", PASSWORD, "sha512-pbkdf2"));
    for (password, status) in [("wrong", "401"), (PASSWORD, "200")] {
        let login = BASE64_STANDARD.encode(format!("pump:{password}"));
        let mut raw = Raw::connect(broker.setup.http);
        let head = "POST /api/v1/publish?topic=t HTTP/1.1\r\nHost: pi\r\nConnection: close";
        raw.write(format!("{head}\r\nAuthorization: Basic {login}\r\n\r\n").as_bytes());
        assert_has(&std::io::read_to_string(raw.socket).unwrap(), &[&format!("HTTP/1.1 {status}")]);
    }
}

#[tokio::test]
async fn a_fleet_gets_in_with_all_that_it_sent_behind_its_hellos() {
    const DEVICES: usize = 300;
    let table = hashed_account("KEY", PASSWORD, "sha512-pbkdf2");
    let accounts = (0..DEVICES).map(|index| table.replace("KEY]", &format!("d{index}]")));
    let broker =
        Broker::start(&format!("access.anonymous = 'local'\n{}", String::from_iter(accounts)));
    let watcher = broker.client().await;
    let mut readings = soon(watcher.subscribe("readings")).await.unwrap();
    // Each sends its reading and hangs up, without waiting for an answer.
    let send = |index| {
        let (key, mut raw) = (format!("d{index}"), Raw::connect(broker.setup.tcp));
        let reading = packet(0x30, &[&text("readings"), key.as_bytes()]);
        let bytes = [connect_packet(&key, PASSWORD), reading].concat();
        let (start, rest) = bytes.split_at(index % bytes.len());
        [start, rest].into_iter().for_each(|piece| raw.write(piece));
        raw.socket.shutdown(Shutdown::Write).unwrap();
        raw
    };
    let _devices = Vec::from_iter((0..DEVICES).map(send));
    let mut heard = std::collections::BTreeSet::new();
    for _ in 0..DEVICES {
        assert!(heard.insert(next(&mut readings).await.text().to_string()));
    }
}

#[tokio::test]
async fn messages_flow_while_hashes_are_being_computed() {
    let slow = hashed_account("slow", PASSWORD, "sha512-pbkdf2").replace("$101$", "$1000000$");
    let broker = Broker::start(&format!("access.anonymous = 'local'\n{slow}"));
    // Together these take minutes, so on the broker's own thread they would outlast the test.
    let mut guesses = Vec::from_iter((0..300).map(|_| log_in(&broker, "slow", "guess")));
    let client = broker.client().await;
    let mut echoes = soon(client.subscribe("t")).await.unwrap();
    soon(client.publish("t", "through")).await.unwrap();
    assert_eq!(next(&mut echoes).await.text(), "through");
    let last = &mut guesses.last_mut().unwrap().socket;
    last.set_nonblocking(true).unwrap();
    assert_eq!(last.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_hash_cannot_key_noise_until_the_account_is_rotated() {
    let setup = Setup::new("");
    std::fs::create_dir(setup.path("data")).unwrap();
    let table = hashed_account("pump", "old", "sha512-pbkdf2") + "publish = ['pump/#']\n";
    std::fs::write(setup.path("data/accounts.toml"), table).unwrap();
    let broker = setup.start();
    let url = |scheme, secret| format!("{}?ak=pump&sk={secret}", broker.url(scheme));
    run(&["pub", &url("udp", "old"), "pump/t", "1"]).failure(&["Noise", "account rotate"]);
    let client = soon(Client::connect(&url("tcp", "old"))).await.unwrap();

    let mut rotate = motemq(&["account", "rotate", "pump", "--secret-stdin", "--data-dir"]);
    Process::spawn_with_input(rotate.arg(broker.setup.path("data")), b"new\r\n").wait().success();
    super::accounts::closed(&client).await;
    run(&["pub", &url("udp", "new"), "pump/t", "1"]).success();
    run(&["pub", &url("tcp", "old"), "pump/t", "1"]).failure(&["secret is wrong"]);
    run(&["pub", &url("tcp", "new"), "fan/t", "1"]).failure(&["may not publish"]);
}

#[test]
fn other_hashes_and_misplaced_ones_get_a_clear_message() {
    let check = |settings: &str| {
        let setup = Setup::new(settings);
        run(&["config", "check", "--config", setup.path("motemq.toml").to_str().unwrap()])
    };
    for (hash, why) in [
        ("$argon2id$v=19$m=19456,t=2,p=1$c2FsdA$aGFzaA", "Argon2"),
        ("$2y$10$abcdefghijklmnopqrstuv", "bcrypt"),
        ("$7$101$c2FsdA==$c2hvcnQ=", "cut short"),
        ("$7$0$c2FsdA==$c2hvcnQ=", "cut short"),
        ("hunter2", "not a hash"),
    ] {
        let ended = check(&format!("[account.a]\npassword_hash = '{hash}'"));
        assert!(!ended.stderr.contains(hash));
        ended.failure(&["line 2", why, "mosquitto_passwd"]);
    }
    let pasted = hashed_account("a", PASSWORD, "sha512-pbkdf2").replace("password_hash", "secret");
    assert_has(&check(&pasted).success(), &["looks like a password hash", "password_hash"]);
}
