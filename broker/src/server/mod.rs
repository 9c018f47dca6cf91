//! A running broker: its two threads, and the handle that another program holds.

mod bind;
mod follow;
mod listen;
mod run;
mod watch;

use std::net::SocketAddr;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::access::Rules;
use crate::config::{Config, Scheme};
use crate::engine::{DeadLetter, Refusal, Status};
use crate::error::{Error, ErrorKind};
use crate::hub::Core;
use bind::Listener;
use follow::Follower;

/// A broker, running on threads of its own. Dropping it stops it cleanly.
///
/// The methods block until the broker has answered. Most take microseconds; `start`, `save` and
/// `stop` wait for the disk.
///
/// ```no_run
/// let broker = motemq::Broker::start(motemq::Config::default())?;
/// println!("listening on {}", broker.urls().join(" "));
/// broker.stop()?;
/// # Ok::<(), motemq::Error>(())
/// ```
#[derive(Debug)]
pub struct Broker {
    urls: Vec<String>,
    http: Option<SocketAddr>,
    banner: String,
    /// Each caller waits for its answer, so this holds one request a thread at most.
    requests: UnboundedSender<Request>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

enum Request {
    Run(Box<dyn FnOnce(&mut Core) + Send>),
    Save(Sender<Result<(), Refusal>>),
    DeadLetters { queue: u64, position: u64, reply: Sender<Result<Vec<DeadLetter>, Refusal>> },
    Reload(Sender<Result<(), Error>>),
    Stop,
}

impl Broker {
    /// Recovers the data folder and starts to serve.
    pub fn start(config: Config) -> Result<Self, Error> {
        config.check()?;
        let follower = Follower::new(&config)?;
        // Ports first: finding one taken must leave the data folder untouched.
        let listeners = bind::bind_all(&config)?;
        let urls = listeners.iter().filter(|it| !it.scheme.is_http());
        let urls = urls.map(|it| format!("{}://{}", it.scheme, it.address)).collect();
        let http = listeners.iter().find(|it| it.scheme == Scheme::Http).map(|it| it.address);
        let banner = banner(&config, &follower.rules(), &listeners);
        let (requests, inbox) = unbounded_channel();
        let (started, start) = channel();
        let run = move || run::run(config, follower, listeners, inbox, started);
        let thread =
            std::thread::Builder::new().name("motemq".into()).spawn(run).map_err(system)?;
        let broker = Self { urls, http, banner, requests, thread: Some(thread) };
        match start.recv() {
            Ok(()) => Ok(broker),
            Err(_) => Err(broker.stop().err().unwrap_or_else(ended)),
        }
    }

    /// Where it takes messages, with the ports that were really bound. Each `tcp://` takes `ws://`
    /// too, and each `tls://` takes `wss://`.
    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    /// Where it serves HTTP, unless that is off.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http
    }

    /// A few lines for people: where it listens, where its data is, and who may connect.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// Its queues and counts.
    pub fn status(&self) -> Result<Status, Error> {
        self.run(|core| core.engine.status())
    }

    /// Takes a snapshot.
    pub fn save(&self) -> Result<(), Error> {
        self.ask(Request::Save)?.map_err(data)
    }

    /// Reads the certificate's files again. If they are bad, the old one stays in use.
    pub fn reload(&self) -> Result<(), Error> {
        self.ask(Request::Reload)?
    }

    /// A page of a queue's dead letters, from `position` on. Start at 0; the last page is empty.
    pub fn dead_letters(&self, queue: u64, position: u64) -> Result<Vec<DeadLetter>, Error> {
        self.ask(|reply| Request::DeadLetters { queue, position, reply })?.map_err(data)
    }

    /// Gives the dead letter at `position`, or all of them, fresh attempts. Returns how many.
    pub fn replay_dead_letters(&self, queue: u64, position: Option<u64>) -> Result<usize, Error> {
        self.run(move |core| core.engine.replay_dead_letters(queue, position))
    }

    /// Deletes the dead letter at `position`, or all of them. Returns how many.
    pub fn delete_dead_letters(&self, queue: u64, position: Option<u64>) -> Result<usize, Error> {
        self.run(move |core| core.engine.delete_dead_letters(queue, position))
    }

    /// Tells its clients, saves, and lets go of its ports and its data folder.
    pub fn stop(mut self) -> Result<(), Error> {
        self.join()
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|reply| Request::Run(Box::new(move |core| drop(reply.send(work(core))))))
    }

    fn ask<T>(&self, request: impl FnOnce(Sender<T>) -> Request) -> Result<T, Error> {
        let (reply, answer) = channel();
        self.requests.send(request(reply)).map_err(|_| ended())?;
        answer.recv().map_err(|_| ended())
    }

    fn join(&mut self) -> Result<(), Error> {
        // If it has ended already, joining tells why.
        let _ = self.requests.send(Request::Stop);
        self.thread.take().map_or(Ok(()), |thread| thread.join().map_err(|_| ended())?)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.join() {
            tracing::error!("{error}");
        }
    }
}

fn banner(config: &Config, rules: &Rules, listeners: &[Listener]) -> String {
    use crate::engine::Durability;

    let mut lines = vec![format!("MoteMQ {}", env!("CARGO_PKG_VERSION"))];
    for Listener { scheme, address, .. } in listeners {
        let (what, also) = match scheme {
            Scheme::Tcp => ("messages", " (and ws://)"),
            Scheme::Tls => ("messages", " (and wss://)"),
            Scheme::Udp | Scheme::Quic => ("messages", ""),
            Scheme::Http => ("http", " (/healthz, and ws://)"),
            Scheme::Https => ("http", " (/healthz, and wss://)"),
        };
        lines.push(format!("  {what:8}  {scheme}://{address}{also}"));
    }
    let folder = std::path::absolute(&config.data_dir).unwrap_or_else(|_| config.data_dir.clone());
    let durability = match config.limits.durability {
        Durability::Sync => "sync: confirmed means safe from a power cut",
        Durability::Interval => "interval: a power cut can lose the last second",
        Durability::Snapshot => "snapshot: a crash loses what came since the last save",
    };
    lines.push(format!("  data      {} ({durability})", folder.display()));
    #[cfg(feature = "tls")]
    if config.tls.cert.is_none() && listeners.iter().any(|listener| listener.scheme.is_secure()) {
        lines.push(format!("  trust     {} (for --ca)", crate::tls::ca_file(&folder).display()));
    }
    lines.push(format!("  access    {rules}"));
    lines.join("\n")
}

fn data(refusal: Refusal) -> Error {
    Error::new(ErrorKind::Data, refusal.reason)
}

fn system(error: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::System,
        format_args!("cannot start: {error}; check the limits on files and threads"),
    )
}

fn ended() -> Error {
    Error::new(ErrorKind::System, "the broker's thread has ended; see its log, and start it again")
}
