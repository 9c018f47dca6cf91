//! HTTP: the upgrade to WebSocket on any TCP port, and the way to the site on the HTTP port.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use motemq_wire::{Code, SUBPROTOCOL, SUBPROTOCOL_JSON};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

pub use super::body::Body;
use super::plain::shut_down;
use super::socket::Socket;
use super::stream;
use super::timeout::HttpTimers;
use super::websocket::WebSocket;
use crate::access::Gate;
use crate::engine::{ConnectionInfo, Name, Refusal, Transport};
use crate::hub::Hub;

/// How long a connection that is no WebSocket may last, which ends one that never reads. It gets as
/// long again if it has taken a part of a long body meanwhile.
const MAX_LIFE: Duration = Duration::from_secs(300);
/// The most that a request's head may take.
const MAX_HEAD: usize = 16 * 1024;

/// The subprotocols that are accepted. They are only echoed, as clients require; the first bytes
/// choose the protocol.
const SUBPROTOCOLS: &[&str] =
    &[SUBPROTOCOL, SUBPROTOCOL_JSON, "Socket.D", "mqtt", "mqttv3.1", ARDUINO];
/// What the Arduino WebSockets library offers unless it is told otherwise, whatever it will send.
const ARDUINO: &str = "arduino";
/// The only version of WebSocket that was standardised.
const VERSION: &str = "13";

pub type Reply = Response<Body>;

/// What the HTTP port serves besides WebSockets.
pub trait Site {
    fn respond(
        self: Rc<Self>,
        requester: Requester,
        request: Request<Incoming>,
    ) -> LocalBoxFuture<'static, Reply>;

    /// Authorizes a request for the console's own WebSocket, and returns `None` for any other. It
    /// returns the login's account, and a guard that runs for as long as the socket is open.
    fn authorize_socket(
        self: Rc<Self>,
        _visitor: &Requester,
        _request: &Request<Incoming>,
    ) -> Option<Result<(Name, Guard), Reply>> {
        None
    }
}

pub type Guard = LocalBoxFuture<'static, ()>;

#[derive(Clone)]
pub struct Requester {
    pub peer: ConnectionInfo,
    pub gate: Gate,
    /// Whether a trusted proxy has said who its client is. `peer` then has the client's address.
    pub is_forwarded: bool,
}

impl Requester {
    fn new(hub: &Hub, mut peer: ConnectionInfo, gate: &Gate, headers: &HeaderMap) -> Self {
        let lines = headers.get_all("x-forwarded-for").into_iter();
        let entries = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
        let client = hub.access.rules().forwarded_client(peer.address.ip(), entries);
        // The port stays the proxy's, which tells one client's connections apart.
        client.into_iter().for_each(|client| peer.address.set_ip(client));
        gate.set_address(peer.address.ip());
        Self { peer, gate: gate.clone(), is_forwarded: client.is_some() }
    }
}

/// An upgrade that was accepted.
struct Upgrade {
    peer: ConnectionInfo,
    /// Whether it asked for JSON, if it named a subprotocol.
    json: Option<bool>,
    guard: Option<Guard>,
}

/// Answers requests. If one is for a WebSocket, it returns the future that serves that.
pub async fn serve(
    hub: &Rc<Hub>,
    socket: Socket,
    peer: ConnectionInfo,
    gate: Gate,
    site: Option<&Rc<dyn Site>>,
) -> Option<LocalBoxFuture<'static, ()>> {
    let permit = gate.enter_http();
    if gate.must_close_at_once() {
        return None;
    }
    let hello_timeout = stream::hello_timeout(&gate);
    let (upgraded, has_progressed) = (Cell::new(None), Rc::new(Cell::new(false)));
    let service = service_fn(|request: Request<Incoming>| {
        let requester = Requester::new(hub, peer, &gate, request.headers());
        let reply = match site {
            _ if let Err(refusal) = requester.gate.check() => {
                hub.turn(|core| core.reject(requester.peer, &refusal));
                let mut reply = text(StatusCode::SERVICE_UNAVAILABLE, &refusal.reason);
                reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                reply
            }
            _ if has_token(request.headers(), header::UPGRADE, "websocket") => {
                answer_upgrade(hub, site, &requester, &request, &upgraded)
            }
            Some(site) => {
                let (reply, flag) =
                    (site.clone().respond(requester, request), has_progressed.clone());
                let watch =
                    |mut reply: Reply| (reply.body_mut().has_progressed = Some(flag), reply).1;
                return reply.map(watch).boxed_local().map(Ok);
            }
            None => text(
                StatusCode::NOT_FOUND,
                "this port carries messages; open a WebSocket, or use the HTTP port",
            ),
        };
        ready(reply).boxed_local().map(Ok::<_, Infallible>)
    });
    let mut builder = http1::Builder::new();
    builder.timer(HttpTimers).header_read_timeout(hello_timeout).max_buf_size(MAX_HEAD);
    let serve = || async {
        let connection = builder.serve_connection(TokioIo::new(socket), service);
        let mut serving = std::pin::pin!(connection.without_shutdown());
        loop {
            match timeout(MAX_LIFE, &mut serving).await {
                Err(_) if has_progressed.take() => {}
                served => return served,
            }
        }
    };
    let (mut socket, early) = match serve().await.ok()? {
        Ok(parts) => (parts.io.into_inner(), parts.read_buf.to_vec()),
        Err(error) if error.is_parse() => {
            hub.turn(|core| core.reject(peer, &Refusal::new(Code::MALFORMED, error)));
            return None;
        }
        Err(_) => return None,
    };
    drop(permit);
    let Some(Upgrade { peer, json, guard }) = upgraded.take() else {
        let _ = timeout(stream::LINGER, shut_down(&mut socket)).await;
        return None;
    };
    let transport = hub.turn(|core| WebSocket::new(socket, early, json, &core.engine));
    let guard = guard.map(tokio::task::spawn_local);
    let hello_by = Instant::now() + hello_timeout;
    let serving = stream::serve(hub, transport, over_websocket(peer), gate, hello_by);
    Some(serving.map(move |()| guard.iter().for_each(JoinHandle::abort)).boxed_local())
}

