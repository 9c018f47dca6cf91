//! `motemq serve`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use motemq::{Broker, Config};
use rustix::process::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Outcome, systemd};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config_flags: ConfigFlags,
    /// Serve HTTP here, or "off" [default: port 8602]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Serve HTTPS here, or "off" [default: port 8603, with a TLS listener and no --http]
    #[arg(long, value_name = "ADDR")]
    https: Option<String>,
    /// Take messages here instead of on TCP 18602 and 1883 and UDP 18602, as in
    /// tcp://0.0.0.0:18602; also udp://, tls://, quic://, mqttsn:// or serial://; may be repeated
    #[arg(long, value_name = "URL")]
    listen: Vec<String>,
    /// What a confirm waits for: sync, interval or snapshot [default: sync]
    #[arg(long, value_name = "MODE")]
    durability: Option<String>,
    /// Forward every topic to this broker, as in mqtt://HOST:1883; also mqtts:// or a MoteMQ's
    /// URL; may be repeated
    #[arg(long, value_name = "URL")]
    uplink: Vec<String>,
    /// Be a node of the cluster on these NATS servers, as in nats://A,nats://B,nats://C
    #[arg(long, value_name = "URLS")]
    cluster: Option<String>,
    /// What a confirm waits for in a cluster: replicated or local [default: replicated]
    #[arg(long, value_name = "MODE")]
    cluster_confirm: Option<String>,
}

/// The flags that say where a broker's settings and data are.
#[derive(clap::Args)]
pub struct ConfigFlags {
    /// Read settings from this TOML file; flags and MOTEMQ_* variables override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for the broker's data [default: motemq-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
}

impl ConfigFlags {
    pub fn config(self) -> Result<Config, motemq::Error> {
        let file = self.config.or_else(|| variable("MOTEMQ_CONFIG").map(PathBuf::from));
        let config = file.into_iter().try_fold(Config::default(), Config::with_file)?.with_env()?;
        self.data_dir.iter().try_fold(config, |config, folder| config.with("data_dir", folder))
    }
}

/// The settings that `args` ask for.
pub fn config(args: Args) -> Result<Config, motemq::Error> {
    let mut config = args.config_flags.config()?;
    let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
    for (key, value) in [
        ("server.http", args.http),
        ("server.https", args.https),
        ("server.listen", list(args.listen)),
        ("uplink", list(args.uplink)),
        ("cluster.urls", args.cluster),
        ("cluster.confirm", args.cluster_confirm),
        ("durability", args.durability),
    ] {
        config = value.iter().try_fold(config, |config, value| config.with(key, value))?;
    }
    config.check_reachable().map(|()| config)
}

pub fn run(args: Args) -> Outcome {
    let config = config(args)?;
    start_logging()?;
    raise_file_limit();
    motemq::own_process();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        // The handlers are set before the banner is printed, so that whoever has read it can stop
        // the broker cleanly.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut save = signal(SignalKind::user_defined1())?;
        let broker = Broker::start(config)?;
        // The broker keeps serving if standard output is closed.
        let _ = writeln!(std::io::stdout(), "{}", broker.banner());
        systemd::notify(NotifyState::Ready);
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => broker.reload().unwrap_or_else(|error| tracing::error!("{error}")),
                // If the broker hangs, `status` does not return, and systemd restarts it.
                () = systemd::watchdog_due() => {
                    broker.status()?;
                    systemd::notify(NotifyState::Watchdog);
                }
                _ = save.recv() => match broker.save() {
                    Ok(()) => tracing::info!("saved a snapshot"),
                    Err(error) => tracing::error!("{error}"),
                },
            }
        }
        systemd::notify(NotifyState::Stopping);
        broker.stop()?;
        tracing::info!("saved and stopped");
        Ok(())
    })
}

/// Raises the limit on open files. Each connection takes one, and the usual limit is only 1,024.
pub fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // Where that is refused the old limit stays, and the log says so if it is ever reached.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// An empty variable counts as unset, since that is how templates leave one.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn start_logging() -> Outcome {
    let level = variable("MOTEMQ_LOG")
        .map_or(Ok(LevelFilter::INFO), |level| level.to_string_lossy().parse());
    let level = level.map_err(|_| "bad MOTEMQ_LOG: use off, error, warn, info or debug")?;
    let logger = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // Libraries log only at debug level, since they report every attempt to connect.
    let others = if level < LevelFilter::DEBUG { LevelFilter::OFF } else { level };
    let targets = Targets::new().with_target("motemq", level).with_default(others);
    logger.with_writer(std::io::stderr).log_internal_errors(false).finish().with(targets).init();
    Ok(())
}
