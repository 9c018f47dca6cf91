//! What clients do.

use motemq::internals::engine::{ClientId, Connect, Due, Filter, Name, Publish, Qos, Topic};
use motemq_wire::Receipt;

use super::{Answer, Outgoing, Received, TestBroker, hello, persistent, qos1};

impl TestBroker {
    pub fn connect(&mut self, hello: Connect<'_>) -> ClientId {
        let client = self.node.engine.connect(hello).unwrap().id;
        self.settle();
        client
    }

    pub fn client(&mut self) -> ClientId {
        self.connect(hello())
    }

    /// A new member of a group.
    pub fn worker(&mut self, filter: &str, group: &str) -> ClientId {
        let client = self.client();
        self.subscribe(client, filter, Some(group));
        client
    }

    pub fn watcher(&mut self, filter: &str) -> ClientId {
        let client = self.client();
        self.subscribe(client, filter, None);
        client
    }

    /// Makes a group with no member.
    pub fn idle_group(&mut self, filter: &str, group: &str) {
        let client = self.worker(filter, group);
        self.leave(client);
    }

    /// Makes a session whose client is away.
    pub fn idle_session(&mut self, name: &str, filter: &str) {
        let client = self.connect(persistent(name));
        self.subscribe(client, filter, None);
        self.leave(client);
    }

    pub fn subscribe(&mut self, id: ClientId, filter: &str, group: Option<&str>) -> Option<Answer> {
        let (filter, group) = names(filter, group);
        self.node.engine.subscribe(id, 1, filter, group, Qos::AtLeastOnce);
        self.answer(id)
    }

    pub fn unsubscribe(&mut self, client: ClientId, filter: &str, group: Option<&str>) {
        let (filter, group) = names(filter, group);
        self.node.engine.unsubscribe(client, 1, filter, group);
        assert_eq!(self.answer(client), Some(Answer::Done));
    }

    pub fn delete_group(&mut self, filter: &str, group: &str) -> Option<Answer> {
        let (filter, group) = names(filter, Some(group));
        self.node.engine.delete_group(self.publisher, 1, filter, group.unwrap());
        self.answer(self.publisher)
    }

    pub fn cancel(&mut self, id: u64) -> Option<Answer> {
        self.node.engine.cancel(self.publisher, 1, id);
        self.answer(self.publisher)
    }

    /// Publishes, and takes the publisher's latest answer, if there is one yet.
    pub fn send(&mut self, message: Outgoing<'_>) -> Option<Answer> {
        self.send_in_turn(message);
        self.answer(self.publisher)
    }

    /// Publishes without running the broker, so that several publishes share a turn.
    pub fn send_in_turn(&mut self, message: Outgoing<'_>) {
        let Outgoing { topic, text, qos, retain, due, ttl, receipt } = message;
        self.last_number += 1;
        let next = Receipt { number: self.last_number, behind: 0 };
        let receipt = (qos == Qos::AtLeastOnce).then_some(receipt.unwrap_or(next));
        let (topic, payload) = (&Topic::parse(topic, 1024).unwrap(), text.as_bytes());
        let publish = Publish { topic, options: &[], payload, retain, due, ttl, receipt };
        self.node.engine.handle_publish(self.publisher, &publish);
    }

    /// Publishes each text at QoS 1.
    pub fn publish(&mut self, topic: &str, texts: &[&str]) {
        for text in texts {
            let answer = self.send(qos1(topic, text));
            assert!(matches!(answer, None | Some(Answer::Confirm { .. })), "{answer:?}");
        }
    }

    pub fn after(&self, delay: u64) -> Option<Due> {
        Some(Due::Steady(self.now() + delay))
    }

    pub fn ack(&mut self, client: ClientId, got: &Received) {
        self.node.engine.ack(client, got.tag);
        self.settle();
    }

    pub fn nack(&mut self, client: ClientId, got: &Received) {
        self.node.engine.nack(client, got.tag);
        self.settle();
    }

    pub fn set_window(&mut self, client: ClientId, window: u16) {
        self.node.engine.set_window(client, window);
        self.settle();
    }

    pub fn set_reading(&mut self, client: ClientId, reading: bool) {
        self.inbox(client).not_reading = !reading;
        self.read(client);
        self.settle();
    }

    /// Leaves with a goodbye.
    pub fn leave(&mut self, client: ClientId) {
        self.node.engine.goodbye(client);
        self.drop_connection(client);
    }

    pub fn drop_connection(&mut self, client: ClientId) {
        self.node.engine.release(client);
        self.settle();
    }
}

fn names(filter: &str, group: Option<&str>) -> (Filter, Option<Name>) {
    (Filter::parse(filter, 1024).unwrap(), group.map(|group| Name::group(group).unwrap()))
}
