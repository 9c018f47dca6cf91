//! Publishes alerts and summaries as ordinary messages.

use std::rc::Rc;
use std::time::Duration;

use motemq_wire::Receipt;
use motemq_wire::options::{CONTENT_TYPE, PutOption};

use super::HistoryService;
use crate::engine::{Engine, Name, Publish, Refusal, Topic};
use crate::history::History;
use crate::local_client::LocalClient;

/// How many messages one turn publishes.
const BATCH: u64 = 64;
/// The wait after the engine has had no room for one.
const RETRY_DELAY: Duration = Duration::from_secs(1);

impl HistoryService {
    /// Publishes the summaries of unfinished periods, and whatever else is waiting.
    pub fn publish_last(&self) {
        while self.with(|history, _| (history.stop(), !history.outbox.is_empty()).1)
            && self.publish_some().is_ok()
        {}
    }

    pub(super) async fn run_publisher(self: Rc<Self>) {
        loop {
            self.with(History::handle_due);
            match self.with(|history, _| (!history.outbox.is_empty(), history.deadline())) {
                (false, deadline) => self.sleep(&self.shared.publisher, deadline).await,
                _ if self.publish_some().is_ok() => tokio::task::yield_now().await,
                _ => tokio::time::sleep(RETRY_DELAY).await,
            }
        }
    }

    /// It does not wait for the confirms: the engine stores a message whether or not anyone does.
    fn publish_some(&self) -> Result<(), Refusal> {
        let client = LocalClient::connect(&self.hub, Some(Name::operator()), 0)?;
        self.shared.is_publishing.set(true);
        let publish = |engine: &mut Engine, number| {
            let Some(message) = self.shared.history.borrow_mut().outbox.pop() else {
                return Ok(());
            };
            let (topic, mut options) = (Topic::stored(&message.topic), Vec::new());
            options.put_option(CONTENT_TYPE, b"application/json");
            message.taken_at.into_iter().for_each(|time| options.put_taken_at(time));
            let (payload, retain) = (message.payload.as_bytes(), message.retain);
            let receipt = Some(Receipt { number, behind: 0 });
            let publish = Publish {
                topic: &topic,
                options: &options,
                payload,
                retain,
                due: None,
                ttl: None,
                receipt,
            };
            engine.try_publish(client.id, &publish, None).or_else(|refusal| {
                engine.refuse(client.id, number, refusal.clone());
                if !Refusal::is_temporary(refusal.code) {
                    return Ok(());
                }
                self.shared.history.borrow_mut().outbox.put_back(message);
                Err(refusal)
            })
        };
        let result = self
            .hub
            .turn(|core| (1..=BATCH).try_for_each(|number| publish(&mut core.engine, number)));
        self.shared.is_publishing.set(false);
        result
    }
}
