//! Does the work with private keys, which is too slow for the thread that carries messages.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::oneshot;

/// The most jobs of each [`Stage`] that wait. Beyond that the oldest is never done.
const MAX_WAITING: usize = 16 * 1024;

/// A queue of jobs, which one thread of the runtime's blocking pool works through. That thread
/// starts with the first job, and ends once it has been idle for a while. Clones share the queue.
///
/// The newest job goes first. In a storm of more handshakes than can be done in time, the oldest
/// are about to time out, and doing those first would complete none.
#[derive(Clone, Default)]
pub struct KeyThread(Arc<Mutex<Jobs>>);

/// How far a job's handshake has come. One that is under way is finished before another begins.
#[derive(Clone, Copy)]
pub enum Stage {
    New,
    #[cfg(feature = "tls")]
    UnderWay,
}

#[derive(Default)]
struct Jobs {
    by_stage: [VecDeque<Job>; 2],
    is_running: bool,
}

/// Whoever waits for a job owns its work, so a job that is given up holds no memory to speak of.
type Job = Weak<Work>;
type Work = Mutex<Option<Box<dyn FnOnce() + Send>>>;

impl KeyThread {
    /// Returns the result of `work`. The caller needs a timeout, since newer jobs can keep this one
    /// waiting for ever. If the future is dropped meanwhile, the work is not done.
    pub async fn run<T: Send + 'static>(
        &self,
        stage: Stage,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (sender, result) = oneshot::channel();
        let work: Arc<Work> = Arc::new(Mutex::new(Some(Box::new(|| drop(sender.send(work()))))));
        self.push(stage, Arc::downgrade(&work));
        result.await.expect("the work is kept until it has been done")
    }

    fn push(&self, stage: Stage, job: Job) {
        let mut jobs = lock(&self.0);
        let waiting = &mut jobs.by_stage[stage as usize];
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back(job);
        if !std::mem::replace(&mut jobs.is_running, true) {
            let queue = self.clone();
            tokio::task::spawn_blocking(move || {
                while let Some(job) = queue.pop() {
                    job.upgrade()
                        .and_then(|work| lock(&work).take())
                        .into_iter()
                        .for_each(|it| it());
                }
            });
        }
    }

    fn pop(&self) -> Option<Job> {
        let mut jobs = lock(&self.0);
        let job = jobs.by_stage.iter_mut().rev().find_map(VecDeque::pop_back);
        if job.is_none() {
            *jobs = Jobs::default();
        }
        job
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
