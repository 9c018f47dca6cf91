//! What accounts may do, to topics and to each other.

use motemq::DropCause;
use motemq::internals::engine::{
    Allowance, ClientId, Connect, Filter, Grant, Grants, Name, Publish, Qos, Resume, Terms, Topic,
    Will,
};
use motemq_wire::{Code, Receipt};

use crate::test_broker::*;

/// A broker whose publisher is anonymous, and may do everything.
struct Site {
    broker: TestBroker,
    grants: Grants,
}

impl std::ops::Deref for Site {
    type Target = TestBroker;

    fn deref(&self) -> &TestBroker {
        &self.broker
    }
}

impl std::ops::DerefMut for Site {
    fn deref_mut(&mut self) -> &mut TestBroker {
        &mut self.broker
    }
}

impl Site {
    fn new<const N: usize>(accounts: [(&str, Grant); N]) -> Self {
        let accounts = accounts.map(|(key, grant)| (key.into(), grant)).into();
        let mut site =
            Self { broker: TestBroker::new(), grants: Grants { accounts, ..Grants::default() } };
        site.apply();
        site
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

    /// From the journal alone, or after a clean stop from a snapshot.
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
    fn turned_away(&mut self, hello: Connect<'_>, code: Code) -> String {
        let refusal = self.node.engine.connect(hello).unwrap_err();
        assert_eq!(refusal.code, code, "{refusal}");
        refusal.reason
    }
}

fn of<'a>(key: &str, hello: Connect<'a>) -> Connect<'a> {
    Connect { account: Some(Name::stored(key)), ..hello }
}

fn named(name: &str) -> Connect<'static> {
    Connect { name: Some(Name::client(name).unwrap()), ..hello() }
}

fn leaving<'a>(topic: &str, delay: u64, hello: Connect<'a>) -> Connect<'a> {
    let (topic, qos) = (Topic::stored(topic), Qos::AtLeastOnce);
    let will = Will { topic, qos, retain: false, options: &[], payload: b"gone", delay };
    Connect { will: Some(will), ..hello }
}

fn list(rules: &[&str]) -> Vec<String> {
    rules.iter().map(ToString::to_string).collect()
}

fn may(publish: &[&str], subscribe: &[&str]) -> Grant {
    Grant { publish: Some(list(publish)), subscribe: Some(list(subscribe)), ..Grant::default() }
}

fn within(allowance: Allowance) -> Grant {
    Grant { allowance, ..Grant::default() }
}

const DONE: Option<Answer> = Some(Answer::Done);

#[test]
fn every_kind_of_publish_needs_the_right() {
    let grant = Grant { deny_publish: list(&["s/+/config"]), ..may(&["s/{key}/#"], &[]) };
    let mut site = Site::new([("pump", grant)]);
    let (watcher, pump) = (site.watcher("#"), site.log_in("pump"));
    for topic in ["s/fan/t", "s/pump/config", "s/pumps", "s"] {
        let message = qos1(topic, "no");
        for message in [
            message,
            Outgoing { retain: true, ..message },
            Outgoing { due: site.after(SECOND), ..message },
        ] {
            assert!(refused(site.send_as(pump, message), Code::NOT_ALLOWED).contains(topic));
        }
        site.turned_away(of("pump", leaving(topic, 0, hello())), Code::NOT_ALLOWED);
    }
    confirmed(site.send_as(pump, qos1("s/pump/t", "yes")));
    assert_eq!(site.send_as(pump, qos0("s/fan/t", "no")), Some(Answer::Close(Code::NOT_ALLOWED)));
    site.wait(MINUTE);
    assert_eq!((site.texts(watcher), site.status().retained), (list(&["yes"]), 0));
}

