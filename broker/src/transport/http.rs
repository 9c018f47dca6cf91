//! HTTP: the upgrade to WebSocket on any TCP port, and the way to the site on the HTTP port.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use motemq_wire::{Code, SUBPROTOCOL, SUBPROTOCOL_JSON};
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::plain::shut_down;
use super::socket::Socket;
use super::stream;
use super::websocket::WebSocket;
use crate::access::Gate;
use crate::engine::Refusal;
use crate::hub::Hub;

/// How long a connection that is no WebSocket may last, which ends one that never reads.
const MAX_LIFE: Duration = Duration::from_secs(300);
/// The most that a request's head may take.
const MAX_HEAD: usize = 16 * 1024;

/// The first bytes choose the protocol. These are only echoed, since clients insist on that.
const SUBPROTOCOLS: &[&str] = &[SUBPROTOCOL, SUBPROTOCOL_JSON, "Socket.D", "mqtt", "mqttv3.1"];

/// Answers every request that is not an upgrade.
pub type Site = fn(&Hub, &Request<Incoming>) -> Response<String>;

pub async fn serve(
    hub: &Rc<Hub>,
    socket: Socket,
    peer: SocketAddr,
    gate: Gate,
    site: Option<Site>,
) {
    let place = gate.enter_http();
    if gate.is_hopeless() {
        return;
    }
    let patience = stream::patience(&gate);
    // Set once an upgrade is accepted, to whether it asked for JSON.
    let upgraded = Cell::new(None);
    let service = service_fn(|request: Request<Incoming>| {
        let response = match site {
            _ if let Err(refusal) = gate.check() => {
                hub.turn(|core| core.log_refusal(peer, &refusal));
                let mut response = text(StatusCode::SERVICE_UNAVAILABLE, &refusal.reason);
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
                response
            }
            _ if has_token(request.headers(), header::UPGRADE, "websocket") => {
                upgrade(&gate, &request, &upgraded).unwrap_or_else(|refusal| {
                    hub.turn(|core| core.log_refusal(peer, &refusal));
                    let forbidden = refusal.code == Code::NOT_ALLOWED;
                    text(
                        if forbidden { StatusCode::FORBIDDEN } else { StatusCode::BAD_REQUEST },
                        &refusal.reason,
                    )
                })
            }
            Some(site) => site(hub, &request),
            None => text(
                StatusCode::NOT_FOUND,
                "this port carries messages; open a WebSocket, or use the HTTP port",
            ),
        };
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD);
    // Boxed, so that a WebSocket does not carry it along.
    let serve = || builder.serve_connection(TokioIo::new(socket), service).without_shutdown();
    let Ok(served) = Box::pin(timeout(MAX_LIFE, serve())).await else { return };
    let (mut socket, early) = match served {
        Ok(parts) => (parts.io.into_inner(), parts.read_buf.to_vec()),
        Err(error) if error.is_parse() => {
            return hub.turn(|core| core.log_refusal(peer, &Refusal::new(Code::MALFORMED, error)));
        }
        Err(_) => return,
    };
    drop(place);
    if let Some(json) = upgraded.get() {
        let terms = hub.turn(|core| WebSocket::terms(&core.engine));
        let pipe = Box::pin(WebSocket::new(socket, early, json, terms)).await;
        stream::serve(hub, pipe, peer, gate, Instant::now() + patience).await;
    } else {
        let _ = timeout(stream::LINGER, Box::pin(shut_down(&mut socket))).await;
    }
}

/// A plain-text response.
pub fn text(status: StatusCode, line: &str) -> Response<String> {
    let mut response = Response::new(format!("{line}\n"));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The opening handshake of RFC 6455, section 4.2.
fn upgrade(
    gate: &Gate,
    request: &Request<Incoming>,
    upgraded: &Cell<Option<Option<bool>>>,
) -> Result<Response<String>, Refusal> {
    let headers = request.headers();
    let valid = request.method() == Method::GET
        && has_token(headers, header::CONNECTION, "upgrade")
        && has_token(headers, header::SEC_WEBSOCKET_VERSION, "13");
    let Some(key) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| valid) else {
        return Err(Refusal::new(
            Code::MALFORMED,
            "a bad WebSocket handshake; use version 13, with a key",
        ));
    };
    let proxied = ["forwarded", "x-forwarded-for", "x-real-ip", "via"]
        .iter()
        .any(|name| headers.contains_key(*name));
    let origin =
        headers.get(header::ORIGIN).map(|origin| String::from_utf8_lossy(origin.as_bytes()));
    gate.note_url(request.uri().path_and_query().map_or("", |target| target.as_str()));
    gate.note_request(proxied, origin.as_deref())?;

    let mut offered = tokens(headers, header::SEC_WEBSOCKET_PROTOCOL).peekable();
    let any_offered = offered.peek().is_some();
    let chosen = offered.find(|offer| SUBPROTOCOLS.contains(offer));
    if any_offered && chosen.is_none() {
        let why = format_args!(
            "no subprotocol in common; offer {SUBPROTOCOL}, {SUBPROTOCOL_JSON} or mqtt"
        );
        return Err(Refusal::new(Code::UNSUPPORTED, why));
    }
    let mut response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes()));
    if let Some(chosen) = chosen {
        response = response.header(header::SEC_WEBSOCKET_PROTOCOL, chosen);
    }
    upgraded.set(Some(chosen.map(|chosen| chosen == SUBPROTOCOL_JSON)));
    response.body(String::new()).map_err(|error| Refusal::new(Code::MALFORMED, error))
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn has_token(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted))
}
