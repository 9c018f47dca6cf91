//! Who gets in after an import, and what they may do.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use motemq_test_support::harness::*;

use super::*;
use crate::peer::*;

const ACL: &str = "\
# Before any user, for anonymous clients.\r
topic read public/#\r
\r
user admin\r
topic #\r
user hall light\r
topic  write  lights/hall light/#  \r
topic deny lights/hall light/fuse\r
topic read\r
user a/b\r
user odd\r
topic odd/{key}\r
topic odd/%u\r
topic odd/+/x\r
topic deny odd/*/x\r
user admin\r
topic $private/#\r
pattern write devices/%u/%c\r
pattern read inbox/%u/#\r
pattern read news\r
pattern deny inbox/+/%c\r
pattern deny public/%u\r
";
const USERS: [&str; 6] = ["admin", "hall light", "a/b", "odd", "c+", "unlisted"];
const TOPICS: &str = "public/x,public/odd,lights/hall light/1,lights/hall light/fuse,read,news,\
    odd/odd,odd/{key},odd/%u,odd/*/x,odd/y/x,devices/odd/id,devices/a/b/id,devices/odd/other,\
    devices/c+,inbox/odd/1,inbox/odd/id,inbox/a/b/1,inbox/unlisted/2,inbox/x/watcher,$private/x";

/// The topics of the messages that are ready for `peer`.
fn received(peer: &mut Peer) -> Vec<String> {
    peer.send(&[0xC0, 0]);
    let packets = std::iter::from_fn(|| peer.receive().filter(|(first, _)| *first != 0xD0));
    packets.map(|(_, body)| String::from_utf8(body[2..body.len() - 1].into()).unwrap()).collect()
}

/// Tries every topic as every user, and returns all that was allowed.
fn rights(broker: &Broker) -> BTreeSet<String> {
    let listen = |hello: Hello<'_>| {
        let mut peer = hello.connect(broker);
        ["#", "$private/#"].into_iter().for_each(|filter| assert_eq!(peer.subscribe(filter, 0), 0));
        peer
    };
    let send_all = |peer: &mut Peer| {
        let topics = TOPICS.split(',').filter(|topic| !topic.contains('+'));
        topics.for_each(|topic| peer.post(&message(topic, 0, "1")));
        received(peer);
    };
    let (mut admin, mut allowed) = (listen(as_user("admin", v3("watcher"))), BTreeSet::new());
    for user in USERS.map(Some).into_iter().chain([None]) {
        let mut peer = listen(user.map_or(v3("id"), |user| as_user(user, v3("id"))));
        let name = user.unwrap_or("anonymous");
        send_all(&mut peer);
        allowed.extend(received(&mut admin).iter().map(|it| format!("{name} writes {it}")));
        send_all(&mut admin);
        allowed.extend(received(&mut peer).iter().map(|it| format!("{name} reads {it}")));
        peer.leave(&[]);
    }
    allowed
}

#[test]
fn every_user_has_mosquittos_rights_or_is_told_of_the_difference() {
    let setup = site("allow_anonymous true\npassword_file passwords\nacl_file my acl");
    add_users(&setup, &USERS);
    write(&setup, "my acl", ACL);
    let report = import(&setup, &[]).success();
    let logins = [None, Some(("odd", "secret")), Some(("odd", "wrong")), Some(("who", "secret"))];
    let look = |broker: &Broker| (rights(broker), logins.map(|login| admits(broker, login)));
    let mosquitto = start_mosquitto(setup);
    let before = look(&mosquitto);
    let after = look(&start_imported(mosquitto.stop()));
    assert_eq!((before.1, after.1), ([true, true, false, false], before.1));
    assert!(before.0.len() > 50 && after.0.is_subset(&before.0), "{:?}", &after.0 - &before.0);
    let lost = ["reads", "writes"]
        .map(|verb| ["%u", "y/x", "{key}"].map(|topic| format!("odd {verb} odd/{topic}")));
    assert_eq!(Vec::from_iter(&before.0 - &after.0), lost.concat());
    assert_has(&report, &["line 12: a rule", "line 13: a rule", "denies all of \"odd/+/x\""]);
}

#[test]
fn a_placeholder_login_still_gets_into_an_open_broker() {
    let setup = site("allow_anonymous true");
    import(&setup, &[]).success();
    assert!(admits(&start_imported(setup), Some(("DVES_USER", "DVES_PASS"))));
}

#[test]
fn an_option_does_not_reach_a_listener_in_another_file() {
    let setup = site("include_dir more");
    let conf = fs::read_to_string(setup.path("old/mosquitto.conf")).unwrap();
    write(&setup, "mosquitto.conf", &format!("per_listener_settings true\n{conf}"));
    write(&setup, "more/open.conf", "allow_anonymous true");
    assert_has(&import(&setup, &[]).success(), &["(allow_anonymous): no listener is above"]);
    let mosquitto = start_mosquitto(setup);
    assert!(!admits(&mosquitto, None));
    assert!(!admits(&start_imported(mosquitto.stop()), None));
}