#[test]
fn a_filter_must_lie_within_a_rule() {
    let mut site = Site::new([("a", may(&[], &["s/+/t", "cmd/#"])), ("b", may(&[], &["#"]))]);
    let (a, b) = (site.log_in("a"), site.log_in("b"));
    for filter in ["s/1/t", "s/+/t", "cmd", "cmd/#", "cmd/+/x"] {
        assert_eq!(site.subscribe(a, filter, None), DONE, "{filter}");
    }
    for filter in ["#", "s/#", "s/+/+", "+/1/t", "s/1/t/#", "cmdx"] {
        refused(site.subscribe(a, filter, None), Code::NOT_ALLOWED);
        refused(site.subscribe(a, filter, Some("g")), Code::NOT_ALLOWED);
    }
    refused(site.subscribe(b, "$SYS/#", None), Code::NOT_ALLOWED);
    site.node.engine.save(b, 1);
    refused(site.answer(b), Code::NOT_ALLOWED);
}

#[test]
fn what_is_denied_is_kept_from_a_wider_filter() {
    let deny_subscribe = list(&["keys/#", "$SYS/broker/heap/#"]);
    let mut site = Site::new([("wall", Grant { deny_subscribe, ..Grant::default() })]);
    for (topic, text) in [("keys/door", "kept"), ("t", "old")] {
        site.send(Outgoing { retain: true, ..qos1(topic, text) });
    }
    let wall = site.connect(of("wall", remembered("screen")));
    refused(site.subscribe(wall, "keys/door", None), Code::NOT_ALLOWED);
    // Its fellow members might be let read what it is not.
    refused(site.subscribe(wall, "#", Some("g")), Code::NOT_ALLOWED);
    assert_eq!(site.subscribe(wall, "#", None), DONE);
    site.publish("keys/door", &["live"]);
    site.publish("t", &["new"]);
    assert_eq!(site.drain(wall), ["old", "new"]);

    site.subscribe(wall, "$SYS/#", None);
    site.wait(11 * SECOND);
    let reports = site.take(wall);
    assert!(!reports.is_empty() && reports.iter().all(|got| !got.topic.contains("heap")));

    site.restart(false);
    site.publish("keys/door", &["stored"]);
    assert_eq!(site.copies_on_disk("stored"), 0);
}

#[test]
fn a_client_name_widens_nothing() {
    let grant = may(&["d/{client}/#"], &["d/{client}/#", "{client}/#"]);
    let mut site = Site::new([("fleet", grant)]);
    for hello in ["#", "+", "7/x", "$SYS"].map(named).into_iter().chain([hello()]) {
        let client = site.connect(of("fleet", hello));
        for filter in ["#", "d/#", "d/+/#", "+/#", "d/7/x/y", "$SYS/#", "d//x"] {
            refused(site.subscribe(client, filter, None), Code::NOT_ALLOWED);
        }
        refused(site.send_as(client, qos1("d/7/x/y", "")), Code::NOT_ALLOWED);
    }
    let seven = site.connect(of("fleet", named("7")));
    assert_eq!(site.subscribe(seven, "d/7/#", None), DONE);
    confirmed(site.send_as(seven, qos1("d/7/x/y", "")));
}

#[test]
fn no_account_takes_over_anothers_session_or_acks_its_deliveries() {
    let mut site = Site::new([("a", Grant::default()), ("b", Grant::default())]);
    let watcher = site.watcher("wills");
    let own = site.connect(of("a", leaving("wills", 0, remembered("pump"))));
    site.subscribe(own, "t", None);
    site.publish("t", &["mine"]);
    let got = site.one(own);

    let fresh = Resume { fresh: true, ..Resume::default() };
    for other in [of("b", remembered("pump")), remembered("pump")] {
        let other = site.node.engine.connect_resumable(other, fresh).unwrap();
        assert!(!other.session_present);
        site.ack(other.id, &got);
        assert_eq!(site.texts(other.id), NOTHING);
    }
    assert_eq!((site.answers(own), site.take(watcher).len()), (vec![], 0));

    site.restart(false);
    let back = site.connect(of("a", remembered("pump")));
    assert_eq!(site.texts(back), ["mine"]);
}

