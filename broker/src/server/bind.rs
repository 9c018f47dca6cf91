//! Opening the listeners.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};

use socket2::{Domain, Socket, Type};

use crate::config::{Address, Config, Listen};
use crate::error::{Error, ErrorKind};

/// How many connections may wait to be accepted, as when a whole site comes back at once.
const BACKLOG: i32 = 4096;

/// Each socket, with the address that it got.
pub struct Sockets {
    pub http: Option<(TcpListener, SocketAddr)>,
    pub tcp: Vec<(TcpListener, SocketAddr)>,
    pub udp: Vec<(UdpSocket, SocketAddr)>,
}

impl Sockets {
    pub fn bind(config: &Config) -> Result<Self, Error> {
        let mut sockets = Self { http: None, tcp: Vec::new(), udp: Vec::new() };
        for listen in config.listen() {
            match listen {
                Listen::Tcp(address) => sockets.tcp.push(bind(&address, Type::STREAM, "--listen")?),
                Listen::Udp(address) => sockets.udp.push(bind(&address, Type::DGRAM, "--listen")?),
            }
        }
        sockets.http =
            config.http().map(|address| bind(&address, Type::STREAM, "--http")).transpose()?;
        Ok(sockets)
    }

    pub fn urls(&self) -> Vec<String> {
        let tcp = self.tcp.iter().map(|(_, address)| format!("tcp://{address}"));
        tcp.chain(self.udp.iter().map(|(_, address)| format!("udp://{address}"))).collect()
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|&(_, address)| address)
    }
}

fn bind<S: From<Socket>>(
    address: &Address,
    kind: Type,
    flag: &str,
) -> Result<(S, SocketAddr), Error> {
    try_bind(address, kind).map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
            io::ErrorKind::PermissionDenied => {
                "a port below 1024 needs privileges, so choose a higher one"
            }
            _ => "choose an address of this machine",
        };
        let protocol = if kind == Type::STREAM { "TCP" } else { "UDP" };
        Error::new(
            ErrorKind::Listen,
            format_args!("cannot listen on {protocol} {address}: {error}; {cure} with {flag}"),
        )
    })
}

fn try_bind<S: From<Socket>>(address: &Address, kind: Type) -> io::Result<(S, SocketAddr)> {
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
    Ok((socket.into(), bound))
}
