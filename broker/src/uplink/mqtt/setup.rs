//! The requests between the CONNACK and the first message: the subscriptions, and the online state.
//! They go one at a time, so that it is clear which one the upstream closes on.

use std::collections::VecDeque;

use crate::config::UplinkSettings;
use crate::engine::{NEVER, Quoted};
use crate::protocol::upstream::{Negotiated, Reason};

/// The most filters in a SUBSCRIBE. AWS IoT Core takes 8, and Azure Event Grid 10.
const MAX_FILTERS: usize = 8;
/// The least time between two, in milliseconds. Azure Event Grid takes five a second.
const SUBSCRIBE_INTERVAL: u64 = 250;

pub struct Setup {
    steps: VecDeque<Step>,
    /// When the first step was sent, if it has been.
    sent_at: Option<u64>,
    next_subscribe_at: u64,
}

enum Step {
    Subscribe(Vec<String>),
    State(String),
}

impl Setup {
    pub fn new(settings: &UplinkSettings) -> Self {
        let filters = Vec::from_iter(settings.remote_filters());
        let subscribes = filters.chunks(MAX_FILTERS).map(|filters| Step::Subscribe(filters.into()));
        let steps = subscribes.chain(settings.remote_state_topic().map(Step::State)).collect();
        Self { steps, sent_at: None, next_subscribe_at: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    /// When the request that awaits its answer was sent.
    pub fn waiting_since(&self) -> Option<u64> {
        self.sent_at
    }

    /// Appends the next request if it is due. Returns when to call again.
    pub fn put_next(
        &mut self,
        settings: &UplinkSettings,
        negotiated: &Negotiated,
        now: u64,
        out: &mut Vec<u8>,
    ) -> u64 {
        match self.steps.front().filter(|_| self.sent_at.is_none()) {
            None => {}
            Some(Step::Subscribe(_)) if now < self.next_subscribe_at => {
                return self.next_subscribe_at;
            }
            Some(Step::Subscribe(filters)) => {
                negotiated.put_subscribe(filters, out);
                (self.sent_at, self.next_subscribe_at) = (Some(now), now + SUBSCRIBE_INTERVAL);
            }
            Some(Step::State(topic)) => {
                negotiated.put_state(topic, &settings.state_online, out);
                self.sent_at = negotiated.acks.then_some(now);
                self.steps.pop_front_if(|_| !negotiated.acks);
            }
        }
        NEVER
    }

    /// Takes a SUBACK, and returns a line for each filter that it refuses.
    pub fn handle_subscribed(&mut self, codes: &[u8]) -> Vec<String> {
        let Some(Step::Subscribe(filters)) = self.finish(|it| matches!(it, Step::Subscribe(_)))
        else {
            return Vec::new();
        };
        let refused = filters.iter().zip(codes).filter(|(_, code)| **code >= 0x80);
        Vec::from_iter(refused.map(|(filter, &code)| {
            format!("the upstream refused the filter {}: {}", Quoted(filter), Reason::of_code(code))
        }))
    }

    /// Takes the PUBACK of the online state, and returns a line if that is a refusal.
    pub fn handle_ack(&mut self, refusal: Option<Reason>) -> Option<String> {
        self.finish(|step| matches!(step, Step::State(_)))?;
        Some(format!("the upstream refused the message to state_topic: {}", refusal?))
    }

    /// Names the request that awaits its answer, as the end of a sentence.
    pub fn describe_wait(&self) -> Option<String> {
        Some(match self.sent_at.and(self.steps.front())? {
            Step::Subscribe(filters) => format!(
                ", while the subscription to {}{} was unanswered; check that it allows the filters of in",
                Quoted(&filters[0]),
                if filters.len() > 1 { " and others" } else { "" }
            ),
            Step::State(topic) => format!(
                ", while the state on {} was unanswered; check that it allows a retained message there",
                Quoted(topic)
            ),
        })
    }

    fn finish(&mut self, is_answered: fn(&Step) -> bool) -> Option<Step> {
        let step = self.steps.pop_front_if(|step| self.sent_at.is_some() && is_answered(step))?;
        self.sent_at = None;
        Some(step)
    }
}