#[test]
fn no_account_poisons_anothers_dedup_window() {
    let mut site = Site::new([("a", Grant::default()), ("b", Grant::default())]);
    let watcher = site.watcher("t");
    let same = || Connect { terms: Terms { epoch: 77, ..hello().terms }, ..hello() };
    let clients = [of("a", same()), of("b", same()), same()].map(|hello| site.connect(hello));
    let receipt = Some(Receipt { number: 5, behind: 0 });
    for (client, text) in clients.into_iter().zip(["a", "b", "anonymous"]) {
        for _ in 0..2 {
            confirmed(site.send_as(client, Outgoing { receipt, ..qos1("t", text) }));
        }
    }
    assert_eq!(site.texts(watcher), ["a", "b", "anonymous"]);
}

#[test]
fn only_its_own_account_cancels_a_schedule() {
    for cleanly in [false, true] {
        let mut site = Site::new([("a", Grant::default()), ("b", Grant::default())]);
        let (a, message) =
            (site.log_in("a"), Outgoing { due: site.after(HOUR), ..qos1("t", "later") });
        let ids = [a, a, site.publisher].map(|client| confirmed(site.send_as(client, message)));
        site.restart(cleanly);

        let (a, b) = (site.log_in("a"), site.log_in("b"));
        refused(site.cancel_as(b, ids[0]), Code::NOT_FOUND);
        refused(site.cancel(ids[0]), Code::NOT_FOUND);
        refused(site.cancel_as(a, ids[2]), Code::NOT_FOUND);
        assert_eq!(site.status().scheduled, 3);
        assert_eq!(site.cancel_as(a, ids[0]), DONE);
        let operator = site.log_in(&Name::operator());
        assert_eq!(site.cancel_as(operator, ids[1]), DONE);
    }
}

#[cfg(feature = "folkmq")]
#[test]
fn only_its_own_account_withdraws_a_message() {
    use motemq_wire::options::{KEY, PutOption};

    for delay in [None, Some(SECOND)] {
        let mut site =
            Site::new([("a", Grant::default()), ("b", Grant::default()), ("c", may(&[], &[]))]);
        site.idle_group("t", "g");
        let [a, b, c] = ["a", "b", "c"].map(|key| site.log_in(key));
        let (topic, mut options) = (Topic::stored("t"), Vec::new());
        options.put_option(KEY, b"order-1");
        for (client, payload) in [(a, b"a"), (b, b"b")] {
            let due = delay.and_then(|delay| site.after(delay));
            let (topic, options, retain) = (&topic, &options, false);
            let publish =
                Publish { topic, options, payload, retain, due, ttl: None, receipt: None };
            site.node.engine.publish(client, &publish);
        }
        for client in [b, c, site.publisher] {
            site.node.engine.withdraw(client, 1, topic.clone(), b"order-1");
        }
        refused(site.answer(c), Code::NOT_ALLOWED);
        site.wait(MINUTE);
        let worker = site.worker("t", "g");
        assert_eq!(site.drain(worker), ["a"]);
    }
}

#[test]
fn joining_and_deleting_a_group_need_their_rights() {
    for cleanly in [false, true] {
        let reader = may(&[], &["jobs"]);
        let only = |names| Grant { groups: Some(list(names)), ..reader.clone() };
        let mut site = Site::new([
            ("maker", reader.clone()),
            ("peer", reader.clone()),
            ("viewer", only(&[])),
            ("janitor", only(&["old"])),
            ("stranger", may(&[], &["other"])),
        ]);
        let maker = site.log_in("maker");
        for group in ["work", "old"] {
            assert_eq!(site.subscribe(maker, "jobs", Some(group)), DONE);
        }
        site.restart(cleanly);
        for key in ["viewer", "janitor", "stranger"] {
            let client = site.log_in(key);
            refused(site.subscribe(client, "jobs", Some("work")), Code::NOT_ALLOWED);
            refused(site.delete_as(client, "jobs", "work"), Code::NOT_ALLOWED);
        }
        let [maker, peer, janitor] = ["maker", "peer", "janitor"].map(|key| site.log_in(key));
        assert_eq!(site.subscribe(peer, "jobs", Some("work")), DONE);
        refused(site.delete_as(peer, "jobs", "work"), Code::NOT_ALLOWED);
        assert_eq!(site.delete_as(maker, "jobs", "work"), DONE);
        assert_eq!(site.delete_as(janitor, "jobs", "old"), DONE);
    }
}

