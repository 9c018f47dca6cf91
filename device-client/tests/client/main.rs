//! The client against scripted peers: the core on a simulated clock, tokio on loopback sockets.

mod datagram;
mod device;
mod hosted;
mod peer;
mod properties;
mod stream;
mod transports;
mod url;
