//! The client against scripted peers: the core on a pretend clock, tokio on loopback sockets.

mod carriers;
mod datagram;
mod hosted;
mod peer;
mod properties;
mod stream;
mod url;
