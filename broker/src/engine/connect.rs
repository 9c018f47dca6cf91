//! Clients connect, show signs of life, are answered, and disconnect.

use motemq_wire::Code;

use super::auth::Permissions;
use super::budget::Share;
use super::clients::{Client, Clients, Disconnect};
use super::queues::Queue;
use super::{
    Claim, ClientId, Connect, ConnectionInfo, DropCause, Engine, NEVER, Name, Output, Quoted,
    Refusal,
};

/// How long a publisher that said goodbye is remembered, in case its last confirms were lost.
const GOODBYE_MEMORY: u64 = 10 * 60 * 1_000;

#[derive(Clone, Copy, Debug)]
pub struct Connected {
    pub id: ClientId,
    pub session_present: bool,
}

impl Engine {
    /// Admits a client. Its connection must [`release`](Self::release) it in the end.
    pub fn connect(&mut self, mut connect: Connect<'_>) -> Result<Connected, Refusal> {
        let permissions = self.admit_client(&mut connect)?;
        Ok(self.add_client(connect, permissions, false))
    }

    /// Checks that a client may connect, and closes the connections that it takes over.
    pub(super) fn admit_client(
        &mut self,
        connect: &mut Connect<'_>,
    ) -> Result<Permissions, Refusal> {
        let permissions = Clients::identify(connect, &mut self.cx)?;
        // A will is held once more until its record is written.
        let bytes = Client::COST + Queue::COST + 2 * connect.will_len();
        let admitted = self.admit_traffic(bytes);
        if self.clients.permit_connect(connect, &permissions, &self.queues, &self.cx).is_err()
            || self.cx.budget.is_crowded(bytes)
        {
            let session = connect.name.as_ref().and_then(|name| self.queues.session(name));
            if session.is_none() && connect.leaves_session() {
                self.make_room_for_queue(permissions.account());
            }
            let bytes = Client::COST + connect.will_len().min(self.cx.limits.max_message);
            let share = match self.cx.budget.share_for_client(connect.will_len()) {
                Share::Queues if session.is_some() || !connect.leaves_state() => Share::Clients,
                share => share,
            };
            let earlier = connect.name.as_ref().and_then(|name| self.clients.by_name(name));
            let earlier = earlier.or(self.clients.by_epoch(connect.settings.epoch));
            self.make_room(bytes, share, earlier, session);
            self.clients.permit_connect(connect, &permissions, &self.queues, &self.cx)?;
        }
        if !self.cx.budget.fits(bytes, self.cx.budget.share_for_client(connect.will_len()).margin())
        {
            admitted?;
        }
        if let Some(earlier) = self.clients.by_epoch(connect.settings.epoch) {
            let refusal = Refusal::new(Code::TAKEN_OVER, "this client has connected again");
            self.disconnect(earlier, Disconnect::TakenOver, Some(refusal));
        }
        if let Some(earlier) = connect.name.as_ref().and_then(|name| self.clients.by_name(name)) {
            let why = "another client connected under this name; give each its own";
            self.disconnect(
                earlier,
                Disconnect::TakenOver,
                Some(Refusal::new(Code::TAKEN_OVER, why)),
            );
        }
        Ok(permissions)
    }

    pub(super) fn add_client(
        &mut self,
        connect: Connect<'_>,
        permissions: Permissions,
        is_mqtt: bool,
    ) -> Connected {
        let id = self.clients.insert(&connect, permissions, is_mqtt, &self.cx);
        #[cfg(feature = "mqtt")]
        self.monitor.load().note_connect();
        self.publishers.set_forget_at(connect.settings.epoch, NEVER);
        self.wills.replace(&self.clients[id], connect.will.as_ref(), &mut self.cx);
        let Some((name, session)) = connect.name.zip(connect.session) else {
            return Connected { id, session_present: false };
        };
        let (key, session_present) = self.queues.open_session(name, session.expiry, &mut self.cx);
        self.join_own(id, key);
        #[cfg(feature = "mqtt")]
        if is_mqtt {
            self.resume_mqtt_session(id, key);
        }
        self.serve(key);
        Connected { id, session_present }
    }

