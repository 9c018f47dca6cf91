//! Starts that go wrong, logins, and TLS.

use motemq_test_support::harness::*;

use crate::NodeExt;
use crate::nats::Nats;

fn fails(setup: &Setup, parts: &[&str]) {
    let mut process = Process::spawn(setup.command());
    process.wait().failure(parts);
    assert!(!process.stderr().contains("mistaken"));
}

#[test]
fn a_nats_without_jetstream_or_out_of_reach_is_an_error() {
    fails(&Nats::start_with(1, |_| String::new()).node(""), &["no JetStream", "--jetstream"]);
    fails(
        &Setup::new(&format!("cluster.urls = 'nats://{}'", free_address())),
        &["cannot connect to NATS", "cluster.urls"],
    );
    fails(&Setup::new("cluster.urls = 'nats://user:mistaken@a'"), &["line 1", "cluster.password"]);
    fails(&Nats::start(1, "").node("cluster.quota = '1000000GiB'"), &["cluster.quota"]);
}

#[test]
fn it_warns_of_replicas_that_can_lose_messages() {
    let log = |nats: Nats| nats.node("").start().log();
    let warning = "can lose confirmed messages";
    // Debian 12's NATS is old enough for the warning, but another system's may not be.
    let version = Process::spawn(server("nats-server").arg("--version")).wait().success();
    let numbers = Vec::from_iter(version.split(['v', '.', '-', '\n']).flat_map(str::parse::<u32>));
    assert_eq!(log(Nats::start(3, "")).contains(warning), numbers < vec![2, 10, 14], "{version}");
    assert!(!log(Nats::start(1, "")).contains(warning));
    assert!(!log(Nats::start_current(3)).contains(warning));
}

#[tokio::test]
async fn it_logs_in_over_tls() {
    let files = Setup::new("");
    files.make_ca("ca");
    files.make_certificate("node", "ca");
    let [ca, certificate, key] = ["ca.pem", "node.pem", "node.key"].map(|name| files.file(name));
    let tls = format!(
        "tls {{ cert_file: {certificate:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true, timeout: 20 }}"
    );
    let login = "authorization { user: mote, password: right }";
    // The certificate names this address.
    let address = std::net::TcpListener::bind(files.tcp).unwrap().local_addr().unwrap();
    let mut nats = Nats::start(1, &format!("listen: \"{address}\"\n{tls}\n{login}"));
    nats.addresses[0] = address;
    let trust = format!(
        "cluster.ca = {ca:?}\ncluster.certificate = {certificate:?}\ncluster.key = {key:?}"
    );
    let node = |password| {
        nats.node(&format!("{trust}\ncluster.user = 'mote'\ncluster.password = '{password}'"))
    };
    fails(&node("mistaken"), &["cannot connect to NATS", "cluster.password"]);
    fails(&nats.node(""), &["certificate", "cluster.ca"]);
    publish_all(&node("right").start().client().await, "t", &["stored"]).await;
}

#[tokio::test]
async fn a_broker_brings_its_groups_once_they_are_empty() {
    let nats = Nats::start(1, "");
    let alone = Broker::start("");
    create_group(&alone.client().await, "jobs", "g").await;
    publish_all(&alone.client().await, "jobs", &["old"]).await;
    let settings = std::fs::read_to_string(nats.node("").path("motemq.toml")).unwrap();
    let setup = alone.stop().configure(&settings);
    fails(&setup, &["group \"g\"", "drain or purge"]);
    let alone = setup.configure("").start();
    assert_eq!(drain(&alone.client().await, "jobs", "g").await, ["old"]);
    let _joined = alone.stop().configure(&settings).start();
    let other = nats.node("").start();
    eventually("the group", || !other.group("g").is_null()).await;
}

#[test]
fn the_example_script_starts_a_cluster_and_ends_it() {
    let host = free_address().ip().to_string();
    let mut command =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/cluster.sh"));
    let mut script =
        Process::spawn(command.arg(env!("CARGO_BIN_EXE_motemq")).env("CLUSTER_HOST", &host));
    wait_until("three nodes", || script.stdout().matches("  access ").count() == 3);
    let [one, three] = [1, 3].map(|node| format!("tcp://{host}:1861{node}"));
    run(&["sub", &one, "jobs", "--group", "g", "--count", "0"]).success();
    run(&["pub", &three, "jobs", "hello"]).success();
    assert_eq!(run(&["sub", &one, "jobs", "--group", "g", "--count", "1"]).success(), "hello\n");
    script.signal(Signal::TERM);
    script.wait().success();
}

#[tokio::test]
async fn it_logs_in_with_a_credentials_file() {
    use base64::prelude::*;
    use nkeys::KeyPair;
    use serde_json::{Value, json};

    let sign = |issuer: &KeyPair, subject: &KeyPair, nats: Value| {
        let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
        let claims =
            json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
        let text = part(json!({ "typ": "JWT", "alg": "ed25519-nkey" })) + "." + &part(claims);
        format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(text.as_bytes()).unwrap()))
    };
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "mem_storage": -1, "streams": -1, "consumer": -1 });
    let accounts = [(&system, json!({})), (&account, limits)].map(|(account, limits)| {
        let jwt =
            sign(&operator, account, json!({ "type": "account", "version": 2, "limits": limits }));
        format!("{}: {jwt:?}", account.public_key())
    });
    let nats = Nats::start(
        1,
        &format!(
            "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{\n{}\n}}",
            sign(&operator, &operator, json!({ "type": "operator", "version": 2 })),
            system.public_key(),
            accounts.join("\n")
        ),
    );
    let jwt = sign(
        &account,
        &user,
        json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }),
    );
    let setup = nats.node("cluster.credentials = 'user.creds'");
    let block =
        |name, text| format!("-----BEGIN {name}-----\r\n{text}\r\n------END {name}------\r\n\r\n");
    std::fs::write(setup.path("user.creds"), block("NATS USER JWT", &jwt)).unwrap();
    fails(&setup, &["cluster.credentials", "a JWT and a seed"]);
    let whole = block("NATS USER JWT", &jwt) + &block("USER NKEY SEED", &user.seed().unwrap());
    std::fs::write(setup.path("user.creds"), whole).unwrap();
    publish_all(&setup.start().client().await, "t", &["stored"]).await;
}
