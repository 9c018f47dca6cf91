//! The broker's main thread, from recovery to the last snapshot.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use super::bind::Listener;
use super::listen::ListenerContext;
use super::{Request, data, ended, system};
use crate::access::{Access, Secret};
use crate::access_reloader::AccessReloader;
#[cfg(feature = "cluster")]
use crate::cluster;
use crate::config::Config;
use crate::data as folder;
use crate::engine::Limits;
use crate::engine::record::Run;
use crate::error::Error;
#[cfg(feature = "history")]
use crate::history_service::HistoryService;
use crate::hub::{Core, Hub, log_damage, wall_clock};
use crate::moderation::Moderator;
use crate::scheduler::{self, Policy, Recovered};
use crate::store::disk::Folder;
use crate::store::{Done, Job, OnReadError, OpenError, ReadError, Store};
use crate::transport::embedded;

/// How long a stop waits for the acks of in-flight messages, and then for connections to close.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
const STOP_POLL: Duration = Duration::from_millis(5);
/// How often a start tries a file that cannot be read, a second apart, before it does without.
const READ_TRIES: u32 = 30;

/// Runs until asked to stop. Once it serves, sends on `started` any admin password that it made.
pub fn run(
    config: Config,
    reloader: AccessReloader,
    listeners: Vec<Listener>,
    requests: UnboundedReceiver<Request>,
    started: Sender<Option<Secret>>,
) -> Result<(), Error> {
    let unusable = |error| folder::unusable(&config.data_dir, &error);
    let disk = Folder::claim(&config.data_dir).map_err(|error| unusable(error.into()))?;
    if disk.is_on_network() {
        tracing::warn!(
            "the data folder is on a network file system, where its lock may not keep out a broker \
             on another machine; choose a local folder with --data-dir"
        );
    }
    #[cfg_attr(not(feature = "history"), expect(unused_mut))]
    let mut listener_context = ListenerContext::new(&config)?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // Check for I/O every 16 tasks, so that busy connections do not delay the others.
    builder.enable_all().event_interval(16);
    let moderator = Arc::new(Moderator::default());
    builder.on_thread_park({
        let moderator = moderator.clone();
        move || moderator.sleep_if_busy()
    });
    let runtime = builder.build_local(Default::default()).map_err(system)?;
    let random = || getrandom::u64().map_err(system);
    // The public number's top bit is clear, so that it never looks like a scoped origin.
    let (seed, run) = (random()?, Run { public: random()? >> 1, secret: random()? });
    let (mut limits, policy) = (config.limits.clone(), config.policy.clone());
    limits.queue_rules.splice(..0, config.uplink_rules());
    #[cfg(feature = "cluster")]
    let (connection, policy) = {
        let connection = runtime.block_on(cluster::connect(&config.cluster, &disk))?;
        let first_seq =
            connection.as_ref().map_or(policy.first_seq, |connection| connection.first_seq);
        (connection, Policy { first_seq, ..policy })
    };
    let Recovered { mut engine, scheduler, store, findings } =
        recover(disk, &config.data_dir, &limits, policy, seed).map_err(unusable)?;
    findings.damage.iter().for_each(log_damage);
    if let Some(torn) = findings.torn {
        tracing::warn!("{torn}, which was cut off");
    }

    // The scheduler has one job out at a time, which bounds both channels.
    let (jobs, job_queue) = channel();
    let (done, results) = unbounded_channel();
    let work = move || run_disk_jobs(store, &job_queue, &done);
    let disk_thread =
        std::thread::Builder::new().name("motemq-disk".into()).spawn(work).map_err(system)?;

    let (rules, reloader) = (reloader.rules(), Rc::new(reloader));
    engine.set_grants(&rules.grants(), |_| false);
    engine.begin_run(run);
    let hub = Hub::new(engine, scheduler, jobs, Access::new(rules), moderator);
    let result = runtime.block_on(async {
        spawn_local(hub.clone().run_due_work());
        let mut main_loop = MainLoop { hub, results };
        #[cfg(feature = "cluster")]
        let node = connection.map(|connection| connection.start(&main_loop.hub)).transpose()?;
        #[cfg(feature = "uplink")]
        crate::uplink::start(&main_loop.hub, config.uplinks.clone(), random()?)?;
        main_loop.hub.turn(|core| core.engine.retire_uplinks());
        #[cfg(feature = "history")]
        let history = {
            listener_context.history =
                HistoryService::start(&main_loop.hub, &config.history, &config.data_dir);
            listener_context.history.clone()
        };
        let password = listener_context.open(&main_loop.hub, &config, &reloader, listeners)?;
        spawn_local(reloader.run(main_loop.hub.clone()));
        #[cfg(feature = "hashes")]
        spawn_local(super::check_hashes::run(main_loop.hub.access.clone()));
        // This fails only if the caller has gone, and then a stop request follows.
        let _ = started.send(password);
        main_loop.serve(requests, &listener_context).await?;
        #[cfg(feature = "history")]
        history.iter().for_each(|history| history.publish_last());
        let stopped = main_loop.stop().await;
        #[cfg(feature = "history")]
        if let Some(history) = history
            && let Err(error) = history.flush().await
        {
            tracing::error!(
                "the newest readings are lost, because the history cannot be written: {error}"
            );
        }
        #[cfg(feature = "cluster")]
        if let Some(node) = node {
            node.stop().await;
        }
        stopped
    });
    // The tasks hold the hub, and the hub keeps the disk thread going.
    drop((runtime, listener_context));
    disk_thread.join().map_err(|_| ended())?;
    result
}

