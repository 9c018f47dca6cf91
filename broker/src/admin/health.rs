//! `/healthz`, which is all that the HTTP port serves without the feature `api`.

use std::future::ready;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use hyper::body::Incoming;
use hyper::{Request, StatusCode};

use super::call::Call;
use super::reply::Answer;
use crate::hub::Hub;
use crate::transport::http::{Reply, Requester, Site, text};

pub struct HealthOnly(pub Rc<Hub>);

pub async fn health(call: Call) -> Answer {
    Ok(check(&call.admin.hub))
}

fn check(hub: &Hub) -> Reply {
    hub.turn(|core| match core.scheduler.storage_error().or(core.engine.replication_trouble()) {
        None => text(StatusCode::OK, "ok"),
        Some(error) => text(StatusCode::SERVICE_UNAVAILABLE, &error.reason),
    })
}

impl Site for HealthOnly {
    fn respond(
        self: Rc<Self>,
        _: Requester,
        request: Request<Incoming>,
    ) -> LocalBoxFuture<'static, Reply> {
        let missing = "the API was compiled out; use /healthz, or build with the feature api";
        Box::pin(ready(match request.uri().path() {
            "/healthz" => check(&self.0),
            _ => text(StatusCode::NOT_FOUND, missing),
        }))
    }
}
