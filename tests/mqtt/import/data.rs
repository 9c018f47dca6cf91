//! What is in `mosquitto.db`.

use std::collections::BTreeSet;
use std::fs;

use motemq::import::Mosquitto;
use motemq_test_support::harness::*;

use super::*;
use crate::peer::*;

const PERSISTENT: &str = "allow_anonymous true\npersistence true\nmax_queued_messages 0";
/// A content type and a user property.
const PROPERTIES: &[u8] = b"\x03\0\x04text\x26\0\x01k\0\x01v";
const RETAIN_AS_PUBLISHED: u8 = 8;

fn old(name: &str) -> Hello<'_> {
    Hello { resume: true, ..v3(name) }
}

/// What a client is sent for its stored session, without the packet ids.
fn backlog(broker: &Broker, hello: Hello<'_>, count: usize) -> Vec<Message> {
    let mut peer = hello.connect(broker);
    assert!(peer.session_present(), "{}", hello.name);
    let messages = (0..count).map(|_| peer.message());
    let messages =
        Vec::from_iter(messages.map(|it| Message { id: 0, flags: it.flags & !DUP, ..it }));
    peer.assert_quiet();
    messages
}

fn retained(broker: &Broker, hello: Hello<'_>, count: usize) -> BTreeSet<String> {
    let mut peer = hello.connect(broker);
    peer.subscribe("#", 1);
    let values =
        BTreeSet::from_iter((0..count).map(|_| format!("{:?}", Message { id: 0, ..peer.take() })));
    peer.assert_quiet();
    values
}

#[test]
fn clients_find_what_mosquitto_itself_would_have_given_them() {
    let setup = site(&format!("{PERSISTENT}\npassword_file passwords"));
    add_users(&setup, &["hall light", "pump"]);
    let mosquitto = start_mosquitto(setup);
    let (light, pump, guest) =
        (as_user("hall light", old("l")), as_user("pump", kept("p")), old("g"));
    let mut source = v5("source").connect(&mosquitto);
    source.publish(&message("state/door", 1, "shut").flagged(RETAIN).with(PROPERTIES));
    source.publish(&message("state/cleared", 1, "stale").flagged(RETAIN));
    source.publish(&message("/odd name/é", 0, "1").flagged(RETAIN));
    let subscribe = |hello: Hello<'_>, properties: &[u8], filters: &[(&str, u8)]| {
        let mut peer = hello.connect(&mosquitto);
        peer.ask_to_subscribe(properties, filters);
        while peer.receive().unwrap().0 != 0x90 {}
        peer.drop_connection();
    };
    subscribe(light, &[], &[("commands/#", 2)]);
    subscribe(pump, &[0x0B, 9], &[("commands/+", 1 | RETAIN_AS_PUBLISHED)]);
    subscribe(guest, &[], &[("commands/b", 1)]);
    source.publish(&message("commands/a", 2, "first").with(PROPERTIES));
    source.publish(&message("commands/b", 1, "second").flagged(RETAIN));
    // These values are older than the guest's backlog, and join it at its end, unacked.
    subscribe(guest, &[], &[("state/cleared", 1), ("state/door", 1)]);
    source.publish(&message("commands/b", 1, "third"));
    source.publish(&message("state/cleared", 1, "").flagged(RETAIN));
    source.publish(&message("commands/c", 0, "not for those who are away"));
    let setup = mosquitto.stop();

    let database = fs::read(setup.path("old/mosquitto.db")).unwrap();
    let report = import(&setup, &[]).success();
    assert_has(&report, &["3 retained values, 3 sessions, 5 subscriptions and 11 queued messages"]);
    assert_eq!(fs::read(setup.path("old/mosquitto.db")).unwrap(), database);
    let look = |broker: &Broker| {
        let backlogs = [(light, 3), (pump, 3), (guest, 5)].map(|it| backlog(broker, it.0, it.1));
        (backlogs, retained(broker, v5("new"), 3))
    };
    let mosquitto = start_mosquitto(setup);
    let expected = look(&mosquitto);
    let motemq = start_imported(mosquitto.stop());
    assert_eq!(look(&motemq), expected);

    // The subscriptions work, and the data outlasts a crash.
    let mut source = v5("source").connect(&motemq);
    source.publish(&message("commands/d", 0, "still not"));
    source.publish(&message("commands/d", 1, "new"));
    let motemq = start_imported(motemq.end(Signal::KILL));
    assert_eq!(backlog(&motemq, pump, 4)[3].payload, "new");
    assert_has(&motemq.stop().data(&["check"]).success(), &["no damage"]);
}

