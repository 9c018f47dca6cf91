//! How a client gets its connection: by CONNECT and the will's packets, or by waking elsewhere.

use motemq_wire::Code;

use super::amplification::AmplificationLimit;
use super::codec::{self, Incoming, MAX_PACKET, Outgoing};
use super::connection::{Connection, Hello};
use super::topics::Topics;
use super::will::Will;
use super::{Event, Gateway, Path, contact, deliveries, text};
use crate::engine::{ClientId, ClientSettings, Connect, Engine, Name, Refusal, Session};

impl Gateway {
    /// Takes a CONNECT of `len` bytes.
    pub(super) fn handle_connect(
        &mut self,
        engine: &mut Engine,
        path: Path,
        packet: &codec::Connect<'_>,
        len: usize,
    ) {
        let earlier = self.handshakes.take(path.remote).map(|hello| hello.limit);
        let mut limit = earlier.unwrap_or_else(|| AmplificationLimit::new((self.random)()));
        limit.handle_received(len);
        match self.begin(engine, path, packet, limit) {
            Ok(hello) if packet.has_will => self.ask(engine, hello, Outgoing::WillTopicRequest),
            Ok(hello) => self.finish(engine, hello),
            Err(refusal) => self.reject(engine, path, packet.client_id, refusal),
        }
    }

    /// Takes a WILLTOPIC or a WILLMSG of `len` bytes, from an address that is in a handshake.
    pub(super) fn handle_will(
        &mut self,
        engine: &mut Engine,
        path: Path,
        packet: Incoming<'_>,
        len: usize,
    ) {
        let Some(mut hello) = self.handshakes.take(path.remote) else { return };
        hello.limit.handle_received(len);
        let will = match (packet, &hello.will) {
            (Incoming::WillTopic(topic), _) => Will::default().with_topic(engine, topic),
            (Incoming::WillMessage(payload), Some(will)) => will.with_payload(engine, payload),
            _ => return self.ask(engine, hello, Outgoing::WillTopicRequest),
        };
        match will {
            Ok(will) => hello.will = Some(will),
            Err(refusal) => return self.reject(engine, path, hello.name.as_bytes(), refusal),
        }
        match packet {
            Incoming::WillTopic(Some(_)) => self.ask(engine, hello, Outgoing::WillMessageRequest),
            _ => self.finish(engine, hello),
        }
    }

    /// Finds the sleeper that a PINGREQ names, and moves it to `path`. A NAT forgets a client's port
    /// during a long sleep.
    pub(super) fn find_sleeper(
        &mut self,
        engine: &mut Engine,
        path: Path,
        client_id: &[u8],
    ) -> Option<ClientId> {
        let named = self.connections.named(engine, str::from_utf8(client_id).ok()?);
        let (id, has_moved) =
            named.filter(|it| it.is_sleeper()).map(|it| (it.id, !it.is_at(path)))?;
        if has_moved {
            self.access.check_mqttsn(path.remote.ip()).ok()?;
            let connection = self.connections.touch(id)?;
            connection.gate.set_address(path.remote.ip());
            if let Err(refusal) = connection.gate.admit_mqttsn() {
                engine.close(id, refusal);
                return None;
            }
            connection.limit = AmplificationLimit::new((self.random)());
            self.connections.set_path(engine, id, path);
            engine.note_connected(id, contact(path));
        }
        Some(id)
    }

    pub(super) fn expire_handshakes(&mut self, engine: &mut Engine) {
        while let Some(hello) = self.handshakes.poll_expired(engine.now().steady) {
            let refusal =
                Refusal::new(Code::TIMED_OUT, "it did not send the will that it announced");
            self.note_rejected(engine, hello.path, hello.name.as_bytes(), refusal);
        }
    }

