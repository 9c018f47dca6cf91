//! `motemq bench`: puts a load on a broker, and reports the results.
//!
//! A [`scenario`] connects [`peer`]s on an [`event_loop`], and sends a [`workload`] of numbered
//! messages through them, which each consumer's [`counter`] checks. Only the peers know the
//! protocol, so every broker gets the same load. It all runs on one thread, and a flood takes no
//! allocation or clock read per message, because the broker often shares the machine.

mod counter;
mod event_loop;
mod peer;
mod reading;
mod report;
mod scenario;
mod target;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{ValueEnum, value_parser};
use serde::Serialize;

use self::target::Target;
use super::Outcome;
use super::serve::raise_file_limit;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Set by Ctrl-C, which ends a run early but still reports and cleans up.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// One broker: a URL as for pub except serial://, or mqtt:// or mqtts:// for any MQTT 3.1.1 broker
    url: String,
    /// The shape of the load
    #[arg(long, value_enum, default_value = "one-to-one")]
    scenario: Scenario,
    /// 0 or 1 [default: 1 for fill and drain, else 0]
    #[arg(long, value_parser = value_parser!(u8).range(0..=1))]
    qos: Option<u8>,
    /// Bytes in each payload: at least 8, or for site 45
    #[arg(long, value_name = "BYTES", default_value_t = 64, value_parser = value_parser!(u32).range(8..=1 << 24))]
    size: u32,
    /// Publishers for fan-in and site, consumers for fan-out, connections for idle [default: 100; site and idle: 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    clients: Option<u16>,
    /// Messages a second for site, from all its publishers together [default: 10000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// How many topics each publisher takes in turn
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "alias", value_parser = value_parser!(u16).range(1..))]
    topics: u16,
    /// Stop after publishing this many messages; for drain, how many to expect
    #[arg(long, value_name = "N", required_if_eq("scenario", "drain"), value_parser = value_parser!(u64).range(1..=counter::MAX_COUNT))]
    count: Option<u64>,
    /// Stop after this long [default: 3s, or 10m with --count]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// How many messages may be published but not yet received [default: 256 KiB of payload, from 8 to 4096]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    window: Option<u16>,
    /// Consume from a group, or over MQTT from a persistent session
    #[arg(long)]
    durable: bool,
    /// Publish to a topic alias (not over MQTT)
    #[arg(long)]
    alias: bool,
    /// Names the topic, queues and clients, so that drain can find what fill left [default: random]
    #[arg(long, required_if_eq("scenario", "drain"), value_parser = parse_name)]
    name: Option<String>,
    /// How long the broker may stay silent
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tls: super::tls::Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Scenario {
    /// One publisher and one consumer
    OneToOne,
    /// Many publishers and one consumer
    FanIn,
    /// One publisher, and many consumers that each get every message
    FanOut,
    /// Devices that each send JSON readings to their own topic at a steady rate, and three consumers
    Site,
    /// One message at a time, timed from publisher to consumer
    RoundTrip,
    /// Open many connections, and hold them
    Idle,
    /// Make an empty durable queue, publish to it with no consumer, and leave it for drain
    Fill,
    /// Take and check what fill left, then delete its queue
    Drain,
}

/// The arguments, checked and with their defaults.
struct Plan {
    target: Target,
    #[cfg(feature = "tls")]
    tls: motemq_client::Tls,
    scenario: Scenario,
    name: String,
    qos: u8,
    size: usize,
    clients: usize,
    /// Messages a second, for a site.
    rate: Option<u32>,
    topics: usize,
    count: u64,
    duration: Duration,
    window: usize,
    durable: bool,
    alias: bool,
    timeout: Duration,
}

pub fn run(args: Args) -> Outcome {
    let json = args.json;
    let plan = Plan::new(args)?;
    raise_file_limit();
    catch_ctrl_c()?;
    scenario::run(&plan)?.print(json)
}

impl Plan {
    /// Small enough for a broker's queues and for socket buffers, so that nothing need be dropped.
    const WINDOW_BYTES: usize = 256 * 1024;
    /// A limit is needed because a publisher keeps its window in memory until it is confirmed.
    const MAX_WINDOW_BYTES: usize = 256 * 1024 * 1024;
    /// Each publisher keeps its topics in memory.
    const MAX_TOPICS: usize = 1_000_000;

