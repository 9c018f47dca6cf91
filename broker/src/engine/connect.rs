//! Clients coming, going and being told things.

use motemq_wire::Code;

use super::memory::Share;
use super::model::{ClientId, NEVER, Name, Output, Refusal};
use super::state::{Client, Queue, Terms, Timer};
use super::{Engine, Resume, Will};

/// A client that asks for more than this without reading the answers is closed.
const MAX_ANSWERS_OWED: usize = 8192;
/// One that does read may have this many waiting for the disk: a publish under every ticket more.
pub const MAX_PIPELINE: usize = MAX_ANSWERS_OWED + u16::MAX as usize;
/// How long a publisher that said goodbye is remembered, in case its last confirms were lost.
const GOODBYE_MEMORY: u64 = 10 * 60 * 1_000;

/// A hello, in any protocol.
#[derive(Debug)]
pub struct Connect<'a> {
    /// The key that it has logged in with. `None` is anonymous.
    pub account: Option<Name>,
    pub name: Option<Name>,
    /// Needs a name.
    pub session: Option<Session>,
    pub will: Option<Will<'a>>,
    pub terms: Terms,
}

/// A client's wish to be remembered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Session {
    /// How long, offline. `None` leaves it to the settings.
    pub expiry: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Connected {
    pub id: ClientId,
    pub session_present: bool,
}

/// How a client left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Departure {
    Goodbye,
    /// Its unacked messages each lose an attempt, and its will is due.
    Vanished,
    /// It is back on another connection. The attempts count, but its will is moot.
    Replaced,
    /// Through no fault of its own. Its will waits for the restart.
    Shutdown,
}

impl Engine {
    /// Admits a client. Its connection must [`release`](Self::release) it in the end.
    pub fn connect(&mut self, hello: Connect<'_>) -> Result<Connected, Refusal> {
        self.admit_client(hello, None)
    }

    pub(super) fn admit_client(
        &mut self,
        mut hello: Connect<'_>,
        resume: Option<Resume>,
    ) -> Result<Connected, Refusal> {
        let (account, rights) = self.permit_hello(&mut hello)?;
        let Connect { name, mut session, will, terms, .. } = hello;
        if session.is_some() && name.is_none() {
            return Err(Refusal::new(Code::INVALID_NAME, "a session needs a name; give one"));
        }
        let will_len = will.as_ref().map_or(0, |will| will.options.len() + will.payload.len());
        self.check_size(will_len)?;
        self.admit_state(Client::COST + will_len, Share::Clients)?;
        // What outlives its connection must leave room for the connections that could clear it.
        let new_session = session.is_some_and(|session| session.expiry != Some(0));
        let outlives = new_session || will.as_ref().is_some_and(|will| will.delay > 0);
        if outlives && !name.as_ref().is_some_and(|name| self.sessions.contains_key(name)) {
            self.admit_state(Queue::COST + will_len, Share::Queues)?;
        }
        // It gets in even if traffic cannot make way at once: it may be who would drain that.
        let _ = self.admit_traffic(Client::COST + will_len);

        if let Some(&earlier) = self.by_epoch.get(&terms.epoch) {
            let refusal = Refusal::new(Code::TAKEN_OVER, "this client has connected again");
            self.depart(earlier, Departure::Replaced, Some(refusal));
        }
        if let Some(&earlier) = name.as_ref().and_then(|name| self.by_name.get(name)) {
            let why = "another client connected under this name; give each its own";
            self.depart(earlier, Departure::Replaced, Some(Refusal::new(Code::TAKEN_OVER, why)));
        }

        let mut discarded = false;
        if let Some((name, resume)) = name.as_ref().zip(resume) {
            discarded = self.make_way(name, resume.fresh);
            session
                .take_if(|session| session.expiry == Some(0) && !self.sessions.contains_key(name));
        }

        self.last_serial = self.last_serial.wrapping_add(1);
        let id = ClientId { slot: self.clients.vacant_key() as u32, serial: self.last_serial };
        account.connections.update(|count| count + 1);
        let mut client =
            Client::new(id, name.clone(), account, terms, self.now.steady, &self.state);
        (client.rights, client.resumable) = (rights, resume.is_some());
        self.clients.insert(client);
        if terms.epoch != 0 {
            self.by_epoch.insert(terms.epoch, id);
            self.publishers.set_forget_at(terms.epoch, NEVER);
        }
        self.by_name.extend(name.clone().map(|name| (name, id)));
        self.replace_will(id, will, resume.and_then(|resume| resume.will_ttl));
        self.arm_client(id.slot());
        let session_present = match name.zip(session) {
            Some((name, session)) => self.enter_session(id, name, session.expiry),
            None => false,
        };
        if discarded && self.check_storage().is_ok() {
            self.clients[id.slot()].muted = true;
            self.clear_when_safe(id, 0, self.last_seq);
        }
        Ok(Connected { id, session_present })
    }