    /// Puts a client in the client log. It may have disconnected, but must not have been released.
    #[cfg_attr(not(feature = "api"), expect(unused_variables))]
    pub fn note_connected(&mut self, id: ClientId, info: ConnectionInfo) {
        #[cfg(feature = "api")]
        self.monitor.client_log().note_connected(id, info, self.cx.now.steady);
    }

    /// Leaves a client that is a part of the broker out of the counts.
    #[cfg(any(feature = "api", feature = "mqttsn"))]
    pub fn note_internal(&mut self, id: ClientId) {
        self.clients.make_internal(id);
    }

    /// Counts a connection that never became a client.
    #[cold]
    #[cfg_attr(not(feature = "api"), expect(unused_variables))]
    pub fn note_rejected(&mut self, info: ConnectionInfo, claim: Claim, refusal: &Refusal) {
        if refusal.code != Code::SHUTTING_DOWN {
            self.cx.stats.note_rejected(refusal);
            #[cfg(feature = "mqtt")]
            self.monitor.load().note_rejection();
            #[cfg(feature = "api")]
            self.monitor.client_log().note_rejected(info, claim, refusal, self.cx.now.steady);
        }
    }

    /// Counts the bytes of a stream.
    pub fn note_bytes(&mut self, received: usize, sent: usize) {
        self.monitor.note_bytes(received, sent);
    }

    /// Whether the client may still make requests. If not, only its output is left.
    #[inline]
    pub fn is_open(&self, id: ClientId) -> bool {
        self.clients.is_open(id)
    }

    /// Notes a sign of life.
    pub fn handle_heard(&mut self, id: ClientId) {
        self.clients.handle_heard(id, self.cx.now.steady);
        self.cx.budget.note_activity(self.cx.now.steady);
    }

    /// A running count of the inputs from clients that had been quiet for a while.
    pub fn inputs_after_quiet(&self) -> u32 {
        self.clients.inputs_after_quiet()
    }

    pub fn ping(&mut self, id: ClientId) {
        self.answer(id, Output::Pong);
    }

    /// Answers a request that needed nothing done, in order with the other answers.
    #[cfg(any(feature = "folkmq", feature = "mqtt"))]
    pub fn done(&mut self, id: ClientId, number: u64) {
        self.answer(id, Output::Done { number });
    }

    /// Refuses a request, and counts that.
    pub fn refuse(&mut self, id: ClientId, number: u64, refusal: Refusal) {
        self.cx.stats.note_refusal(self.cx.now.steady, &refusal);
        self.federation.handle_refusal(id, &refusal);
        self.note_refused(id, &refusal);
        self.answer(id, Output::Refuse { number, refusal });
    }

    /// Refuses a request in the only way that is left, and counts that. The connection logs it.
    #[cold]
    pub fn refuse_and_close(&mut self, id: ClientId, refusal: Refusal) {
        if self.is_open(id) {
            self.cx.stats.count_refusal(&refusal);
            self.note_refused(id, &refusal);
            self.close(id, refusal);
        }
    }

    /// Notes a refusal for the client's own row in the list.
    #[cold]
    pub(super) fn note_refused(&mut self, id: ClientId, refusal: &Refusal) {
        #[cfg(feature = "api")]
        {
            let (client, now) = (&self.clients[id], self.cx.now.steady);
            self.monitor.refusals().note(client.device(), client.name().is_some(), refusal, now);
        }
        if refusal.code == Code::NOT_ALLOWED {
            self.clients.count_forbidden(id);
        }
    }

    /// Deals with the refusal of a publish that no answer can carry. It drops a forbidden one if the
    /// settings say so. Otherwise it returns the refusal, with which the client must be closed.
    #[cold]
    pub fn drop_forbidden(&mut self, id: ClientId, refusal: Refusal) -> Result<(), Refusal> {
        if refusal.code != Code::NOT_ALLOWED || !self.clients[id].account().drops_forbidden() {
            return Err(refusal);
        }
        self.count_forbidden_publish(id, &refusal);
        Ok(())
    }

    /// Counts a forbidden publish that is dropped, against its client.
    pub fn count_forbidden_publish(&mut self, id: ClientId, refusal: &Refusal) {
        let name = Quoted(self.clients[id].name().map_or("", Name::bare));
        let from = format_args!("client {name} ({})", refusal.reason);
        self.cx.count_drop(DropCause::Forbidden, &from);
        self.note_refused(id, refusal);
    }

