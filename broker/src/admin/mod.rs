//! What the HTTP port serves.

use hyper::body::Incoming;
use hyper::{Method, Request, Response, StatusCode};

use crate::hub::Hub;
use crate::transport::http::text;

pub fn respond(hub: &Hub, request: &Request<Incoming>) -> Response<String> {
    match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/healthz") => {
            hub.turn(|core| match core.keeper.trouble() {
                None => text(StatusCode::OK, "ok"),
                Some(trouble) => text(StatusCode::SERVICE_UNAVAILABLE, &trouble.reason),
            })
        }
        _ => text(StatusCode::NOT_FOUND, "this is MoteMQ; GET /healthz, or open a WebSocket"),
    }
}
