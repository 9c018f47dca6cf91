//! What accounts may do, to topics and to each other.

use motemq::DropCause;
use motemq::internals::engine::{
    AccountLimits, ClientId, ClientSettings, Connect, Filter, Grant, Grants, Name, Publish, Qos,
    Topic, Will,
};
use motemq_wire::{Code, Receipt};

use crate::test_broker::*;

/// A broker whose publisher is anonymous, and may do everything.
struct AccountsBroker {
    broker: TestBroker,
    grants: Grants,
}

impl std::ops::Deref for AccountsBroker {
    type Target = TestBroker;

    fn deref(&self) -> &TestBroker {
        &self.broker
    }
}

impl std::ops::DerefMut for AccountsBroker {
    fn deref_mut(&mut self) -> &mut TestBroker {
        &mut self.broker
    }
}

impl AccountsBroker {
    fn new<const N: usize>(accounts: [(&str, Grant); N]) -> Self {
        let accounts = accounts.map(|(key, grant)| (key.into(), grant)).into();
        let mut broker =
            Self { broker: TestBroker::new(), grants: Grants { accounts, ..Grants::default() } };
        broker.apply();
        broker
    }

    fn change(&mut self, key: &str, grant: Option<Grant>) {
        self.grants.accounts.remove(key);
        self.grants.accounts.extend(grant.map(|grant| (key.into(), grant)));
        self.apply();
    }

    fn apply(&mut self) {
        self.broker.node.engine.set_grants(&self.grants, |_| false);
        self.settle();
    }

    /// Restarts from the journal alone, or after a clean stop from a snapshot.
    fn restart(&mut self, cleanly: bool) {
        self.wait(2 * SECOND);
        let wall = self.wall();
        if cleanly {
            self.restart_at(wall)
        } else {
            self.cut_power()
        }
        self.apply();
    }

    fn log_in(&mut self, key: &str) -> ClientId {
        self.connect(of(key, hello()))
    }

    fn send_as(&mut self, client: ClientId, message: Outgoing<'_>) -> Option<Answer> {
        let anonymous = std::mem::replace(&mut self.publisher, client);
        let answer = self.send(message);
        self.publisher = anonymous;
        answer
    }

    fn cancel_as(&mut self, client: ClientId, id: u64) -> Option<Answer> {
        self.node.engine.cancel(client, 1, id);
        self.answer(client)
    }

    fn delete_as(&mut self, client: ClientId, filter: &str, group: &str) -> Option<Answer> {
        self.node.engine.delete_group(client, 1, Filter::stored(filter), Name::stored(group));
        self.answer(client)
    }

    #[track_caller]
    fn rejected(&mut self, hello: Connect<'_>, code: Code) -> String {
        let refusal = self.node.engine.connect(hello).unwrap_err();
        assert_eq!(refusal.code, code, "{refusal}");
        refusal.into_reason()
    }
}

fn of<'a>(key: &str, hello: Connect<'a>) -> Connect<'a> {
    Connect { account: Some(Name::stored(key)), ..hello }
}

fn named(name: &str) -> Connect<'static> {
    Connect { name: Some(Name::client(name).unwrap()), ..hello() }
}

fn with_will<'a>(topic: &str, delay: u64, hello: Connect<'a>) -> Connect<'a> {
    let (topic, qos) = (Topic::stored(topic), Qos::AtLeastOnce);
    let will = Will { ttl: None, topic, qos, retain: false, options: &[], payload: b"gone", delay };
    Connect { will: Some(will), ..hello }
}

fn list(rules: &[&str]) -> Vec<String> {
    rules.iter().map(ToString::to_string).collect()
}

fn may(publish: &[&str], subscribe: &[&str]) -> Grant {
    Grant { publish: Some(list(publish)), subscribe: Some(list(subscribe)), ..Grant::default() }
}

fn within(limits: AccountLimits) -> Grant {
    Grant { limits, ..Grant::default() }
}

const DONE: Option<Answer> = Some(Answer::Done);

