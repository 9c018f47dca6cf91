//! Sends clients their answers and deliveries, and wakes their connections.

use motemq_wire::Code;

use super::{Clients, Room};
use crate::engine::context::Context;
use crate::engine::journal::{Answer, Journal, Waiter};
use crate::engine::model::{ClientId, Delivery, Output, Refusal};
use crate::engine::queues::{Member, PlainWatch, Queues};

/// A client that is owed more answers than this, and does not read, is closed.
const MAX_ANSWERS_OWED: usize = 8192;
/// The same limit for a client that does read. It allows a publish with every MQTT packet id.
pub const MAX_PIPELINE: usize = MAX_ANSWERS_OWED + u16::MAX as usize;

impl Clients {
    #[inline]
    pub fn send(&mut self, id: ClientId, output: Output, now: u64) {
        self.all[id.slot()].outbox.push(output, now);
        self.wake(id);
    }

    /// Delivers from a watch for as long as its member has room. Returns how many messages that was.
    #[inline(always)]
    pub fn send_plain(&mut self, member: Member, watch: &mut PlainWatch<'_>, cx: &Context) -> u64 {
        let (client, mut count) = (&mut *self.all[member.client.slot()], 0);
        // A stamp, or MQTT 5's properties, can make a frame of any size.
        if client.is_peer || (client.is_mqtt && client.settings.max_frame != usize::MAX) {
            return 0;
        }
        while let Some(message) =
            watch.pop_if(|it| client.room(it, member, 0, 0, &cx.budget) == Room::Now)
        {
            let delivery = Delivery::new(message, member.qos, member.subscription, 0);
            client.outbox.push(Output::Deliver(delivery), cx.now.steady);
            count += 1;
        }
        if count > 0 && !client.woken {
            self.wake(member.client);
        }
        count
    }

    /// Sends an answer, unless the client has disconnected.
    #[inline]
    pub fn answer(&mut self, id: ClientId, output: Output, now: u64) {
        if self.is_open(id) {
            self.send(id, output, now);
        }
    }

    /// Sends a client's last output. It wakes even a connection that is stuck writing.
    pub fn send_close(&mut self, id: ClientId, refusal: Refusal, now: u64) {
        self.all[id.slot()].woken = false;
        self.send(id, Output::Close(refusal), now);
    }

    /// Answers request `number` with `Done` once the journal is safe up to `seq`.
    pub fn answer_when_safe(&mut self, id: ClientId, number: u64, seq: u64, journal: &mut Journal) {
        if journal.ensure_safe(seq) {
            return self.answer(id, Output::Done { number }, journal.now());
        }
        self.wait(id, number, seq, Answer::Done, journal);
    }

    /// Has the journal hold an answer until it is safe up to `seq`.
    #[inline]
    pub fn wait(
        &mut self,
        id: ClientId,
        number: u64,
        seq: u64,
        answer: Answer,
        journal: &mut Journal,
    ) {
        self.begin_wait(id);
        journal.wait(Waiter { seq, client: Some(id), number, answer });
    }

    /// Counts a request whose answer comes later.
    #[inline]
    pub fn begin_wait(&mut self, id: ClientId) {
        self.all[id.slot()].outbox.count_waiting(1);
    }

    /// Ends such a wait, and returns whether the client is still there to be answered.
    #[inline]
    pub fn end_wait(&mut self, id: ClientId) -> bool {
        self.is_open(id).then(|| self.all[id.slot()].outbox.count_waiting(-1)).is_some()
    }

    #[inline]
    pub fn answer_waiter(&mut self, Waiter { seq, client, number, answer }: Waiter, now: u64) {
        let Some(id) = client.filter(|&id| self.end_wait(id)) else { return };
        match answer {
            Answer::Confirm { matched, .. } => {
                self.send(id, Output::Confirm { number, id: seq, matched }, now)
            }
            Answer::Done => self.send(id, Output::Done { number }, now),
            #[cfg(feature = "mqtt")]
            Answer::Unblock => {
                self.all[id.slot()].outbox.unblock(number);
                self.wake(id);
            }
        }
    }

    /// Holds back the QoS 2 delivery `tag` until the journal is safe up to `seq`. A tag of 0 holds
    /// back all output.
    #[cfg(feature = "mqtt")]
    pub fn block_until_safe(&mut self, id: ClientId, tag: u64, seq: u64, journal: &mut Journal) {
        let outbox = &mut self.all[id.slot()].outbox;
        if journal.ensure_safe(seq) {
            return outbox.unblock(tag);
        }
        if tag == 0 {
            outbox.block();
        }
        self.wait(id, tag, seq, Answer::Unblock, journal);
    }

    #[cfg(feature = "mqtt")]
    pub fn hold_deliveries(&mut self, id: ClientId, held: bool) {
        self.all[id.slot()].outbox.set_held(held);
    }

    /// Fails if the client is owed too many answers.
    #[inline]
    pub fn check_reading(&self, id: ClientId, cx: &Context) -> Result<(), Refusal> {
        let client = &self[id];
        let most = match (client.is_mqtt, client.unsent.is_some()) {
            // Each QoS 2 delivery may wait for the disk as well.
            (true, _) => MAX_PIPELINE + usize::from(cx.limits.max_window),
            (false, false) => MAX_PIPELINE,
            (false, true) => MAX_ANSWERS_OWED,
        };
        if client.outbox.answers_owed() > most {
            let why = format_args!("over {most} answers are owed; read them before you send more");
            return Err(Refusal::new(Code::NOT_READING, why));
        }
        Ok(())
    }

    pub fn poll_woken(&mut self) -> Option<ClientId> {
        let is_woken =
            |id: &ClientId| self.all.get(id.slot()).is_some_and(|it| it.id == *id && it.woken);
        std::iter::from_fn(|| self.woken.pop_front()).find(is_woken)
    }

    #[inline(always)]
    pub fn drain_output(
        &mut self,
        id: ClientId,
        queues: &Queues,
        cx: &Context,
        take: impl FnMut(&mut Output) -> bool,
    ) -> bool {
        let client = &mut self.all[id.slot()];
        if client.sleep.is_some()
            && client.outbox.is_empty()
            && let Some(asleep) = client.begin_sleep(queues, cx.now)
        {
            client.outbox.push(asleep, cx.now.steady);
        }
        client.woken = client.outbox.drain(cx.now.steady, take);
        client.woken
    }

    /// Notes whether a queue has a message that the client had no room for.
    #[inline]
    pub fn set_backlogged(&mut self, id: ClientId, backlogged: bool) {
        self.all[id.slot()].backlogged = backlogged;
    }

    /// Wakes a client that may have made room, so that its connection asks for more.
    #[inline]
    pub fn wake_if_backlogged(&mut self, id: ClientId) {
        if self[id].backlogged {
            self.wake(id);
        }
    }

    #[inline]
    pub(super) fn wake(&mut self, id: ClientId) {
        if !std::mem::replace(&mut self.all[id.slot()].woken, true) {
            self.woken.push_back(id);
        }
    }
}
