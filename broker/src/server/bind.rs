//! Opening the listeners.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use crate::config::{Address, Config, Listen, Scheme};
use crate::error::{Error, ErrorKind};

/// How many connections may wait to be accepted, as when a whole site comes back at once.
const BACKLOG: i32 = 4096;

/// An open socket, with the address that it got.
pub struct Listener {
    pub scheme: Scheme,
    pub socket: Socket,
    pub address: SocketAddr,
}

pub fn bind_all(config: &Config) -> Result<Vec<Listener>, Error> {
    config.listeners().iter().map(bind).collect()
}

/// The URLs of the listeners that carry messages.
pub fn urls(config: &Config, listeners: &[Listener]) -> Vec<String> {
    let urls = listeners.iter().filter(|it| !it.scheme.is_http());
    let urls = urls.map(|it| format!("{}://{}", it.scheme, it.address));
    urls.chain(config.serial_ports().map(ToString::to_string)).collect()
}

fn bind(&Listen { scheme, ref address }: &Listen) -> Result<Listener, Error> {
    let kind = if scheme.is_datagram() { Type::DGRAM } else { Type::STREAM };
    let bound =
        try_bind(address, kind).map(|(socket, address)| Listener { scheme, socket, address });
    bound.map_err(|error| {
        let flag = if scheme.is_http() { &format!("--{scheme}") } else { "--listen" };
        let hint = match error.kind() {
            io::ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
            io::ErrorKind::PermissionDenied => {
                "a port below 1024 needs privileges, so choose a higher one"
            }
            _ => "choose an address of this machine",
        };
        let protocol = if kind == Type::STREAM { "TCP" } else { "UDP" };
        Error::new(
            ErrorKind::Listen,
            format_args!("cannot listen on {protocol} {address}: {error}; {hint} with {flag}"),
        )
    })
}

fn try_bind(address: &Address, kind: Type) -> io::Result<(Socket, SocketAddr)> {
    let target = match &address.host {
        // Of a name's addresses, small devices are likeliest to reach the IPv4 one.
        Some(host) => {
            (host.as_str(), address.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6)
        }
        None if Socket::new(Domain::IPV6, kind, None).is_ok() => {
            Some((Ipv6Addr::UNSPECIFIED, address.port).into())
        }
        None => Some((Ipv4Addr::UNSPECIFIED, address.port).into()),
    };
    let target = target.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(target), kind, None)?;
    if target.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // Lets TCP restart at once. On UDP it would let two brokers share a port.
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.set_nonblocking(true)?;
    socket.bind(&target.into())?;
    if kind == Type::STREAM {
        socket.listen(BACKLOG)?;
    }
    let bound = socket.local_addr()?.as_socket().unwrap_or(target);
    Ok((socket, bound))
}
