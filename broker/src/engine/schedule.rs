//! Messages that are routed later.

use std::collections::BTreeMap;
use std::rc::Rc;

use motemq_wire::Code;

use super::journal::Fired;
use super::load::LOAD_MESSAGES;
use super::model::{ClientId, Due, Holder, Message, NEVER, Name, Refusal};
use super::permit::may_still_publish;
use super::publish::Safety;
use super::record::{Found, Origin, Read, Receipt, Record, Targets};
use super::state::{Entry, Fact};
use super::{DropCause, Engine, Wish};

impl Engine {
    /// Withdraws a scheduled message. Answers `number`.
    pub fn cancel(&mut self, client: ClientId, number: u64, id: u64) {
        if self.may_cancel(client, id) && self.unschedule(id) {
            self.answer_when_safe(client, number, self.last_seq);
        } else if self.is_node() {
            let account = &self.clients[client.slot()].account;
            let owner = Some(account.owner).filter(|_| account.key() != Some(Name::operator()));
            self.ask_cluster(client, number, Wish::Cancel { id, owner });
        } else {
            self.refuse(client, number, Self::not_waiting(id));
        }
    }

    pub fn not_waiting(id: u64) -> Refusal {
        let why = format_args!(
            "message {id} is not waiting: it was routed or cancelled, or this account never scheduled it"
        );
        Refusal::new(Code::NOT_FOUND, why)
    }

    pub(super) fn schedule(
        &mut self,
        message: Message,
        due: Due,
        receipt: Option<Receipt>,
    ) -> Safety {
        let seq = message.seq;
        self.schedules.insert(seq, due, message.size(), &self.accounts.by_owner(message.owner));
        message.holders.set(1);
        let (message, origin) = (Rc::new(message), Origin::Scheduled(due));
        let fact = Fact::Message { message, origin, targets: Targets::new(), receipt };
        self.push_entry(Entry { seq, due: self.lazy_due(), fact });
        Safety::Disk
    }

    pub(super) fn schedule_deadline(&self) -> u64 {
        if self.schedules_are_waiting() { NEVER } else { self.schedules.deadline(self.now) }
    }

    /// Routes a bounded batch of what is due. The deadline brings the rest, after others' turns.
    pub(super) fn fire_schedules(&mut self) {
        if self.schedule_deadline() <= self.now.steady {
            self.fire_due(&BTreeMap::new());
        }
    }

    pub(super) fn schedule_read(&mut self, max_bytes: usize) -> Option<Read> {
        if !self.journal.schedules_want_read {
            return None;
        }
        let due = self.schedules.due(self.now, LOAD_MESSAGES);
        let seqs = self.pick_written(due.into_iter(), max_bytes);
        self.journal.schedules_want_read = !seqs.is_empty();
        self.journal.schedules_want_read.then_some(Read::Bodies { queue: None, seqs })
    }

    pub(super) fn fire_found(&mut self, read: &Read, found: &Found) {
        self.journal.schedules_want_read = false;
        let mut topic = None;
        let revived = found.records.messages().map(|stored| self.revive(&stored, &mut topic));
        let bodies: BTreeMap<_, _> = revived.map(|message| (message.seq, message)).collect();
        if let Read::Bodies { seqs, .. } = read {
            for &id in seqs.iter().filter(|&id| *id < found.next && !bodies.contains_key(id)) {
                if self.unschedule(id) {
                    self.stats.note_drop(self.now.steady, DropCause::Missing, &"the schedule", 1);
                }
            }
        }
        self.fire_due(&bodies);
    }

    /// Whether firing has to wait for the disk: for bodies, or to write what has fired already.
    fn schedules_are_waiting(&self) -> bool {
        self.journal.schedules_want_read || self.is_congested()
    }

    fn fire_due(&mut self, bodies: &BTreeMap<u64, Rc<Message>>) {
        for (id, size) in self.schedules.due(self.now, LOAD_MESSAGES) {
            let Some(body) = bodies.get(&id).cloned().or_else(|| self.journal.pending.message(id))
            else {
                self.journal.schedules_want_read = true;
                return;
            };
            if self.withdrawals.take(&body) {
                self.unschedule(id);
                continue;
            }
            if !may_still_publish(
                &self.accounts.by_owner(body.owner),
                Holder::AnyClient,
                &body.topic,
            ) {
                self.unschedule(id);
                self.stats.note_drop(self.now.steady, DropCause::NotAllowed, &"the schedule", 1);
                continue;
            }
            self.schedules.remove(id);
            let seq = self.next_seq();
            self.journal.fired.push_back(Fired { seq, id, size });
            let mut message = body.reissued(seq, &self.traffic);
            message.expires_at = self.now.steady.saturating_add(body.expires_at);
            self.publish_own(message, Origin::Fired { id });
            if self.is_congested() {
                return;
            }
        }
    }

    pub fn unschedule(&mut self, id: u64) -> bool {
        let Some(size) = self.schedules.remove(id) else { return false };
        self.journal.garbage += u64::from(size);
        self.write_lazily(&Record::Unscheduled { id });
        true
    }
}