#[test]
fn every_kind_of_publish_needs_the_right() {
    let grant = Grant { deny_publish: list(&["s/+/config"]), ..may(&["s/{key}/#"], &[]) };
    let mut broker = AccountsBroker::new([("pump", grant)]);
    let (watcher, pump) = (broker.watcher("#"), broker.log_in("pump"));
    for topic in ["s/fan/t", "s/pump/config", "s/pumps", "s"] {
        let message = qos1(topic, "no");
        for message in [
            message,
            Outgoing { retain: true, ..message },
            Outgoing { due: broker.after(SECOND), ..message },
        ] {
            assert!(refused(broker.send_as(pump, message), Code::NOT_ALLOWED).contains(topic));
        }
        broker.rejected(of("pump", with_will(topic, 0, hello())), Code::NOT_ALLOWED);
    }
    confirmed(broker.send_as(pump, qos1("s/pump/t", "yes")));
    assert_eq!(broker.send_as(pump, qos0("s/fan/t", "no")), Some(Answer::Close(Code::NOT_ALLOWED)));
    broker.wait(MINUTE);
    assert_eq!((broker.texts(watcher), broker.status().retained), (list(&["yes"]), 0));
}

#[test]
fn a_filter_must_lie_within_a_rule() {
    let mut broker =
        AccountsBroker::new([("a", may(&[], &["s/+/t", "cmd/#"])), ("b", may(&[], &["#"]))]);
    let (a, b) = (broker.log_in("a"), broker.log_in("b"));
    for filter in ["s/1/t", "s/+/t", "cmd", "cmd/#", "cmd/+/x"] {
        assert_eq!(broker.subscribe(a, filter, None), DONE, "{filter}");
    }
    for filter in ["#", "s/#", "s/+/+", "+/1/t", "s/1/t/#", "cmdx"] {
        refused(broker.subscribe(a, filter, None), Code::NOT_ALLOWED);
        refused(broker.subscribe(a, filter, Some("g")), Code::NOT_ALLOWED);
    }
    refused(broker.subscribe(b, "$SYS/#", None), Code::NOT_ALLOWED);
    broker.node.engine.save(b, 1);
    refused(broker.answer(b), Code::NOT_ALLOWED);
}

#[test]
fn what_is_denied_is_kept_from_a_wider_filter() {
    let deny_subscribe = list(&["keys/#", "$SYS/broker/heap/#"]);
    let mut broker = AccountsBroker::new([("wall", Grant { deny_subscribe, ..Grant::default() })]);
    for (topic, text) in [("keys/door", "kept"), ("t", "old")] {
        broker.send(Outgoing { retain: true, ..qos1(topic, text) });
    }
    let wall = broker.connect(of("wall", persistent("screen")));
    refused(broker.subscribe(wall, "keys/door", None), Code::NOT_ALLOWED);
    // A group is refused, since its other members may be allowed topics that this account is not.
    refused(broker.subscribe(wall, "#", Some("g")), Code::NOT_ALLOWED);
    assert_eq!(broker.subscribe(wall, "#", None), DONE);
    broker.publish("keys/door", &["live"]);
    broker.publish("t", &["new"]);
    assert_eq!(broker.drain(wall), ["old", "new"]);

    broker.subscribe(wall, "$SYS/#", None);
    broker.wait(11 * SECOND);
    let reports = broker.take(wall);
    assert!(!reports.is_empty() && reports.iter().all(|got| !got.topic.contains("heap")));

    broker.restart(false);
    broker.publish("keys/door", &["stored"]);
    assert_eq!(broker.copies_on_disk("stored"), 0);
}

#[test]
fn a_client_name_widens_nothing() {
    let grant = may(&["d/{client}/#"], &["d/{client}/#", "{client}/#"]);
    let mut broker = AccountsBroker::new([("fleet", grant)]);
    for hello in ["#", "+", "7/x", "$SYS"].map(named).into_iter().chain([hello()]) {
        let client = broker.connect(of("fleet", hello));
        for filter in ["#", "d/#", "d/+/#", "+/#", "d/7/x/y", "$SYS/#", "d//x"] {
            refused(broker.subscribe(client, filter, None), Code::NOT_ALLOWED);
        }
        refused(broker.send_as(client, qos1("d/7/x/y", "")), Code::NOT_ALLOWED);
    }
    let seven = broker.connect(of("fleet", named("7")));
    assert_eq!(broker.subscribe(seven, "d/7/#", None), DONE);
    confirmed(broker.send_as(seven, qos1("d/7/x/y", "")));
}