#[test]
fn qos_2_handshakes_go_on_where_they_stopped() {
    let mosquitto = start_mosquitto(site(PERSISTENT));
    let (mut reader, mut writer) = (old("r").connect(&mosquitto), old("w").connect(&mosquitto));
    reader.subscribe("t", 2);
    writer.publish(&message("t", 2, "released"));
    let released = reader.message();
    reader.ack(PUBREC, released.id);
    reader.expect_ack(PUBREL, released.id);
    writer.publish(&message("t", 2, "unanswered"));
    let unanswered = reader.message();
    let unreleased = Message { id: 77, ..message("t", 2, "unreleased") };
    writer.post(&unreleased);
    writer.expect_ack(PUBREC, 77);
    [reader, writer].into_iter().for_each(Peer::drop_connection);
    let setup = mosquitto.stop();
    import(&setup, &[]).success();

    let motemq = start_imported(setup);
    let mut writer = old("w").connect(&motemq);
    writer.publish(&unreleased.flagged(DUP));
    let mut reader = old("r").connect(&motemq);
    let sent =
        [(); 3].map(|()| reader.receive().map(|(first, body)| packet(first, &[&body])).unwrap());
    assert!(sent.contains(&packet(PUBREL, &[&released.id.to_be_bytes()])));
    let messages = Vec::from_iter(sent.into_iter().filter(|it| it[0] != PUBREL));
    assert_eq!(messages[0], reader.encode(&unanswered.flagged(DUP)));
    assert!(messages[1].ends_with(b"unreleased"));
    reader.assert_quiet();
}

#[test]
fn a_bridge_becomes_uplinks_that_send_its_backlog() {
    let upstream =
        Broker::start("[account.site]\nsecret = 'two words'\n[account.cloud]\nsecret = 'secret'");
    let cloud = as_user("cloud", kept("cloud"));
    cloud.connect(&upstream).subscribe("#", 1);
    let upstream = upstream.stop();
    let setup = site(&format!(
        "{PERSISTENT}\nconnection the/cloud\naddress {}\nremote_username site\nnotification_topic site/7/up\n\
         remote_password two words\ntopic # out 1 sensors/ site/7/ # all of them\n\
         topic alarm out 1\ntopic orders/# in 0 \"\" site/8/\ntopic \"\" out 1 a b",
        upstream.tcp
    ));
    let mosquitto = start_mosquitto(setup);
    let mut source = v3("source").connect(&mosquitto);
    for topic in ["sensors/door", "private", "alarm"] {
        source.publish(&message(topic, 1, "waited"));
    }
    let setup = mosquitto.stop();
    let report = import(&setup, &[]).success();
    assert_has(
        &report,
        &["as uplink the-cloud, the-cloud-2, the-cloud-3", "2 queued", "whole levels"],
    );
    assert_has(&report, &["line 13 (topic): its QoS 0", "$SYS/broker/connection/the-cloud/state"]);
    assert!(!report.contains("two words"));

    let upstream = upstream.start();
    let motemq = start_imported(setup);
    let mut cloud = cloud.connect(&upstream);
    let sent =
        std::iter::repeat_with(|| cloud.take()).take(3).map(|it| it.topic + " " + &it.payload);
    assert_eq!(
        BTreeSet::from_iter(sent),
        ["alarm waited", "site/7/door waited", "site/7/up 1"].map(String::from).into()
    );
    let mut device = v3("device").connect(&motemq);
    device.subscribe("orders/#", 1);
    cloud.post(&message("site/8/orders/open", 1, "now").flagged(RETAIN));
    assert_eq!(device.take().topic, "orders/open");
}