#[test]
fn a_password_that_cannot_be_checked_admits_nobody() {
    let setup = site("allow_anonymous true\npassword_file passwords");
    write(
        &setup,
        "passwords",
        "plain:secret\nnew:$argon2id$v=19$m=19456,t=2,p=1$c2FsdA$aGFzaA\nno colon",
    );
    let report = import(&setup, &[]).success();
    assert_has(
        &report,
        &["line 1: the password of \"plain\"", "Argon2", "line 3", "account rotate"],
    );
    assert!(!report.contains("c2FsdA"));
    let motemq = start_imported(setup);
    for login in [("plain", "secret"), ("plain", ""), ("new", "secret")] {
        assert!(!admits(&motemq, Some(login)), "{login:?}");
    }
}

#[test]
fn what_cannot_be_expressed_never_widens_access() {
    let open = "listener 1\nallow_anonymous true";
    let each = "per_listener_settings true\nlistener 1\npassword_file passwords";
    let tls = "listener 2\ncertfile c\nkeyfile k\ncafile ca\nrequire_certificate true";
    let only_first = "listen = [\"tcp://:1\"]";
    let loopback = |port: u16| match std::net::TcpListener::bind("[::1]:0") {
        Ok(_) => format!("listen = [\"tcp://127.0.0.1:{port}\",\"tcp://[::1]:{port}\"]"),
        Err(_) => format!("listen = [\"tcp://127.0.0.1:{port}\"]"),
    };
    for (conf, setting, told) in [
        ("persistence false".into(), &*loopback(1883), "only this machine"),
        ("listener 1 localhost".into(), &loopback(1), "tcp://127.0.0.1:1"),
        ("port 1\nbind_address ::1".into(), "listen = [\"tcp://[::1]:1\"]", "tcp://[::1]:1"),
        ("listener 1".into(), "anonymous = \"nobody\"", "Nobody can connect yet"),
        (open.into(), "http = \"127.0.0.1:8602\"", "anonymous access, for everyone"),
        (format!("{open}\nplugin dynsec.so"), "anonymous = \"nobody\"", "nobody has any rights"),
        (format!("{open}\nclientid_prefixes x"), "anonymous = \"nobody\"", "proves nothing"),
        (format!("{open}\nacl_file empty"), "publish = []\nsubscribe = []", "0 ACL rules"),
        (format!("{open}\nlistener 2\nmount_point a/"), only_first, "no mount_point"),
        (format!("{open}\nlistener 2\nbind_interface lo"), only_first, "no bind_interface"),
        (format!("{open}\nlistener 2\npsk_hint h"), only_first, "pre-shared"),
        (format!("{open}\nlistener 2 ::"), only_first, "IPv4 too"),
        ("listener 1 0.0.0.0\nlistener 1 ::".into(), only_first, "tcp://:1"),
        (format!("{open}\nlistener 0 /run/socket"), only_first, "Unix"),
        (format!("{open}\n{tls}\ncrlfile crl"), only_first, "revoked"),
        (format!("{open}\n{tls}\nuse_subject_as_username true"), only_first, "common name"),
        (format!("{each}\nlistener 2\npassword_file empty"), only_first, "one set of accounts"),
        (format!("{each}\nlistener 2"), only_first, "one set of accounts"),
        (
            format!("{each}\nlistener 2\nallow_anonymous true\nacl_file empty"),
            only_first,
            "one set",
        ),
        (format!("{each}\nlistener 2 ::1\nallow_anonymous true"), "\"nobody\"", "local_networks"),
        (format!("allow_anonymous true\n{tls}"), "http = \"off\"", "will not start until"),
    ] {
        let setup = site("");
        for (name, text) in [("mosquitto.conf", &*conf), ("passwords", ""), ("empty", "")] {
            write(&setup, name, text);
        }
        assert_has(&import(&setup, &[]).success(), &[told]);
        assert_has(&fs::read_to_string(setup.path("motemq.toml")).unwrap(), &[setting]);
    }
}

#[test]
fn a_listener_that_wanted_a_certificate_still_does() {
    for (logs_in, expected) in
        [(true, [false, true, true, false]), (false, [false, false, true, false])]
    {
        let setup = site(&format!(
            "cafile ../ca.pem\ncertfile ../server.pem\nkeyfile ../server.key\n\
             require_certificate true\nuse_identity_as_username {logs_in}\n\
             password_file passwords\nacl_file acl"
        ));
        setup.make_ca("ca");
        ["server", "pump"].into_iter().for_each(|name| setup.make_certificate(name, "ca"));
        add_users(&setup, &["pump"]);
        write(&setup, "acl", "user pump\ntopic t");
        import(&setup, &[]).success();
        let look = |broker: &Broker| {
            let (certificate, password) = ("--cert pump.pem --key pump.key", "-u pump -P secret");
            ["", certificate, &format!("{certificate} {password}"), password].map(|login| {
                let (mut command, address) = (Command::new("mosquitto_pub"), broker.setup.tcp);
                let (host, port) = (address.ip(), address.port());
                let args = format!("-h {host} -p {port} --cafile ca.pem -q 1 -t t -m 1 {login}");
                command.args(args.split_whitespace()).current_dir(broker.setup.path(""));
                Process::spawn(command).wait().code == Some(0)
            })
        };
        let mosquitto = start_mosquitto(setup);
        assert_eq!(look(&mosquitto), expected);
        assert_eq!(look(&start_imported(mosquitto.stop())), expected);
    }
}