    /// Whether the client may still make requests. If not, only its output is left.
    #[inline]
    pub fn is_open(&self, id: ClientId) -> bool {
        self.clients.get(id.slot()).is_some_and(|client| client.id == id && client.open)
    }

    /// Notes a sign of life.
    pub fn handle_heard(&mut self, id: ClientId) {
        let client = &mut self.clients[id.slot()];
        (client.heard_at, client.probed) = (self.now.steady, false);
        self.note_activity();
    }

    pub fn ping(&mut self, id: ClientId) {
        self.answer(id, Output::Pong);
    }

    pub fn set_window(&mut self, id: ClientId, window: u16) {
        self.clients[id.slot()].terms.window = window;
        self.wake_if_starved(id);
    }

    pub fn goodbye(&mut self, id: ClientId) {
        self.depart(id, Departure::Goodbye, None);
    }

    /// Throws the client out, and tells it why.
    pub fn close(&mut self, id: ClientId, refusal: Refusal) {
        self.depart(id, Departure::Vanished, Some(refusal));
    }

    /// Forgets a client whose connection has ended. If it was still open, it vanished.
    pub fn release(&mut self, id: ClientId) {
        self.depart(id, Departure::Vanished, None);
        self.note_release(id);
        self.clients.remove(id.slot());
        self.note_activity();
    }

    /// Stops all deliveries, so that what is unacked now stays where it is for the last snapshot.
    pub fn pause_all(&mut self) {
        self.links.stopping = true;
        self.clients.iter_mut().for_each(|(_, client)| client.terms.window = 0);
    }

    pub fn is_all_acked(&self) -> bool {
        self.queues.iter().all(|(_, queue)| queue.out_messages == 0)
    }

    /// Closes every client, at no cost to its messages or its will.
    pub fn close_all(&mut self) {
        self.pause_all();
        let ids: Vec<_> = self.clients.iter().map(|(_, client)| client.id).collect();
        for id in ids {
            let refusal = Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping");
            self.depart(id, Departure::Shutdown, Some(refusal));
        }
    }

    /// A client that has new output.
    pub fn poll_woken(&mut self) -> Option<ClientId> {
        while let Some(id) = self.woken.pop_front() {
            if self.clients.get(id.slot()).is_some_and(|client| client.id == id && client.woken) {
                return Some(id);
            }
        }
        None
    }

    /// The next thing to send. A client is not woken again until this has returned `None`, except
    /// to be closed. A connection that cannot write just stops asking.
    #[inline(always)]
    pub fn poll_output(&mut self, id: ClientId) -> Option<Output> {
        let client = &self.clients[id.slot()];
        if client.starved && !client.has_output() {
            self.feed(id);
        }
        let client = &mut self.clients[id.slot()];
        let output = client.pop(self.now.steady);
        client.woken = output.is_some();
        if output.is_none() && client.sleep.is_some() {
            return self.fall_asleep(id);
        }
        output
    }

    /// Answers a request that needed nothing done, in its turn.
    #[cfg(any(feature = "folkmq", feature = "mqtt"))]
    pub fn done(&mut self, id: ClientId, number: u64) {
        self.answer(id, Output::Done { number });
    }

