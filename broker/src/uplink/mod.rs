//! Forwarding to and from a broker elsewhere. `docs/uplink.md` says what is promised.
//!
//! An uplink's backlog is an ordinary session. For each connection a [`member`] attaches to that
//! session, its `sender` chooses what goes next, and `mqtt` or `native` sends it. `pace` and
//! `suspects` keep what one connection learns for the next. This file connects and reconnects.

mod bans;
mod dial;
mod member;
#[cfg(feature = "mqtt")]
mod mqtt;
mod native;
mod pace;
mod sender;
mod subject;
mod suspects;

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use motemq_client::internals::Traffic;
use motemq_client::sans_io::Backoff;

use crate::config::{UplinkSettings, Upstream};
use crate::engine::{Engine, Filter, Throttle};
use crate::error::{Error, ErrorKind};
use crate::hub::Hub;
use pace::Pace;
use suspects::{Ending, Suspects};

/// An uplink's state that is kept between connections.
struct Uplink {
    index: usize,
    settings: UplinkSettings,
    client_id: String,
    backoff: Backoff,
    pace: Pace,
    suspects: Suspects,
    traffic: Traffic,
    /// Multiplies the time that a large message may take.
    patience: u64,
    /// Whether the upstream was a MoteMQ, at the last connection over MQTT 5.
    #[cfg(feature = "mqtt")]
    is_motemq: Option<bool>,
    /// The keep-alive to ask for while large messages need longer than the one in the settings, or 0.
    #[cfg(feature = "mqtt")]
    long_keep_alive_s: u16,
    log: Throttle,
}

/// Why a connection ended, or could not be made.
#[derive(Debug)]
struct Failure {
    why: String,
    ending: Ending,
}

/// Opens the queues of all uplinks, and starts a task for each.
pub fn start(hub: &Rc<Hub>, uplinks: Vec<UplinkSettings>, seed: u64) -> Result<(), Error> {
    for settings in uplinks {
        let open = |engine: &mut Engine| {
            let filters = settings.local_filters().map(|filter| Filter::stored(&filter));
            let url = settings.upstream.to_string();
            let index = engine.add_uplink(&settings.name, url, &filters.collect::<Vec<_>>())?;
            Ok((index, engine.uplink_identity(index)))
        };
        let (index, identity) =
            hub.turn(|core| open(&mut core.engine)).map_err(|why: crate::engine::Refusal| {
                Error::new(ErrorKind::Config, format_args!("uplink {}: {why}", settings.name))
            })?;
        // Every MQTT broker must take 23 letters and digits [MQTT-3.1.3-5].
        let client_id = settings.client_id.clone().unwrap_or(format!("motemq{identity:016x}"));
        let uplink = Uplink {
            index,
            client_id,
            backoff: Backoff::new(seed ^ identity),
            pace: Pace::new(settings.rate, settings.message_rate),
            suspects: Suspects::new(2000 * u64::from(settings.keep_alive_s)),
            traffic: Traffic::default(),
            patience: 1,
            #[cfg(feature = "mqtt")]
            is_motemq: None,
            #[cfg(feature = "mqtt")]
            long_keep_alive_s: 0,
            log: Throttle::default(),
            settings,
        };
        tokio::task::spawn_local(uplink.run(hub.clone()));
    }
    Ok(())
}

impl Uplink {
    async fn run(mut self, hub: Rc<Hub>) {
        loop {
            let failure = match &self.settings.upstream {
                #[cfg(feature = "mqtt")]
                Upstream::Mqtt { .. } => Box::pin(mqtt::serve(&hub, &mut self)).await,
                Upstream::Native(_) => Box::pin(native::serve(&hub, &mut self)).await,
            };
            if hub.turn(|core| core.engine.is_stopping()) {
                return;
            }
            hub.turn(|core| {
                self.count_traffic(&mut core.engine);
                self.report(&mut core.engine, &failure.why);
            });
            tokio::time::sleep(Duration::from_millis(self.backoff.next_ms())).await;
        }
    }

    fn count_traffic(&self, engine: &mut Engine) {
        let ((sent, received), wall) = (self.traffic.take(), engine.now().wall);
        engine.uplink_status(self.index).add_traffic(sent, received, wall);
    }

    /// Records an error in the uplink's status, and logs it unless it repeats the last one.
    fn report(&mut self, engine: &mut Engine, why: &str) {
        let now = engine.now();
        let status = engine.uplink_status(self.index);
        // The text may quote the upstream, so it is shortened and cleaned.
        let why = why[..why.floor_char_boundary(400)].replace(char::is_control, " ");
        let repeated = status.last_error.as_ref() == Some(&why)
            && status.last_error_at_ms.is_some_and(|at| now.wall.abs_diff(at) < 60_000);
        if !repeated && self.log.pass(now.steady).is_some() {
            tracing::warn!("uplink {}: {why}", self.settings.name);
        }
        (status.last_error, status.last_error_at_ms) = (Some(why), Some(now.wall));
    }
}

impl Failure {
    fn new(why: impl Display) -> Self {
        Self { why: why.to_string(), ending: Ending::Unrelated }
    }
}