    /// Closes the client if it is owed too many answers. Call it after each request. Returns
    /// whether the client is still open.
    #[inline(always)]
    pub fn enforce_reading(&mut self, id: ClientId) -> bool {
        match self.clients.check_reading(id, &self.cx) {
            Ok(()) => return self.is_open(id),
            Err(refusal) => self.close(id, refusal),
        }
        false
    }

    /// Stretches the client's keep-alive, and its will's delay after a restart, over a sleep.
    pub fn plan_sleep(&mut self, id: ClientId, duration: u64) {
        let silence = self.clients.plan_sleep(id, duration, &self.cx);
        self.wills.prolong(&self.clients[id], silence, &mut self.cx.journal);
    }

    /// Ends the client's sleep, or cancels a planned one.
    #[inline]
    pub fn end_sleep(&mut self, id: ClientId) {
        self.clients.end_sleep(id, self.cx.now.steady);
    }

    /// When a client that has declared a sleep means to be back, by the steady clock.
    #[inline]
    pub fn sleeps_until(&self, id: ClientId) -> Option<u64> {
        self.clients.sleeps_until(id)
    }

    pub fn goodbye(&mut self, id: ClientId) {
        self.disconnect(id, Disconnect::Goodbye, None);
    }

    /// Disconnects the client, and tells it why.
    pub fn close(&mut self, id: ClientId, refusal: Refusal) {
        self.disconnect(id, Disconnect::Lost, Some(refusal));
    }

    /// Forgets a client whose connection has ended. If it was still open, the connection was lost.
    pub fn release(&mut self, id: ClientId) {
        self.disconnect(id, Disconnect::Lost, None);
        #[cfg(feature = "api")]
        self.monitor.client_log().release(&self.clients[id]);
        #[cfg(feature = "mqtt")]
        self.mqtt.release(id);
        self.federation.release(id);
        self.clients.remove(id);
        // Its unacked messages have become retries, and no check has made room for those.
        self.end_sessions(0, Share::Clients, None);
        self.cx.budget.note_activity(self.cx.now.steady);
    }

    /// Stops all deliveries, so that what is unacked now stays where it is for the last snapshot.
    pub fn pause_all(&mut self) {
        self.clients.pause_all();
    }

    pub fn is_all_acked(&self) -> bool {
        self.queues.iter().all(|queue| queue.in_flight() == 0)
    }

    /// Closes every client, at no cost to its messages or its will.
    pub fn close_all(&mut self) {
        self.pause_all();
        // The wills that are due still go to their queues.
        while self.fire_timer() {}
        self.is_closed = true;
        for id in self.clients.iter().map(Client::id).collect::<Vec<_>>() {
            let refusal = Refusal::new(Code::SHUTTING_DOWN, "the broker is stopping");
            self.disconnect(id, Disconnect::Shutdown, Some(refusal));
        }
    }

    #[inline]
    pub(super) fn answer(&mut self, id: ClientId, output: Output) {
        self.clients.answer(id, output, self.cx.now.steady);
    }

    pub(super) fn disconnect(&mut self, id: ClientId, how: Disconnect, refusal: Option<Refusal>) {
        if !self.is_open(id) {
            return;
        }
        let (client, now, goodbye) = (&self.clients[id], self.cx.now, how == Disconnect::Goodbye);
        #[cfg(feature = "api")]
        self.monitor.client_log().note_disconnect(client, goodbye, refusal.as_ref(), now.steady);
        let memory = if goodbye { GOODBYE_MEMORY } else { self.cx.limits.session_expiry };
        self.publishers.set_forget_at(client.settings().epoch, now.after(memory));
        let failed = matches!(how, Disconnect::Lost | Disconnect::TakenOver) && !client.is_peer();
        // An MQTT session's deliveries have not failed, since the client resumes them.
        let resumed = client.own_queue().filter(|_| client.is_mqtt());
        self.clients.disconnect(id);
        #[cfg(feature = "mqtt")]
        self.monitor.load().note_disconnect();
        while let Some(&key) = self.clients[id].queues().front() {
            self.leave(id, key, failed && resumed != Some(key));
        }
        self.wills.handle_disconnect(&self.clients[id], how, &self.queues, &mut self.cx);
        if let Some(refusal) = refusal {
            self.clients.send_close(id, refusal, now.steady);
        }
    }
}
