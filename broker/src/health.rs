//! `/healthz`, which is all that the HTTP port serves without the feature `api`.

use hyper::StatusCode;

use crate::engine::Refusal;
use crate::hub::{Core, Hub};
use crate::transport::http::{Reply, text};

pub fn check(hub: &Hub) -> Reply {
    hub.turn(|core| match trouble(core) {
        None => text(StatusCode::OK, "ok"),
        Some(error) => text(StatusCode::SERVICE_UNAVAILABLE, &error.reason),
    })
}

/// Why new messages cannot be stored, on this disk or in the cluster.
pub fn trouble(core: &Core) -> Option<Refusal> {
    let error = core.scheduler.trouble(&core.engine);
    #[cfg(feature = "cluster")]
    let error = error.or_else(|| core.engine.node()?.replication_error().cloned());
    error
}

#[cfg(not(feature = "api"))]
pub struct HealthOnly(pub std::rc::Rc<Hub>);

#[cfg(not(feature = "api"))]
impl crate::transport::http::Site for HealthOnly {
    fn respond(
        self: std::rc::Rc<Self>,
        _: crate::transport::http::Requester,
        request: hyper::Request<hyper::body::Incoming>,
    ) -> futures_util::future::LocalBoxFuture<'static, Reply> {
        let missing = "the API was compiled out; use /healthz, or build with the feature api";
        Box::pin(std::future::ready(match request.uri().path() {
            "/healthz" => check(&self.0),
            _ => text(StatusCode::NOT_FOUND, missing),
        }))
    }
}