#[test]
fn no_account_takes_over_anothers_session_or_acks_its_deliveries() {
    let mut broker = AccountsBroker::new([("a", Grant::default()), ("b", Grant::default())]);
    let watcher = broker.watcher("wills");
    let own = broker.connect(of("a", with_will("wills", 0, persistent("pump"))));
    broker.subscribe(own, "t", None);
    broker.publish("t", &["mine"]);
    let got = broker.one(own);

    for other in [of("b", persistent("pump")), persistent("pump")] {
        let other = broker.node.engine.connect_mqtt(other, true).unwrap();
        assert!(!other.session_present);
        broker.ack(other.id, &got);
        assert_eq!(broker.texts(other.id), NOTHING);
    }
    assert_eq!((broker.answers(own), broker.take(watcher).len()), (vec![], 0));

    broker.restart(false);
    let back = broker.connect(of("a", persistent("pump")));
    assert_eq!(broker.texts(back), ["mine"]);
}

#[test]
fn no_account_poisons_anothers_dedup_window() {
    let mut broker = AccountsBroker::new([("a", Grant::default()), ("b", Grant::default())]);
    let watcher = broker.watcher("t");
    let same = || Connect { settings: ClientSettings { epoch: 77, ..hello().settings }, ..hello() };
    let clients = [of("a", same()), of("b", same()), same()].map(|hello| broker.connect(hello));
    let receipt = Some(Receipt { number: 5, behind: 0 });
    for (client, text) in clients.into_iter().zip(["a", "b", "anonymous"]) {
        for _ in 0..2 {
            confirmed(broker.send_as(client, Outgoing { receipt, ..qos1("t", text) }));
        }
    }
    assert_eq!(broker.texts(watcher), ["a", "b", "anonymous"]);
}

#[test]
fn only_its_own_account_cancels_a_schedule() {
    for cleanly in [false, true] {
        let mut broker = AccountsBroker::new([("a", Grant::default()), ("b", Grant::default())]);
        let (a, message) =
            (broker.log_in("a"), Outgoing { due: broker.after(HOUR), ..qos1("t", "later") });
        let ids = [a, a, broker.publisher].map(|client| confirmed(broker.send_as(client, message)));
        broker.restart(cleanly);

        let (a, b) = (broker.log_in("a"), broker.log_in("b"));
        refused(broker.cancel_as(b, ids[0]), Code::NOT_FOUND);
        refused(broker.cancel(ids[0]), Code::NOT_FOUND);
        refused(broker.cancel_as(a, ids[2]), Code::NOT_FOUND);
        assert_eq!(broker.status().scheduled, 3);
        assert_eq!(broker.cancel_as(a, ids[0]), DONE);
        let operator = broker.log_in(&Name::operator());
        assert_eq!(broker.cancel_as(operator, ids[1]), DONE);
    }
}

#[cfg(feature = "folkmq")]
#[test]
fn only_its_own_account_withdraws_a_message() {
    use motemq_wire::options::{KEY, PutOption};

    for delay in [None, Some(SECOND)] {
        let mut broker = AccountsBroker::new([
            ("a", Grant::default()),
            ("b", Grant::default()),
            ("c", may(&[], &[])),
        ]);
        broker.idle_group("t", "g");
        let [a, b, c] = ["a", "b", "c"].map(|key| broker.log_in(key));
        let (topic, mut options) = (Topic::stored("t"), Vec::new());
        options.put_option(KEY, b"order-1");
        for (client, payload) in [(a, b"a"), (b, b"b")] {
            let due = delay.and_then(|delay| broker.after(delay));
            let (topic, options, retain) = (&topic, &options, false);
            let publish =
                Publish { topic, options, payload, retain, due, ttl: None, receipt: None };
            broker.node.engine.handle_publish(client, &publish);
        }
        for client in [b, c, broker.publisher] {
            broker.node.engine.withdraw(client, 1, topic.clone(), b"order-1");
        }
        refused(broker.answer(c), Code::NOT_ALLOWED);
        broker.wait(MINUTE);
        let worker = broker.worker("t", "g");
        assert_eq!(broker.drain(worker), ["a"]);
    }
}

