//! A running broker: its two threads, and the handle that another program holds.

mod banner;
mod bind;
#[cfg(feature = "hashes")]
mod check_hashes;
mod listen;
mod run;

use std::net::SocketAddr;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use motemq_client::{Builder, Client};
use tokio::io::DuplexStream;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::access_reloader::AccessReloader;
use crate::config::{Config, Scheme};
use crate::engine::{
    Browse, DeadLetter, MessagePage, MessageState, Refusal, RetryAction, Source, Status,
};
use crate::error::{Error, ErrorKind};
use crate::hub::{Callback, Core};
#[cfg(feature = "cluster")]
use crate::hub::{Change, ClusterJob};
use crate::transport::embedded;
use banner::Banner;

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
    /// Each caller waits for its answer, so this holds at most one request for each thread, and
    /// one for each client that is connecting.
    requests: UnboundedSender<Request>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

enum Request {
    Run(Box<dyn FnOnce(&mut Core) + Send>),
    Reload(Sender<Result<(), Error>>),
    Connect(DuplexStream),
    Stop,
}

impl Broker {
    /// Recovers the data folder and starts to serve.
    pub fn start(config: Config) -> Result<Self, Error> {
        config.check()?;
        let reloader = AccessReloader::new(&config)?;
        // Bind the ports first, so that a port in use leaves the data folder untouched.
        let listeners = bind::bind_all(&config)?;
        let urls = bind::urls(&config, &listeners);
        let http = listeners.iter().find(|it| it.scheme == Scheme::Http).map(|it| it.address);
        let banner = Banner::new(&config, &reloader.rules(), &listeners);
        let (requests, inbox) = unbounded_channel();
        let (started, start) = channel();
        let run = move || run::run(config, reloader, listeners, inbox, started);
        let thread =
            std::thread::Builder::new().name("motemq".into()).spawn(run).map_err(system)?;
        let mut broker = Self { urls, http, banner: String::new(), requests, thread: Some(thread) };
        match start.recv() {
            Ok(password) => {
                broker.banner = banner.finish(password);
                Ok(broker)
            }
            Err(_) => Err(broker.stop().err().unwrap_or_else(ended)),
        }
    }

    /// Checks what [`start`](Self::start) would, short of taking the ports and the data folder.
    ///
    /// It returns the warnings that a start would log, and changes nothing.
    pub fn check(config: &Config) -> Result<Vec<String>, Error> {
        config.check()?;
        #[cfg(feature = "tls")]
        crate::tls::Certificates::check(config)?;
        let reloader = AccessReloader::new(config)?;
        Ok(reloader.warnings())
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

    /// A few lines for people: where it listens, where its data is, and who may connect. At the
    /// first start it has the admin password, unless that is set.
    pub fn banner(&self) -> &str {
        &self.banner
    }

    /// Connects a client through memory, with no socket. The client needs no account and has every
    /// right, so the broker needs no listener either. Await it on your own tokio runtime.
    pub async fn client(&self) -> Result<Client, motemq_client::Error> {
        self.client_with(Client::builder()).await
    }

    /// As [`client`](Self::client), with a name, a session or other settings.
    pub async fn client_with(&self, builder: Builder) -> Result<Client, motemq_client::Error> {
        let requests = self.requests.clone();
        let connecting = builder.connect_in_process(move || {
            let (ours, theirs) = embedded::pair();
            match requests.send(Request::Connect(theirs)) {
                Ok(()) => Ok(Box::pin(ours)),
                Err(_) => Err(std::io::Error::other("the broker has stopped")),
            }
        });
        connecting.await
    }

    /// Its queues and counts.
    pub fn status(&self) -> Result<Status, Error> {
        self.run(|core| core.engine.inspect().status())
    }

    /// Takes a snapshot.
    pub fn save(&self) -> Result<(), Error> {
        self.wait_for(Core::save)
    }

    /// Reads the certificate's files again. If they are bad, the old one stays in use.
    pub fn reload(&self) -> Result<(), Error> {
        self.ask(Request::Reload)?
    }

    /// A page of a queue's dead letters, from `position` on. Start at 0; the last page is empty.
    pub fn dead_letters(&self, queue: u64, position: u64) -> Result<Vec<DeadLetter>, Error> {
        let mut next = Some(position);
        while let Some(from) = next {
            let request =
                Browse { source: Source::Queue(queue, MessageState::Dead), from, limit: 500 };
            let page: Vec<_>;
            (page, next) = self.wait_for(move |core, then| {
                let copy =
                    |it: MessagePage| (it.messages.iter().map(DeadLetter::from).collect(), it.next);
                core.browse(request, Box::new(move |page| then(page.map(copy))));
            })?;
            if !page.is_empty() {
                return Ok(page);
            }
        }
        Ok(Vec::new())
    }

    /// Gives the dead letter at `position`, or all of them, fresh attempts. Returns how many.
    pub fn replay_dead_letters(&self, queue: u64, position: Option<u64>) -> Result<usize, Error> {
        self.apply(queue, RetryAction::Replay, position)
    }

    /// Deletes the dead letter at `position`, or all of them. Returns how many.
    pub fn delete_dead_letters(&self, queue: u64, position: Option<u64>) -> Result<usize, Error> {
        self.apply(queue, RetryAction::DeleteDead, position)
    }

    /// Disconnects its clients, saves, and releases its ports and its data folder.
    pub fn stop(mut self) -> Result<(), Error> {
        self.join()
    }

    fn apply(
        &self,
        queue: u64,
        action: RetryAction,
        position: Option<u64>,
    ) -> Result<usize, Error> {
        let count = self.wait_for(move |core, then| {
            #[cfg(feature = "cluster")]
            if core.engine.cluster_group(queue).is_some() {
                let change = Change::Apply { queue, action, position };
                return core.submit_cluster_job(ClusterJob::Change(change, then));
            }
            then(Ok(core.engine.change_all_retries(queue, action, position) as u64))
        });
        Ok(count? as usize)
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask(|reply| Request::Run(Box::new(move |core| drop(reply.send(work(core))))))
    }

    fn wait_for<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Core, Callback<T>) + Send + 'static,
    ) -> Result<T, Error> {
        let request = |reply: Sender<_>| {
            Request::Run(Box::new(move |core| work(core, Box::new(move |it| drop(reply.send(it))))))
        };
        self.ask(request)?.map_err(data)
    }

    fn ask<T>(&self, request: impl FnOnce(Sender<T>) -> Request) -> Result<T, Error> {
        let (reply, answer) = channel();
        self.requests.send(request(reply)).map_err(|_| ended())?;
        answer.recv().map_err(|_| ended())
    }

    fn join(&mut self) -> Result<(), Error> {
        // If the thread has ended already, joining it returns the reason.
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

fn data(refusal: Refusal) -> Error {
    Error::new(ErrorKind::Data, refusal.into_reason())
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
