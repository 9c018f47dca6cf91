//! Adds and removes alerts, with their webhooks, and stores those that come through the API.

use std::io;

use motemq_wire::Code;
use tokio::task::JoinHandle;

use super::{HistoryService, webhook};
use crate::config::{AlertKeys, alert_from_keys};
use crate::engine::{Quoted, Refusal};
use crate::history::{ALERT_PREFIX, ALERTS_FILE, AlertRule};

/// Each message is compared with each alert's filter.
const MAX_ALERTS: usize = 256;

/// The alerts that came through the API, and then for each alert and topic when it was last seen.
type Stored = (Vec<AlertKeys>, Vec<(String, String, u64)>);

#[derive(Default)]
pub struct Managed {
    /// The alerts that came through the API, by name, as they were given.
    stored: Vec<(String, AlertKeys)>,
    webhooks: Vec<(String, JoinHandle<()>)>,
}

impl HistoryService {
    /// Adds an alert for good, or replaces one that was added in this way.
    pub async fn put_alert(&self, rule: AlertRule, keys: AlertKeys) -> Result<(), Refusal> {
        self.check_unconfigured(&rule.name)?;
        let others = self
            .with(|history, _| history.alerts.iter().filter(|it| it.0.name != rule.name).count());
        if others >= MAX_ALERTS {
            let why = format_args!(
                "there are {MAX_ALERTS} alerts already; cover more topics with + or #"
            );
            return Err(Refusal::new(Code::NOT_ALLOWED, why));
        }
        self.add_alert(rule, Some(keys));
        self.delete_unused_webhooks();
        self.save_alerts().await.map_err(unsaved)
    }

    /// One key of an alert that was added in that way, with its value.
    pub fn stored_key(&self, name: &str, key: &str) -> Option<(String, String)> {
        let managed = self.alerts.borrow();
        managed.stored.iter().find(|it| it.0 == name)?.1.iter().find(|it| it.0 == key).cloned()
    }

    pub async fn remove_alert(&self, name: &str) -> Result<(), Refusal> {
        self.check_unconfigured(name)?;
        if !self.with(|history, _| history.alerts.remove(name, &mut history.outbox)) {
            return Err(Refusal::new(
                Code::NOT_FOUND,
                format_args!("there is no alert {}", Quoted(name)),
            ));
        }
        self.forget(name);
        self.delete_unused_webhooks();
        self.save_alerts().await.map_err(unsaved)
    }

    pub(super) fn restore_alerts(&self, file: io::Result<Option<Vec<u8>>>) {
        let parse =
            |bytes: Vec<u8>| postcard::from_bytes::<Stored>(&bytes).map_err(io::Error::other);
        let loaded = file.and_then(|bytes| bytes.map(parse).transpose());
        if let Err(error) = &loaded {
            tracing::error!(
                "cannot read the alerts that were made through the API: {error}; make them again"
            );
        }
        let (is_whole, (stored, seen)) =
            (loaded.is_ok(), loaded.ok().flatten().unwrap_or_default());
        for keys in stored {
            match alert_from_keys(&keys) {
                Ok(rule) if self.check_unconfigured(&rule.name).is_err() => {}
                Ok(rule) => self.add_alert(rule, Some(keys)),
                Err((_, why)) => {
                    tracing::error!("an alert that was made through the API is left out: {why}")
                }
            }
        }
        self.settings.alerts.iter().for_each(|rule| self.add_alert(rule.clone(), None));
        // An alert that could not be read may be back after the next start.
        if is_whole {
            self.delete_unused_webhooks();
        }
        self.hub.turn(|core| {
            let (history, now) = (&mut *self.shared.history.borrow_mut(), core.engine.now().steady);
            // On a node, the states are not this broker's own.
            for state in
                core.engine.inspect().retained_under(ALERT_PREFIX).filter(|_| !core.is_node())
            {
                history.alerts.restore_state(
                    &state.topic,
                    state.payload(),
                    now,
                    &mut history.outbox,
                );
            }
            seen.iter()
                .for_each(|(name, topic, time)| history.alerts.restore_seen(name, topic, *time));
        });
    }

    pub(super) async fn save_alerts(&self) -> io::Result<()> {
        let stored = self.alerts.borrow().stored.iter().map(|it| it.1.clone()).collect();
        let stored: Stored = (stored, self.with(|history, _| history.alerts.take_seen()));
        let bytes = postcard::to_extend(&stored, Vec::new()).map_err(io::Error::other)?;
        self.run(move |store| store.save(ALERTS_FILE, &bytes)).await
    }

    fn add_alert(&self, rule: AlertRule, keys: Option<AlertKeys>) {
        self.forget(&rule.name);
        let managed = &mut *self.alerts.borrow_mut();
        managed.stored.extend(keys.map(|keys| (rule.name.clone(), keys)));
        let task = rule.webhook.clone().map(|it| webhook::start(&self.hub, &rule.name, it));
        managed.webhooks.extend(task.map(|task| (rule.name.clone(), task)));
        self.with(|history, now| history.alerts.set(rule, now.steady, &mut history.outbox));
    }

    fn forget(&self, name: &str) {
        let managed = &mut *self.alerts.borrow_mut();
        managed.stored.retain(|it| it.0 != name);
        managed.webhooks.extract_if(.., |it| it.0 == name).for_each(|(_, task)| task.abort());
    }

    fn delete_unused_webhooks(&self) {
        let managed = self.alerts.borrow();
        webhook::delete_groups(&self.hub, &|name| !managed.webhooks.iter().any(|it| it.0 == name));
    }

    fn check_unconfigured(&self, name: &str) -> Result<(), Refusal> {
        let why = if self.settings.alerts.iter().any(|rule| rule.name == name) {
            "that alert is in the config file; change it there"
        } else if self.hub.turn(|core| core.is_node()) {
            "a node of a cluster sees only some of the messages, and so has no alerts"
        } else {
            return Ok(());
        };
        Err(Refusal::new(Code::NOT_ALLOWED, why))
    }
}

fn unsaved(error: io::Error) -> Refusal {
    let why =
        format_args!("it is done, but could not be stored ({error}), so a restart would undo it");
    Refusal::new(Code::STORAGE, why)
}