#[test]
fn joining_and_deleting_a_group_need_their_rights() {
    for cleanly in [false, true] {
        let reader = may(&[], &["jobs"]);
        let only = |names| Grant { groups: Some(list(names)), ..reader.clone() };
        let mut broker = AccountsBroker::new([
            ("maker", reader.clone()),
            ("peer", reader.clone()),
            ("viewer", only(&[])),
            ("janitor", only(&["old"])),
            ("stranger", may(&[], &["other"])),
        ]);
        let maker = broker.log_in("maker");
        for group in ["work", "old"] {
            assert_eq!(broker.subscribe(maker, "jobs", Some(group)), DONE);
        }
        broker.restart(cleanly);
        for key in ["viewer", "janitor", "stranger"] {
            let client = broker.log_in(key);
            refused(broker.subscribe(client, "jobs", Some("work")), Code::NOT_ALLOWED);
            refused(broker.delete_as(client, "jobs", "work"), Code::NOT_ALLOWED);
        }
        let [maker, peer, janitor] = ["maker", "peer", "janitor"].map(|key| broker.log_in(key));
        assert_eq!(broker.subscribe(peer, "jobs", Some("work")), DONE);
        refused(broker.delete_as(peer, "jobs", "work"), Code::NOT_ALLOWED);
        assert_eq!(broker.delete_as(maker, "jobs", "work"), DONE);
        assert_eq!(broker.delete_as(janitor, "jobs", "old"), DONE);
    }
}

#[test]
fn losing_a_right_cuts_the_connection_and_gaining_one_does_not() {
    let mut broker = AccountsBroker::new([("a", may(&["x"], &["s/1"])), ("b", Grant::default())]);
    let (a, b) = (broker.log_in("a"), broker.log_in("b"));
    broker.change("a", Some(may(&["x", "y"], &["s/#"])));
    confirmed(broker.send_as(a, qos1("y", "")));

    let wide = may(&["x", "y"], &["s/#"]);
    for narrower in [
        may(&["x"], &["s/#"]),
        may(&["x", "y"], &["s/+"]),
        Grant { deny_subscribe: list(&["s/2"]), ..wide.clone() },
        Grant { groups: Some(list(&["g"])), ..wide.clone() },
    ] {
        broker.change("a", Some(wide.clone()));
        let a = broker.log_in("a");
        broker.change("a", Some(narrower));
        assert_eq!(broker.answer(a), Some(Answer::Close(Code::ACCESS_CHANGED)));
    }
    assert_eq!(broker.answer(b), None);
    broker.change("b", None);
    assert_eq!(broker.answer(b), Some(Answer::Close(Code::NOT_ALLOWED)));
    broker.rejected(of("b", hello()), Code::NOT_ALLOWED);
}

#[test]
fn a_session_neither_takes_nor_hands_out_what_it_may_no_longer_read() {
    let mut broker = AccountsBroker::new([("a", may(&[], &["x", "y"]))]);
    let client = broker.connect(of("a", persistent("pump")));
    broker.subscribe(client, "x", None);
    broker.subscribe(client, "y", None);
    broker.publish("x", &["unacked"]);
    broker.leave(client);
    broker.publish("x", &["before"]);
    broker.change("a", Some(may(&[], &["y"])));
    broker.restart(false);
    assert!(matches!(
        broker.send(qos1("x", "after")),
        Some(Answer::Confirm { matched: false, .. })
    ));
    broker.publish("y", &["allowed"]);
    let client = broker.connect(of("a", persistent("pump")));
    assert_eq!(broker.drain(client), ["allowed"]);
    assert_eq!(broker.dropped(), [(DropCause::NotAllowed, 2)]);
}

#[test]
fn a_resumed_session_does_not_rejoin_a_group_that_it_may_no_longer_use() {
    let mut broker = AccountsBroker::new([("a", may(&[], &["jobs"]))]);
    broker.idle_group("jobs", "g");
    let resume = |broker: &mut AccountsBroker| {
        broker.node.engine.connect_mqtt(of("a", persistent("w")), false).unwrap().id
    };
    let client = resume(&mut broker);
    assert_eq!(broker.subscribe(client, "jobs", Some("g")), DONE);
    broker.change("a", Some(may(&[], &[])));
    let client = resume(&mut broker);
    broker.publish("jobs", &["job"]);
    assert_eq!((broker.texts(client).len(), broker.queue("g").backlog), (0, 1));
}

#[test]
fn a_group_collects_while_any_account_that_used_it_may() {
    for cleanly in [false, true] {
        let mut broker = AccountsBroker::new([("a", Grant::default()), ("b", Grant::default())]);
        for key in ["a", "b"] {
            let client = broker.log_in(key);
            broker.subscribe(client, "jobs", Some("g"));
        }
        broker.change("a", None);
        broker.restart(cleanly);
        broker.publish("jobs", &["for b"]);
        broker.change("b", None);
        broker.publish("jobs", &["for nobody"]);
        broker.restart(cleanly);
        broker.publish("jobs", &["nor this"]);

        let worker = broker.worker("jobs", "g");
        broker.publish("jobs", &["again"]);
        assert_eq!(broker.drain(worker), ["for b", "again"]);
    }
}