    fn new(args: Args) -> Result<Self> {
        let Args { scenario, count, .. } = args;
        let target = Target::parse(&args.url)?;
        args.tls.check(&args.url)?;
        if args.alias && target.scheme == target::Scheme::Mqtt {
            return Err("MQTT 3.1.1 has no topic aliases; leave out --alias".into());
        }
        let stored = matches!(scenario, Scenario::Fill | Scenario::Drain);
        let qos = args.qos.unwrap_or(stored.into());
        if stored && qos == 0 {
            return Err("fill and drain count confirmed messages; leave out --qos 0".into());
        }
        let clients = match (scenario, args.clients) {
            (Scenario::FanIn | Scenario::FanOut, clients) => clients.unwrap_or(100),
            (Scenario::Site | Scenario::Idle, clients) => clients.unwrap_or(1000),
            (_, None) => 1,
            (_, Some(_)) => {
                return Err("--clients needs --scenario fan-in, fan-out, site or idle".into());
            }
        };
        if usize::from(clients).saturating_mul(args.topics.into()) > Self::MAX_TOPICS {
            return Err("that is over a million topics; lower --clients or --topics".into());
        }
        let size = args.size as usize;
        let rate = match (scenario, args.rate) {
            (Scenario::Site, _) if size < reading::MIN_BYTES => {
                return Err(format!("a reading needs --size {} or more", reading::MIN_BYTES).into());
            }
            (Scenario::Site, rate) => Some(rate.unwrap_or(10_000)),
            (_, None) => None,
            (_, Some(_)) => return Err("--rate needs --scenario site".into()),
        };
        let window = match (scenario, args.window) {
            (Scenario::RoundTrip, None | Some(1)) => 1,
            (Scenario::RoundTrip, _) => {
                return Err("round-trip sends one message at a time; leave out --window".into());
            }
            (_, Some(window)) => window.into(),
            (_, None) => (Self::WINDOW_BYTES / size).clamp(8, 4096),
        };
        if window.saturating_mul(size) > Self::MAX_WINDOW_BYTES {
            return Err("the window would hold over 256 MiB; lower --window or --size".into());
        }
        let duration = Duration::from_secs(if count.is_some() { 600 } else { 3 });
        Ok(Self {
            target,
            #[cfg(feature = "tls")]
            tls: args.tls.load()?,
            scenario,
            name: args.name.unwrap_or_else(|| format!("{:08x}", random() as u32)),
            qos,
            size,
            clients: clients.into(),
            rate,
            topics: args.topics.into(),
            count: count.unwrap_or(counter::MAX_COUNT),
            duration: args.duration.unwrap_or(duration),
            window,
            durable: args.durable || stored,
            alias: args.alias,
            timeout: args.timeout,
        })
    }

    /// The topics of the publisher with this number. Only a site's publishers have their own.
    fn topics(&self, publisher: usize) -> Vec<String> {
        let first = if self.scenario == Scenario::Site { publisher * self.topics } else { 0 };
        (first..first + self.topics).map(|number| self.below_name(number)).collect()
    }

    /// What the consumers subscribe to.
    fn filter(&self) -> String {
        self.below_name('#')
    }

    /// A run with one topic needs no level below its name.
    fn below_name(&self, level: impl std::fmt::Display) -> String {
        match (self.scenario, self.topics) {
            (Scenario::Site, _) | (_, 2..) => format!("bench/{}/{level}", self.name),
            _ => format!("bench/{}", self.name),
        }
    }

    fn publishers(&self) -> usize {
        if matches!(self.scenario, Scenario::FanIn | Scenario::Site) { self.clients } else { 1 }
    }

    /// Each publisher's part of the window.
    fn share(&self) -> usize {
        (self.window / self.publishers()).max(1)
    }
}

/// Every MQTT broker must take client ids of up to 23 letters and digits [MQTT-3.1.3-5].
fn parse_name(name: &str) -> std::result::Result<String, &'static str> {
    let fits = (1..=16).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric());
    if fits { Ok(name.into()) } else { Err("use 1 to 16 letters and digits") }
}

fn random() -> u64 {
    getrandom::u64().expect("the system has a source of random numbers")
}

/// The first Ctrl-C sets [`INTERRUPTED`], and the second exits.
fn catch_ctrl_c() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    std::thread::spawn(move || {
        while runtime.block_on(tokio::signal::ctrl_c()).is_ok() {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(130);
            }
        }
    });
    Ok(())
}

fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}
