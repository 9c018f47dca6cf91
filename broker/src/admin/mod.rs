//! What the HTTP port serves: the API, metrics, health and the console's files.
//!
//! `openapi.json` describes the API, and `routes` maps it to the other modules. A handler works in
//! short turns and yields between them, so that no request holds up messages.

mod accounts;
#[cfg(feature = "history")]
mod alerts;
mod call;
mod clients;
mod dashboards;
mod files;
mod login;
mod logins;
mod messages;
mod metrics;
mod page;
mod publish;
mod queue_actions;
mod queues;
#[cfg(feature = "history")]
mod readings;
mod reply;
mod routes;
mod schedules;
mod status;
mod topics;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use hyper::Request;
use hyper::body::Incoming;
use tokio::sync::Mutex;

use crate::access_reloader::AccessReloader;
use crate::admin_password::Password;
use crate::config::AdminSettings;
use crate::engine::Name;
use crate::engine::record::QueueId;
use crate::hub::Hub;
use crate::samples::{Sample, Samples};
use crate::transport::http::{Guard, Reply, Requester, Site};
use logins::Logins;

/// What all requests share.
pub struct Admin {
    hub: Rc<Hub>,
    /// Where the broker takes messages.
    urls: Vec<String>,
    password: Password,
    #[cfg(feature = "history")]
    history: Option<Rc<crate::history_service::HistoryService>>,
    logins: Logins,
    reloader: Rc<AccessReloader>,
    /// The folder of the dashboards' file, which one request uses at a time.
    dashboards: Arc<Mutex<PathBuf>>,
    /// When the snapshot that the broker started with was written, by the wall clock.
    first_snapshot_at: Option<u64>,
    /// A cache for some queues: the position of the oldest message, and when that was queued.
    oldest: RefCell<BTreeMap<QueueId, (u64, u64)>>,
}

impl Admin {
    /// Also turns on topic statistics, the client log and the samples, which only the API uses.
    pub fn new(
        hub: &Rc<Hub>,
        reloader: Rc<AccessReloader>,
        settings: AdminSettings,
        folder: &Path,
        urls: Vec<String>,
        first_snapshot_at: Option<u64>,
        #[cfg(feature = "history")] history: Option<Rc<crate::history_service::HistoryService>>,
    ) -> Rc<Self> {
        hub.turn(|core| {
            let quarter = core.engine.limits().memory_budget / 4;
            core.engine.enable_monitoring(settings.topic_memory.unwrap_or(quarter));
            let first = Sample::of(&core.engine, &core.scheduler);
            core.samples = Samples::start(core.engine.now().steady, first);
        });
        let admin = Rc::new(Self {
            hub: hub.clone(),
            urls,
            first_snapshot_at,
            logins: Logins::load(folder),
            reloader,
            dashboards: Arc::new(Mutex::new(folder.into())),
            password: Password::new(settings.password, folder),
            oldest: RefCell::default(),
            #[cfg(feature = "history")]
            history,
        });
        tokio::task::spawn_local(login::forget_revoked(admin.clone()));
        admin
    }
}

impl Site for Admin {
    fn respond(
        self: Rc<Self>,
        requester: Requester,
        request: Request<Incoming>,
    ) -> LocalBoxFuture<'static, Reply> {
        Box::pin(async {
            let is_shared = routes::is_for_readers(request.uri().path());
            let mut reply = reply::finish(routes::dispatch(self, requester, request).await);
            // With a wildcard, a browser shows no page what it fetched with the admin's cookie.
            if is_shared {
                reply::set_header(&mut reply, hyper::header::ACCESS_CONTROL_ALLOW_ORIGIN, "*");
            }
            reply
        })
    }

    fn authorize_socket(
        self: Rc<Self>,
        requester: &Requester,
        request: &Request<Incoming>,
    ) -> Option<Result<(Name, Guard), Reply>> {
        (request.uri().path() == routes::SOCKET).then(|| {
            login::admit_socket(self, requester, request.headers())
                .map_err(|f| reply::finish(Err(f)))
        })
    }
}