#[test]
fn losing_a_right_cuts_the_connection_and_gaining_one_does_not() {
    let mut site = Site::new([("a", may(&["x"], &["s/1"])), ("b", Grant::default())]);
    let (a, b) = (site.log_in("a"), site.log_in("b"));
    site.change("a", Some(may(&["x", "y"], &["s/#"])));
    confirmed(site.send_as(a, qos1("y", "")));

    let wide = may(&["x", "y"], &["s/#"]);
    for narrower in [
        may(&["x"], &["s/#"]),
        may(&["x", "y"], &["s/+"]),
        Grant { deny_subscribe: list(&["s/2"]), ..wide.clone() },
        Grant { groups: Some(list(&["g"])), ..wide.clone() },
    ] {
        site.change("a", Some(wide.clone()));
        let a = site.log_in("a");
        site.change("a", Some(narrower));
        assert_eq!(site.answer(a), Some(Answer::Close(Code::ACCESS_CHANGED)));
    }
    assert_eq!(site.answer(b), None);
    site.change("b", None);
    assert_eq!(site.answer(b), Some(Answer::Close(Code::NOT_ALLOWED)));
    site.turned_away(of("b", hello()), Code::NOT_ALLOWED);
}

#[test]
fn a_session_neither_takes_nor_hands_out_what_it_may_no_longer_read() {
    let mut site = Site::new([("a", may(&[], &["x", "y"]))]);
    let client = site.connect(of("a", remembered("pump")));
    site.subscribe(client, "x", None);
    site.subscribe(client, "y", None);
    site.publish("x", &["unacked"]);
    site.leave(client);
    site.publish("x", &["before"]);
    site.change("a", Some(may(&[], &["y"])));
    site.restart(false);
    assert!(matches!(site.send(qos1("x", "after")), Some(Answer::Confirm { matched: false, .. })));
    site.publish("y", &["allowed"]);
    let client = site.connect(of("a", remembered("pump")));
    assert_eq!(site.drain(client), ["allowed"]);
    assert_eq!(site.dropped(), [(DropCause::NotAllowed, 2)]);
}

#[test]
fn a_resumed_session_does_not_rejoin_a_group_that_it_may_no_longer_use() {
    let mut site = Site::new([("a", may(&[], &["jobs"]))]);
    site.idle_group("jobs", "g");
    let resume = |site: &mut Site| {
        site.node.engine.connect_resumable(of("a", remembered("w")), Resume::default()).unwrap().id
    };
    let client = resume(&mut site);
    assert_eq!(site.subscribe(client, "jobs", Some("g")), DONE);
    site.change("a", Some(may(&[], &[])));
    let client = resume(&mut site);
    site.publish("jobs", &["job"]);
    assert_eq!((site.texts(client).len(), site.queue("g").backlog), (0, 1));
}

#[test]
fn a_group_collects_while_any_account_that_used_it_may() {
    for cleanly in [false, true] {
        let mut site = Site::new([("a", Grant::default()), ("b", Grant::default())]);
        for key in ["a", "b"] {
            let client = site.log_in(key);
            site.subscribe(client, "jobs", Some("g"));
        }
        site.change("a", None);
        site.restart(cleanly);
        site.publish("jobs", &["for b"]);
        site.change("b", None);
        site.publish("jobs", &["for nobody"]);
        site.restart(cleanly);
        site.publish("jobs", &["nor this"]);

        let worker = site.worker("jobs", "g");
        site.publish("jobs", &["again"]);
        assert_eq!(site.drain(worker), ["for b", "again"]);
    }
}