/// A site with `count` retained values, each of which is also queued for the client `away`.
fn filled_site(count: usize, payload_len: usize) -> Setup {
    let mosquitto = start_mosquitto(site(PERSISTENT));
    let mut away = old("away").connect(&mosquitto);
    away.subscribe("#", 1);
    away.leave(&[]);
    let mut source = v3("source").connect(&mosquitto);
    for number in 0..count {
        source.publish(
            &message(
                &format!("t/{number}"),
                1,
                &format!("{number:2}{}", " ".repeat(payload_len - 2)),
            )
            .flagged(RETAIN),
        );
    }
    mosquitto.stop()
}

#[test]
fn the_limits_grow_to_hold_what_is_imported() {
    let setup = filled_site(40, 300_000);
    let conf = fs::read_to_string(setup.path("old/mosquitto.conf")).unwrap();
    write(&setup, "mosquitto.conf", &(conf + "memory_limit 2000000\nmax_queued_bytes 1000"));
    assert_has(&import(&setup, &[]).success(), &["(memory_limit): the data", "queue.quota"]);
    assert!(setup.files(".journal").len() > 2);
    let motemq = start_imported(setup);
    let mut source = v5("source").connect(&motemq);
    assert_eq!(source.publish(&message("t/new", 1, "40").flagged(RETAIN)), 0);
    let mut away = old("away").connect(&motemq);
    (0..=40).for_each(|number| assert_eq!(away.take().payload.trim(), number.to_string()));
}

#[test]
fn a_damaged_database_gives_what_is_whole_and_counts_the_rest() {
    let setup = filled_site(20, 100);
    let path = setup.path("old/mosquitto.db");
    let mut bytes = fs::read(&path).unwrap();
    // This takes the end of one message's payload, and the start of the next message.
    let topic = bytes.windows(4).position(|it| it == b"t/10").unwrap();
    bytes[topic + 90..topic + 120].fill(0);
    fs::write(&path, bytes).unwrap();
    let report = import(&setup, &[]).success();
    assert_has(
        &report,
        &["18 retained values, 1 session, 1 subscription and 18 queued", "in 1 place"],
    );
    assert_has(&report, &["2 queued messages: damage", "2 retained values: damage"]);
    let motemq = start_imported(setup);
    for message in backlog(&motemq, old("away"), 18) {
        assert_eq!(message.topic, format!("t/{}", message.payload.trim()));
    }
}

#[test]
fn no_cut_and_no_changed_byte_stops_an_import() {
    let setup = filled_site(4, 8);
    let (path, conf) = (setup.path("old/mosquitto.db"), setup.path("old/mosquitto.conf"));
    let whole = fs::read(&path).unwrap();
    let import = Mosquitto::new(conf, setup.path("motemq.toml"), setup.path("data")).dry_run(true);
    let retained_in = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let report = import.run(|_| {}).unwrap();
        let line = report.carried.iter().find(|line| line.contains(" retained value")).unwrap();
        line.split(' ').next().unwrap().parse::<usize>().unwrap()
    };
    let sessions_start = whole.windows(4).position(|it| it == b"away").unwrap();
    let mut unnoticed = 0;
    for at in 0..whole.len() {
        // Once the messages are whole, a cut loses no retained value. The exception is a cut between
        // two chunks once all are queued: before the subscription, or before one of the four values.
        unnoticed += usize::from(retained_in(&whole[..at]) != 4 && at >= sessions_start);
        let mut changed = whole.clone();
        changed[at] ^= 0xFF;
        assert!(retained_in(&changed) >= 2, "{at}");
    }
    assert_eq!(unnoticed, 5);
}

#[test]
fn files_of_a_newer_mosquitto_are_read() {
    let setup = site("persistence true\npassword_file passwords");
    for name in ["mosquitto.db", "passwords"] {
        let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/mosquitto-2.0.20/");
        fs::copy(format!("{stored}{name}"), setup.path("old").join(name)).unwrap();
    }
    assert_has(&import(&setup, &[]).success(), &["1 retained value, 1 session"]);
    let (motemq, login) = (start_imported(setup), Some(("pump", "two words")));
    let queued = backlog(&motemq, Hello { login, ..old("away") }, 2);
    assert_eq!(Vec::from_iter(queued.iter().map(|it| &*it.payload)), ["first", "second"]);
    assert!(!admits(&motemq, Some(("pump", "two"))));
}