    fn begin(
        &mut self,
        engine: &mut Engine,
        path: Path,
        packet: &codec::Connect<'_>,
        limit: AmplificationLimit,
    ) -> Result<Hello, Refusal> {
        self.access.check_mqttsn(path.remote.ip())?;
        if !packet.is_version_1_2 {
            return Err(Refusal::new(
                Code::UNSUPPORTED,
                "the protocol id is not 1; use MQTT-SN 1.2",
            ));
        }
        let gate = self.access.gate(path.remote.ip());
        gate.check()?;
        let name = Name::client(text("client id", packet.client_id)?)?;
        let charge = engine.reserve_state(0, Connection::COST + name.len())?;
        // Nothing else would ever end the connection of a client that is gone.
        let keep_alive_s = if packet.keep_alive_s == 0 { u16::MAX } else { packet.keep_alive_s };
        let (is_clean, keep_alive) = (packet.clean_session, u64::from(keep_alive_s) * 1000);
        Ok(Hello { name, path, gate, limit, is_clean, keep_alive, will: None, charge })
    }

    fn ask(&mut self, engine: &Engine, mut hello: Hello, request: Outgoing<'static>) {
        if hello.limit.spend(&request, 0) {
            self.reply(hello.path, request);
        }
        self.handshakes.insert(hello, engine.now().steady);
    }

    fn finish(&mut self, engine: &mut Engine, hello: Hello) {
        let (path, name) = (hello.path, hello.name.clone());
        match self.accept(engine, hello) {
            Ok(id) => engine.note_connected(id, contact(path)),
            Err(refusal) => self.reject(engine, path, name.as_bytes(), refusal),
        }
    }

    fn accept(&mut self, engine: &mut Engine, mut hello: Hello) -> Result<ClientId, Refusal> {
        let (account, path) = (Some(hello.gate.admit_mqttsn()?), hello.path);
        let earlier = self.connections.named(engine, &hello.name).map(|it| it.id);
        if let Some(earlier) = earlier.and_then(|id| self.connections.touch(id)) {
            let (id, is_resumed) = (earlier.id, earlier.is_resumed_by(&hello));
            if is_resumed {
                hello.will.take().map_or(Ok(()), |will| earlier.replace_will(engine, will))?;
                // The hello's gate and limit belong to its address, and the others end with it.
                std::mem::swap(&mut earlier.gate, &mut hello.gate);
                std::mem::swap(&mut earlier.limit, &mut hello.limit);
                if earlier.is_at(path) {
                    earlier.limit.absorb(&mut hello.limit);
                }
                earlier.resume(engine, hello.keep_alive);
                self.connections.set_path(engine, id, path);
                return Ok(id);
            }
            if earlier.is_at(path) {
                hello.limit.absorb(&mut earlier.limit);
            }
            // A client that wakes, or that missed its CONNACK, was not lost: its will is not due.
            if earlier.is_sleeper() || earlier.is_at(path) {
                engine.goodbye(id);
            }
        }
        let settings = ClientSettings {
            epoch: 0,
            // Section 6.6 allows one unfinished exchange at a time.
            window: 1,
            max_frame: MAX_PACKET,
            frame_len: deliveries::packet_len,
            keep_alive: hello.keep_alive,
        };
        let connect = Connect {
            account,
            name: Some(hello.name.clone()),
            session: (!hello.is_clean).then(Session::default),
            will: hello.will.as_ref().and_then(Will::for_engine),
            settings,
        };
        let id = engine.connect_mqtt(connect, hello.is_clean)?.id;
        let topics = Topics::new(self.predefined.clone(), (self.random)());
        let connection = Connection::new(engine, id, hello, topics);
        self.connections.insert(engine, connection, path);
        self.events.push_back(Event::Joined(id));
        Ok(id)
    }

    fn reject(&mut self, engine: &mut Engine, path: Path, client_id: &[u8], refusal: Refusal) {
        self.reply(path, Outgoing::Connack(refusal.code.into()));
        self.note_rejected(engine, path, client_id, refusal);
    }
}