#[test]
fn a_removed_account_says_nothing_more() {
    let mut site = Site::new([("a", may(&["{client}/#"], &[])), ("b", may(&["{client}/#"], &[]))]);
    let watcher = site.watcher("#");
    for key in ["a", "b"] {
        let topic = &format!("{key}/t");
        let delayed = site.connect(of(key, leaving(topic, MINUTE, named(key))));
        let due = site.after(SECOND);
        confirmed(site.send_as(delayed, Outgoing { due, ..qos1(topic, "scheduled") }));
        site.vanish(delayed);
    }
    site.connect(of("a", leaving("live/t", 0, named("live"))));
    site.change("a", None);
    site.wait(HOUR);
    let topics: Vec<_> = site.take(watcher).into_iter().map(|got| got.topic).collect();
    assert!(!topics.is_empty() && topics.iter().all(|topic| topic == "b/t"), "{topics:?}");
    assert!(site.dropped().contains(&(DropCause::NotAllowed, 3)));
}

#[test]
fn counts_are_limited_by_name_and_freed_again() {
    let allowance =
        Allowance { connections: Some(2), subscriptions: Some(2), queues: Some(2), bytes: None };
    let mut site = Site::new([("a", within(allowance))]);
    let [_, second] = [remembered("one"), hello()].map(|hello| site.connect(of("a", hello)));
    let why = site.turned_away(of("a", hello()), Code::OVERLOADED);
    assert!(why.contains("limit.connections_per_account") && why.contains("max_connections"));
    // A device that is back before its old connection has timed out.
    let first = site.connect(of("a", remembered("one")));

    assert_eq!(site.subscribe(first, "x", None), DONE);
    assert_eq!(site.subscribe(first, "x", Some("g")), DONE);
    assert_eq!(site.subscribe(first, "x", None), DONE);
    let why = refused(site.subscribe(first, "y", None), Code::OVERLOADED);
    assert!(why.contains("limit.subscriptions"));
    let why = refused(site.subscribe(second, "x", Some("h")), Code::OVERLOADED);
    assert!(why.contains("limit.queues_per_account"));

    site.restart(false);
    site.turned_away(of("a", remembered("two")), Code::OVERLOADED);
    assert_eq!(site.delete_group("x", "g"), DONE);
    site.connect(of("a", remembered("two")));
}

#[test]
fn stored_bytes_are_limited_whatever_holds_them() {
    for cleanly in [false, true] {
        let allowance = Allowance { bytes: Some(300), ..Allowance::default() };
        let mut site = Site::new([("a", within(allowance)), ("b", Grant::default())]);
        let (a, text) = (site.log_in("a"), &sized(1, 100));
        site.subscribe(a, "q", Some("g"));
        site.unsubscribe(a, "q", Some("g"));
        let retained = |topic| Outgoing { retain: true, ..qos1(topic, text) };
        let scheduled = Outgoing { due: site.after(DAY), ..qos1("s", text) };
        let ids = [retained("r"), scheduled].map(|message| confirmed(site.send_as(a, message)));
        confirmed(site.send(qos1("q", text)));
        site.restart(cleanly);

        let (a, b) = (site.log_in("a"), site.log_in("b"));
        for message in [retained("n"), scheduled] {
            let why = refused(site.send_as(a, message), Code::OVERLOADED);
            assert!(why.contains("limit.bytes_per_account"));
            confirmed(site.send_as(b, message));
        }
        assert!(refused(site.send(qos1("q", text)), Code::QUEUE_FULL).contains("max_bytes"));
        // A new value in an old one's place takes no more.
        confirmed(site.send_as(a, retained("r")));

        site.cancel_as(a, ids[1]);
        confirmed(site.send_as(a, Outgoing { text: "", ..retained("r") }));
        site.subscribe(a, "q", Some("g"));
        assert_eq!(site.drain(a).len(), 1);
        for topic in ["1", "2", "3"] {
            confirmed(site.send_as(a, retained(topic)));
        }
        refused(site.send_as(a, retained("4")), Code::OVERLOADED);
    }
}