/// Opens the data folder. A read that fails is tried again, and only then skipped.
fn recover(
    mut disk: Folder,
    path: &Path,
    limits: &Limits,
    policy: Policy,
    seed: u64,
) -> Result<Recovered<Folder>, OpenError> {
    for tries_left in (1..=READ_TRIES).rev() {
        match scheduler::recover(disk, limits.clone(), policy.clone(), wall_clock(), seed) {
            Err(OpenError::Io(error)) if ReadError::is_cause_of(&error) => {
                tracing::error!("{error}; tries left before starting without it: {tries_left}");
            }
            recovered => return recovered,
        }
        disk = Folder::claim(path)?;
        std::thread::sleep(Duration::from_secs(1));
    }
    let policy = Policy { on_read_error: OnReadError::Skip, ..policy };
    scheduler::recover(disk, limits.clone(), policy, wall_clock(), seed)
}

fn run_disk_jobs(mut store: Store<Folder>, jobs: &Receiver<Job>, done: &UnboundedSender<Done>) {
    while jobs.recv().is_ok_and(|job| done.send(store.run(job)).is_ok()) {}
}

/// Runs the turns that no connection triggers: for deadlines, finished disk jobs and calls on
/// `Broker`.
struct MainLoop {
    hub: Rc<Hub>,
    results: UnboundedReceiver<Done>,
}

impl MainLoop {
    async fn serve(
        &mut self,
        mut requests: UnboundedReceiver<Request>,
        listener_context: &ListenerContext,
    ) -> Result<(), Error> {
        loop {
            let request = tokio::select! {
                request = requests.recv() => request,
                stepped = self.step(None) => match stepped {
                    Ok(()) => continue,
                    Err(error) => return Err(error),
                },
            };
            match request {
                Some(Request::Run(work)) => self.hub.turn(work),
                Some(Request::Reload(reply)) => drop(reply.send(listener_context.reload())),
                Some(Request::Connect(stream)) => {
                    spawn_local(embedded::serve(self.hub.clone(), stream));
                }
                Some(Request::Stop) | None => return Ok(()),
            }
        }
    }

    async fn stop(&mut self) -> Result<(), Error> {
        self.hub.access.stop();
        self.hub.turn(|core| core.engine.pause_all());
        self.wait_briefly(|core| core.engine.is_all_acked()).await?;

        let (reply, saved) = channel();
        self.hub.turn(|core| core.stop(Box::new(move |result| drop(reply.send(result)))));
        while !self.hub.turn(|core| core.is_idle()) {
            self.step(Some(Instant::now() + STOP_POLL)).await?;
        }
        let hub = self.hub.clone();
        self.wait_briefly(|_| hub.connections.get() == 0).await?;
        saved.recv().map_err(|_| ended())?.map_err(data)
    }

    async fn wait_briefly(&mut self, mut done: impl FnMut(&mut Core) -> bool) -> Result<(), Error> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        while !self.hub.turn(&mut done) && Instant::now() < deadline {
            self.step(Some(Instant::now() + STOP_POLL)).await?;
        }
        Ok(())
    }

    /// Waits for the disk or a deadline, but not past `limit`, and takes a turn.
    async fn step(&mut self, limit: Option<Instant>) -> Result<(), Error> {
        let deadline = self.hub.plan_sleep().into_iter().chain(limit).min();
        let timer = async {
            match deadline {
                // A timer would round up to the next millisecond.
                Some(deadline) if deadline <= Instant::now() => tokio::task::yield_now().await,
                Some(deadline) => sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        let done = tokio::select! {
            biased;
            done = self.results.recv() => Some(done.ok_or_else(ended)?),
            () = self.hub.deadline_changed.notified() => None,
            () = timer => None,
        };
        self.hub.turn(|core| {
            done.into_iter().for_each(|done| core.scheduler.handle_done(&mut core.engine, done));
        });
        Ok(())
    }
}