    /// Turns a request down, and counts that.
    pub fn refuse(&mut self, id: ClientId, number: u64, refusal: Refusal) {
        self.stats.note_refusal(self.now.steady, &refusal);
        self.jam_link(id, &refusal);
        self.answer(id, Output::Refuse { number, refusal: Box::new(refusal) });
    }

    /// Sends anything but a delivery, unless the client has gone.
    #[inline]
    pub(super) fn answer(&mut self, id: ClientId, output: Output) {
        if self.is_open(id) {
            self.send(id, output);
        }
    }

    /// Closes the client if it has too many answers coming. Call it after each request.
    #[inline]
    pub fn enforce_reading(&mut self, id: ClientId) {
        let client = &self.clients[id.slot()];
        let most = match (client.resumable, client.blocked) {
            // Each of its deliveries may wait for the disk as well.
            (true, _) => MAX_PIPELINE + usize::from(self.limits.max_window),
            (false, false) => MAX_PIPELINE,
            (false, true) => MAX_ANSWERS_OWED,
        };
        if client.answers_owed > most {
            let why = format_args!("over {most} answers are owed; read them before you send more");
            self.close(id, Refusal::new(Code::NOT_READING, why));
        }
    }

    #[inline]
    pub(super) fn send(&mut self, id: ClientId, output: Output) {
        self.clients[id.slot()].push(output, self.now.steady);
        self.wake(id);
    }

    #[inline]
    pub(super) fn wake_if_starved(&mut self, id: ClientId) {
        if self.clients[id.slot()].starved {
            self.wake(id);
        }
    }

    #[inline]
    pub(super) fn wake(&mut self, id: ClientId) {
        if !std::mem::replace(&mut self.clients[id.slot()].woken, true) {
            self.woken.push_back(id);
        }
    }

    #[inline]
    pub(super) fn arm_client(&mut self, slot: usize) {
        let client = &mut self.clients[slot];
        let deadline = client.deadline();
        self.timers.arm(Timer::Client(slot), &mut client.timer, deadline);
    }

    pub(super) fn handle_client_timer(&mut self, slot: usize) {
        let now = self.now.steady;
        let client = &mut self.clients[slot];
        client.timer = NEVER;
        let (id, period, silence) = (client.id, client.terms.keep_alive, now - client.heard_at);
        if period > 0 && silence >= period + period / 2 {
            let why =
                format_args!("nothing heard for {} s; ping within the keep-alive", silence / 1000);
            return self.close(id, Refusal::new(Code::TIMED_OUT, why));
        }
        if period > 0 && silence >= period && !std::mem::replace(&mut client.probed, true) {
            self.send(id, Output::Probe);
        }
        self.time_out_flights(id);
        self.arm_client(slot);
    }

    pub(super) fn depart(&mut self, id: ClientId, how: Departure, told: Option<Refusal>) {
        if !self.is_open(id) {
            return;
        }
        self.note_parting(id, how == Departure::Goodbye, told.as_ref());
        let client = &mut self.clients[id.slot()];
        (client.open, client.starved, client.terms.window) = (false, false, 0);
        client.account.connections.update(|count| count - 1);
        client.muted = false;
        client.clear(u64::MAX);
        // What it takes up again in its session has not failed.
        let resumed = client.own_queue.filter(|_| client.resumable);
        let blamed =
            matches!(how, Departure::Vanished | Departure::Replaced) && client.link.is_none();
        self.timers.disarm(Timer::Client(id.slot()), &mut client.timer);
        if let Some(name) = &client.name {
            self.by_name.remove(name);
        }
        if self.by_epoch.remove(&client.terms.epoch).is_some() {
            let memory =
                if how == Departure::Goodbye { GOODBYE_MEMORY } else { self.limits.session_expiry };
            self.publishers
                .set_forget_at(client.terms.epoch, self.now.steady.saturating_add(memory));
        }
        while let Some(&key) = self.clients[id.slot()].queues.front() {
            self.leave(id, key, blamed && resumed != Some(key));
        }
        self.settle_will(id, how);
        if let Some(refusal) = told {
            // Even a connection that is stuck writing must hear of this.
            self.clients[id.slot()].woken = false;
            self.send(id, Output::Close(Box::new(refusal)));
        }
    }
}
