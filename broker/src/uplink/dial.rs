//! Opens the stream to an upstream: TCP, and then a proxy's tunnel, TLS and a WebSocket if asked.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use motemq_client::internals::{ByteStream, Traffic, WebSocket, lookup};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::Failure;
use crate::config::{Address, Authority, UplinkSettings};
use crate::engine::Quoted;
use crate::transport::timeout::peer_timeout;

pub type Stream = Pin<Box<dyn ByteStream>>;

/// The time allowed to open a stream, and then again for the upstream's welcome. A satellite link
/// takes several seconds for a round trip.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an address has to itself before the next is tried too, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
/// The largest TLS record and WebSocket message. The upstream may count only whole ones as life.
const PIECE_BYTES: usize = 4096;
/// The most that a proxy's answer may take.
const MAX_PROXY_ANSWER: usize = 16 * 1024;

pub async fn dial(settings: &UplinkSettings, traffic: &Traffic) -> Result<Stream, Failure> {
    let opened = peer_timeout(Instant::now() + CONNECT_TIMEOUT, open(settings, traffic)).await;
    opened.unwrap_or_else(|| Err(io::Error::other("no answer in time"))).map_err(|why| {
        let proxy = settings.proxy.as_ref().map(|proxy| format!(" through the proxy {proxy}"));
        let (upstream, proxy) = (&settings.upstream, proxy.unwrap_or_default());
        Failure::new(format_args!(
            "cannot connect to {upstream}{proxy}: {why}; messages wait here meanwhile"
        ))
    })
}

async fn open(settings: &UplinkSettings, traffic: &Traffic) -> io::Result<Stream> {
    let (host, port) = settings.upstream.address();
    let first_hop = settings.proxy.as_ref().map_or((host, port), |it| (&*it.host, it.port));
    let tcp = race(lookup(first_hop.0, first_hop.1).await?, TcpStream::connect).await?;
    tcp.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    {
        // With little unsent data in the kernel, a slow link shows its progress as room to write.
        let socket = socket2::SockRef::from(&tcp);
        socket.set_tcp_notsent_lowat(64 * 1024)?;
        // The kernel sees each segment's ack, so it can tell a dead link from a slow one.
        let seconds = (2 * u64::from(settings.keep_alive_s)).max(90);
        socket.set_tcp_user_timeout(Some(Duration::from_secs(seconds)))?;
    }
    let mut stream: Stream = Box::pin(traffic.count(tcp));
    if let Some(proxy) = &settings.proxy {
        tunnel(&mut stream, proxy, Address { host: Some(host.into()), port }).await?;
    }
    #[cfg(feature = "tls")]
    if settings.is_secure() {
        let tls = settings.tls().map_err(io::Error::other)?;
        let tls = tls.for_uplink(settings.alpn.as_deref(), PIECE_BYTES);
        stream = Box::pin(tls.connect(host, stream).await?);
    }
    if let Some((url, subprotocol)) = settings.upstream.websocket() {
        stream = Box::pin(WebSocket::open(url, subprotocol, PIECE_BYTES, stream).await?);
    }
    Ok(stream)
}

/// Returns the first connection that is made. Each address starts when the one before it has failed
/// or had its head start, so that an address that hangs costs only that.
async fn race<T, F: Future<Output = io::Result<T>>>(
    addresses: Vec<SocketAddr>,
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (mut waiting, mut attempts) = (addresses.into_iter(), Vec::<Pin<Box<F>>>::new());
    let (mut timer, mut error) = (pin!(sleep(HEAD_START)), None);
    poll_fn(|cx| {
        loop {
            let (before, mut index) = (attempts.len(), 0);
            while let Some(attempt) = attempts.get_mut(index) {
                match attempt.as_mut().poll(cx) {
                    Poll::Ready(Ok(connection)) => return Poll::Ready(Ok(connection)),
                    Poll::Ready(Err(failure)) => {
                        error = Some(failure);
                        attempts.remove(index);
                    }
                    Poll::Pending => index += 1,
                }
            }
            if before > 0 && attempts.len() == before && timer.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
            match waiting.next() {
                Some(address) => attempts.push(Box::pin(connect(address))),
                None if attempts.is_empty() => {
                    let nothing = || io::Error::other("the name has no address");
                    return Poll::Ready(Err(error.take().unwrap_or_else(nothing)));
                }
                None => return Poll::Pending,
            }
            timer.as_mut().reset(Instant::now() + HEAD_START);
        }
    })
    .await
}

/// Asks an HTTP proxy for a tunnel (RFC 9110, section 9.3.6), and reads no further than its answer.
async fn tunnel(stream: &mut Stream, proxy: &Authority, to: Address) -> io::Result<()> {
    let mut request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n");
    if let Some(username) = &proxy.username {
        let password = proxy.password.as_ref().map_or("", |password| password.expose());
        let login = BASE64_STANDARD.encode(format!("{username}:{password}"));
        request += &format!("Proxy-Authorization: Basic {login}\r\n");
    }
    stream.write_all((request + "\r\n").as_bytes()).await?;
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") {
        match stream.read_u8().await {
            Ok(byte) if answer.len() < MAX_PROXY_ANSWER => answer.push(byte),
            _ => return Err(io::Error::other("it gave no HTTP answer, so check proxy")),
        }
    }
    let answer = String::from_utf8_lossy(&answer);
    let status = answer.lines().next().and_then(|line| line.split_once(' ')).map_or("", |it| it.1);
    let cure = match status.as_bytes() {
        [b'2', ..] => return Ok(()),
        [b'4', b'0', b'7', ..] => "check the user and the password in proxy",
        _ => "check that it allows that host and port",
    };
    Err(io::Error::other(format!("it answered {}, so {cure}", Quoted(status))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Races made-up addresses, with no socket. IPv6 hangs, and IPv4 works only on port 1.
    async fn winner(addresses: &[&str]) -> (io::Result<SocketAddr>, u128) {
        let (addresses, start) = (addresses.iter().map(|it| it.parse().unwrap()), Instant::now());
        let result =
            race(motemq_client::internals::interleave(addresses), async |address: SocketAddr| {
                match address {
                    SocketAddr::V6(_) => std::future::pending().await,
                    _ if address.port() == 1 => Ok(address),
                    _ => Err(io::ErrorKind::ConnectionRefused.into()),
                }
            });
        (result.await, start.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn ipv4_is_tried_while_ipv6_hangs() {
        let (address, millis) = winner(&["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:1"]).await;
        assert_eq!((address.unwrap().is_ipv4(), millis), (true, 250));
        let (address, millis) = winner(&["127.0.0.1:2", "127.0.0.1:1"]).await;
        assert_eq!((address.unwrap().port(), millis), (1, 0));
        let error = winner(&["127.0.0.1:2"]).await.0.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
