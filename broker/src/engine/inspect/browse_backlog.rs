//! Browses a backlog, which lies in its head, in the journal and among the unwritten messages.

use std::rc::Rc;

use super::browse::{MAX_PASSED, PageBuilder};
use super::{Browse, Inspector, MessageState, Preview, Source};
use crate::engine::journal::record::{QueueId, Read, ReadResult, Target};
use crate::engine::model::{Message, NEVER};
use crate::engine::queues::Queue;

impl Inspector<'_> {
    /// The request for a queue's oldest message that is not a dead letter.
    pub fn oldest(self, queue: &Queue) -> Option<Browse> {
        let request =
            |(from, state)| Browse { source: Source::Queue(queue.id(), state), from, limit: 1 };
        #[cfg(feature = "cluster")]
        if let Some(node) = self.node.filter(|_| queue.in_cluster()) {
            let (depth, _, oldest) = node.totals(queue.id());
            return (depth.waiting > 0).then(|| request((oldest, MessageState::Waiting)));
        }
        let retry = queue.retries().range(..).take(MAX_PASSED).find(|(_, it)| it.due.is_some());
        // Behind that many dead letters, the retry that is due first stands in for the oldest.
        let retry = retry.or_else(|| queue.retries().due(NEVER).next()).map(|(seq, _)| seq);
        let firsts = [
            (queue.backlog().first_seq(), MessageState::Waiting),
            (self.clients.in_flight(queue).map(|it| it.unacked.seq).min(), MessageState::InFlight),
            (retry, MessageState::Retrying),
        ];
        let firsts = firsts.into_iter().filter_map(|(seq, state)| Some((seq?, state)));
        firsts.min_by_key(|&(seq, _)| seq).map(request)
    }

    pub(super) fn backlog_read(
        self,
        id: QueueId,
        request: &Browse,
        max_bytes: usize,
    ) -> Option<Read> {
        let backlog = self.queues[self.queues.find(id)?].backlog();
        let wanted = request.limit - backlog.head_from(request.from).take(request.limit).count();
        let (first, last) = backlog.tail_span().filter(|_| wanted > 0)?;
        let (first, last) = (first.max(request.from), last.min(self.cx.journal.written()));
        let usual = (backlog.bytes() / backlog.messages().max(1)) as usize;
        let enough = (wanted - 1).saturating_mul(usual + Message::MEMORY_OVERHEAD + 32) + 1;
        (first <= last).then_some(Read::Backlog {
            queue: id,
            first,
            last,
            max_bytes: max_bytes.min(enough),
        })
    }

    /// `Err` is the position at which the page ended early.
    pub(super) fn browse_backlog(
        self,
        id: QueueId,
        from: u64,
        read: Option<(&Read, &ReadResult)>,
        page: &mut PageBuilder,
    ) -> Result<(), u64> {
        let Some(backlog) = self.queues.find(id).map(|key| self.queues[key].backlog()) else {
            return Ok(());
        };
        let mut add = |message: &Rc<Message>| {
            page.add(Preview { message: message.clone(), failures: 0, due_at: None })
        };
        backlog.head_from(from).try_for_each(&mut add)?;
        let Some((first, last)) = backlog.tail_span() else { return Ok(()) };
        let mut next = first.max(from);
        // If the head was unloaded during the read, the result is not what comes next.
        if let Some((&Read::Backlog { first, .. }, result)) = read
            && first <= next
        {
            let messages = result.messages(self.cx.budget.traffic()).map(|(message, _)| message);
            messages.filter(|message| message.seq >= next).try_for_each(|message| add(&message))?;
            next = next.max(result.next);
        }
        if next <= last.min(self.cx.journal.written()) {
            return Err(next);
        }
        for (passed, (message, targets)) in
            self.cx.journal.pending().messages_from(next).enumerate()
        {
            match message.seq {
                seq if seq > last => break,
                seq if passed == MAX_PASSED => return Err(seq),
                _ if Target::find(targets, id).is_some() => add(message)?,
                _ => {}
            }
        }
        Ok(())
    }
}