#[test]
fn a_removed_account_publishes_nothing_more() {
    let mut broker =
        AccountsBroker::new([("a", may(&["{client}/#"], &[])), ("b", may(&["{client}/#"], &[]))]);
    let watcher = broker.watcher("#");
    for key in ["a", "b"] {
        let topic = &format!("{key}/t");
        let delayed = broker.connect(of(key, with_will(topic, MINUTE, named(key))));
        let due = broker.after(SECOND);
        confirmed(broker.send_as(delayed, Outgoing { due, ..qos1(topic, "scheduled") }));
        broker.drop_connection(delayed);
    }
    broker.connect(of("a", with_will("live/t", 0, named("live"))));
    broker.change("a", None);
    broker.wait(HOUR);
    let topics: Vec<_> = broker.take(watcher).into_iter().map(|got| got.topic).collect();
    assert!(!topics.is_empty() && topics.iter().all(|topic| topic == "b/t"), "{topics:?}");
    assert!(broker.dropped().contains(&(DropCause::NotAllowed, 3)));
}

#[test]
fn counts_are_limited_by_name_and_freed_again() {
    let limits = AccountLimits {
        connections: Some(2),
        subscriptions: Some(2),
        queues: Some(2),
        bytes: None,
    };
    let mut broker = AccountsBroker::new([("a", within(limits))]);
    let [_, second] = [persistent("one"), hello()].map(|hello| broker.connect(of("a", hello)));
    let why = broker.rejected(of("a", hello()), Code::OVERLOADED);
    assert!(why.contains("limit.connections_per_account") && why.contains("max_connections"));
    // A device reconnects before its old connection has timed out.
    let first = broker.connect(of("a", persistent("one")));

    assert_eq!(broker.subscribe(first, "x", None), DONE);
    assert_eq!(broker.subscribe(first, "x", Some("g")), DONE);
    assert_eq!(broker.subscribe(first, "x", None), DONE);
    let why = refused(broker.subscribe(first, "y", None), Code::OVERLOADED);
    assert!(why.contains("limit.subscriptions"));
    let why = refused(broker.subscribe(second, "x", Some("h")), Code::OVERLOADED);
    assert!(why.contains("limit.queues_per_account"));

    broker.restart(false);
    broker.rejected(of("a", persistent("two")), Code::OVERLOADED);
    assert_eq!(broker.delete_group("x", "g"), DONE);
    broker.connect(of("a", persistent("two")));
}

#[test]
fn stored_bytes_are_limited_whatever_holds_them() {
    for cleanly in [false, true] {
        let limits = AccountLimits { bytes: Some(300), ..AccountLimits::default() };
        let mut broker = AccountsBroker::new([("a", within(limits)), ("b", Grant::default())]);
        let (a, text) = (broker.log_in("a"), &sized(1, 100));
        broker.subscribe(a, "q", Some("g"));
        broker.unsubscribe(a, "q", Some("g"));
        let retained = |topic| Outgoing { retain: true, ..qos1(topic, text) };
        let scheduled = Outgoing { due: broker.after(DAY), ..qos1("s", text) };
        let ids = [retained("r"), scheduled].map(|message| confirmed(broker.send_as(a, message)));
        confirmed(broker.send(qos1("q", text)));
        broker.restart(cleanly);

        let (a, b) = (broker.log_in("a"), broker.log_in("b"));
        for message in [retained("n"), scheduled] {
            let why = refused(broker.send_as(a, message), Code::OVERLOADED);
            assert!(why.contains("limit.bytes_per_account"));
            confirmed(broker.send_as(b, message));
        }
        assert!(refused(broker.send(qos1("q", text)), Code::QUEUE_FULL).contains("max_bytes"));
        // Replacing a retained value uses no more of the limit.
        confirmed(broker.send_as(a, retained("r")));

        broker.cancel_as(a, ids[1]);
        confirmed(broker.send_as(a, Outgoing { text: "", ..retained("r") }));
        broker.subscribe(a, "q", Some("g"));
        assert_eq!(broker.drain(a).len(), 1);
        for topic in ["1", "2", "3"] {
            confirmed(broker.send_as(a, retained(topic)));
        }
        refused(broker.send_as(a, retained("4")), Code::OVERLOADED);
    }
}
