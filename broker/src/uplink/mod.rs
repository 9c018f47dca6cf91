//! Forwarding to and from a broker elsewhere. `docs/uplink.md` says what is promised.
//!
//! An uplink's backlog is an ordinary session. For each connection a [`member`] attaches to that
//! session, and `mqtt` or `native` sends its messages. This file connects and reconnects.

mod member;
#[cfg(feature = "mqtt")]
mod mqtt;
mod native;

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use motemq_client::sans_io::Backoff;

use crate::config::{UplinkSettings, Upstream};
use crate::engine::{Engine, Filter, Throttle};
use crate::error::{Error, ErrorKind};
use crate::hub::Hub;
use member::{PoisonCandidate, RateLimiter};

/// The time allowed from the DNS lookup to the CONNACK. A satellite link takes several seconds for
/// a round trip.
#[cfg(feature = "mqtt")]
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// An uplink's state that is kept between connections.
struct Uplink {
    index: usize,
    settings: UplinkSettings,
    client_id: String,
    backoff: Backoff,
    rate_limiter: RateLimiter,
    poison_candidate: Option<PoisonCandidate>,
    log: Throttle,
}

/// Why a connection ended, or could not be made.
#[derive(Debug)]
struct Failure {
    why: String,
    /// Whether the first in-flight message could be the cause.
    may_be_poison: bool,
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
        let (backoff, rate_limiter) =
            (Backoff::new(seed ^ identity), RateLimiter::new(settings.rate));
        let log = Throttle::default();
        let uplink = Uplink {
            index,
            settings,
            client_id,
            backoff,
            rate_limiter,
            poison_candidate: None,
            log,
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
            hub.turn(|core| self.report(&mut core.engine, &failure.why));
            tokio::time::sleep(Duration::from_millis(self.backoff.next_ms())).await;
        }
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
        Self { why: why.to_string(), may_be_poison: false }
    }

    #[cfg(feature = "mqtt")]
    fn may_be_poison(why: impl Display) -> Self {
        Self { may_be_poison: true, ..Self::new(why) }
    }
}