fn answer_upgrade(
    hub: &Hub,
    site: Option<&Rc<dyn Site>>,
    requester: &Requester,
    request: &Request<Incoming>,
    upgraded: &Cell<Option<Upgrade>>,
) -> Reply {
    let (login, guard) =
        match site.and_then(|site| site.clone().authorize_socket(requester, request)).transpose() {
            Ok(authorized) => authorized.unzip(),
            Err(reply) => return reply,
        };
    match upgrade(requester, request, login) {
        Ok((reply, json)) => {
            upgraded.set(Some(Upgrade { peer: requester.peer, json, guard }));
            reply
        }
        Err(refusal) => {
            hub.turn(|core| core.reject(over_websocket(requester.peer), &refusal));
            let forbidden = refusal.code == Code::NOT_ALLOWED;
            let status = if forbidden { StatusCode::FORBIDDEN } else { StatusCode::BAD_REQUEST };
            let mut reply = text(status, &refusal.reason);
            // RFC 6455, section 4.4: a client that offered another version can then try again.
            let version = HeaderValue::from_static(VERSION);
            reply.headers_mut().insert(header::SEC_WEBSOCKET_VERSION, version);
            reply
        }
    }
}

fn over_websocket(peer: ConnectionInfo) -> ConnectionInfo {
    let transport = if peer.transport == Transport::Tls { Transport::Wss } else { Transport::Ws };
    ConnectionInfo { transport, ..peer }
}

pub fn is_proxied(headers: &HeaderMap) -> bool {
    ["forwarded", "x-forwarded-for", "x-real-ip", "via"]
        .iter()
        .any(|name| headers.contains_key(*name))
}

/// A plain-text response.
pub fn text(status: StatusCode, line: &str) -> Reply {
    let mut response = Response::new(Body::whole(format!("{line}\n")));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The opening handshake of RFC 6455, section 4.2.
fn upgrade(
    Requester { gate, is_forwarded, .. }: &Requester,
    request: &Request<Incoming>,
    login: Option<Name>,
) -> Result<(Reply, Option<bool>), Refusal> {
    let headers = request.headers();
    let valid = request.method() == Method::GET
        && has_token(headers, header::CONNECTION, "upgrade")
        && has_token(headers, header::SEC_WEBSOCKET_VERSION, VERSION);
    let Some(key) = headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| valid) else {
        return Err(Refusal::new(
            Code::MALFORMED,
            "a bad WebSocket handshake; use version 13, with a key",
        ));
    };
    let origin =
        headers.get(header::ORIGIN).map(|origin| String::from_utf8_lossy(origin.as_bytes()));
    if login.is_none() {
        gate.note_url(request.uri().path_and_query().map_or("", |target| target.as_str()));
        gate.note_request(is_proxied(headers) && !is_forwarded, origin.as_deref())?;
    }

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
    let response = response.body(Body::default()).map_err(|e| Refusal::new(Code::MALFORMED, e))?;
    // Do this last, since a connection whose upgrade fails can go on to other requests.
    login.iter().try_for_each(|account| gate.authenticate_login(account))?;
    Ok((response, chosen.filter(|&it| it != ARDUINO).map(|it| it == SUBPROTOCOL_JSON)))
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn has_token(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    tokens(headers, name).any(|token| token.eq_ignore_ascii_case(wanted))
}
